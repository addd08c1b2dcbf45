"""From a message's bytes to what the model reads. Real mail breaks every rule, so the lenient parser is used."""

import re
from binascii import a2b_base64, a2b_qp
from collections.abc import Iterator
from contextlib import suppress
from email import errors
from email.message import Message
from email.parser import BytesParser
from email.policy import Compat32
from email.utils import getaddresses, parsedate_to_datetime
from itertools import count, groupby

from pydantic import BaseModel
from w3lib.encoding import html_to_unicode

from skillward_plugins import SkillError
from skillward_plugins.builtin.email.markup import readable

_MAX_PARTS = 500
_MAX_HEADER = 20_000
_MAIL_ONLY = ("utf-7", "unicode-1-1-utf-7", "iso-2022-kr", "hz-gb-2312")
_WORD = re.compile(r"=\?([^?*\s]++)[^?\s]*+\?([bBqQ])\?([^?]*+)\?=")
_WORDS = re.compile(rf"{_WORD.pattern}(?:\s*{_WORD.pattern})*")
_FIELD = re.compile(rb"([!-9;-~]+)[ \t]*:")
_BROKEN = (
    errors.StartBoundaryNotFoundDefect,
    errors.CloseBoundaryNotFoundDefect,
    errors.NoBoundaryInMultipartDefect,
    errors.MissingHeaderBodySeparatorDefect,
    errors.InvalidBase64LengthDefect,
)


class Person(BaseModel):
    name: str
    address: str


class Attachment(BaseModel):
    number: int
    name: str | None
    type: str
    size: int


class Heading(BaseModel):
    subject: str
    sender: list[Person]
    to: list[Person]
    date: str | None


class _Policy(Compat32):
    def header_fetch_parse(self, name: str, value: str) -> str:
        return re.sub(r"[\r\n]", "", _text(value[:_MAX_HEADER].encode("ascii", "surrogateescape"), None)).strip()


def parse(data: bytes, *, headers_only: bool = False) -> Message:
    parts = count()

    def part(policy: Compat32) -> Message:
        if next(parts) > _MAX_PARTS:
            raise SkillError(f"the message has more than {_MAX_PARTS} parts", "limit_exceeded")
        return Message(policy)

    return BytesParser(policy=_Policy(message_factory=part)).parsebytes(_mended(data), headers_only)  # type: ignore[arg-type]


def _mended(data: bytes) -> bytes:
    """The parser takes one stray line among the headers for the start of the body, and loses those after it."""
    if not (blank := re.search(rb"\n\r?\n", data[:200_000])) or data.startswith((b"\r", b"\n")):
        return data
    lines = data[: blank.start()].split(b"\n")
    for number in range(max((number for number, line in enumerate(lines) if _FIELD.match(line)), default=-1) + 1):
        if field := _FIELD.match(line := lines[number]):
            lines[number] = field[1] + b":" + line[field.end() :]
        elif not line.startswith((b" ", b"\t")):
            lines[number] = b" " + line
    return b"\n".join(lines) + data[blank.start() :]


def heading(message: Message) -> Heading:
    date = message.get("Date")
    with suppress(ValueError, TypeError, OverflowError):  # then it is shown as it was written
        date = parsedate_to_datetime(re.sub(r"-0000\b", "+0000", date or "")).isoformat()
    subject = _words(message.get("Subject", ""))
    return Heading(subject=subject, sender=people(message, "From"), to=people(message, "To"), date=date)


def people(message: Message, header: str) -> list[Person]:
    """Names are decoded after the list is split, so that a name cannot pass for an address."""
    found = []
    for value in message.get_all(header, [])[:5]:  # there should be one
        pairs = []
        with suppress(RecursionError):
            pairs = [pair for pair in getaddresses([value]) if any(pair)]
        found += [Person(name=_words(name), address=address) for name, address in pairs or [(value, "")] if value]
    return found


class Contents:
    def __init__(self, message: Message) -> None:
        self._parts: list[Message] = []
        self.attachments: list[Attachment] = []
        self.body = "\n\n".join(self._texts(message))
        self.damaged = any(isinstance(defect, _BROKEN) for part in message.walk() for defect in part.defects)

    def attached_text(self, number: int) -> str:
        if not 0 < number <= len(self._parts):
            raise SkillError(f"attachment: the message has {len(self._parts)} attachments", "invalid_arguments")
        kind = self.attachments[number - 1].type
        if not kind.startswith("text/") and not kind.endswith(("json", "xml", "/ics")):
            raise SkillError(f"attachment: only text can be read, and this is {kind}", "invalid_arguments")
        return _body(self._parts[number - 1], kind)

    def _texts(self, part: Message) -> Iterator[str]:
        kind = part.get_content_type().split()[0]
        children = [child for child in part.get_payload() if isinstance(child, Message)] if part.is_multipart() else []
        if kind == "multipart/alternative" and children:
            versions = [(child.get_content_type(), list(self._texts(child))) for child in children]
            usable = [version for version in versions if version[1]]
            yield from next((texts for kind, texts in usable if kind == "text/plain"), usable[-1][1] if usable else [])
        elif children:
            for child in children:
                if kind.startswith("message/"):
                    shown = [f"{name}: {_words(value)}" for name, value in child.items() if _is_shown(kind, name)]
                    yield "\n".join([f"--- Enclosed {_words(part.get_filename(kind))} ---", *shown])
                yield from self._texts(child)
        else:
            is_text = kind in ("text/plain", "text/html", "text/enriched") or kind.startswith("multipart/")
            inline, name = is_text and part.get_content_disposition() != "attachment", part.get_filename()
            if name or not inline:
                self._parts.append(part)
                number, size = len(self._parts), len(_data(part))
                self.attachments.append(Attachment(number=number, name=name and _words(name), type=kind, size=size))
            if inline and (text := _body(part, kind).strip("\n").rstrip()):
                yield text


def _data(part: Message) -> bytes:
    data = part.get_payload(decode=True)
    return data if isinstance(data, bytes) else b""


def _is_shown(kind: str, header: str) -> bool:
    return kind.endswith("status") or header.lower() in ("from", "to", "cc", "date", "subject")


def _body(part: Message, kind: str) -> str:
    text = _text(_data(part), part.get_content_charset()).replace("\r\n", "\n")
    if kind == "text/html":
        return readable(text)
    if str(part.get_param("format")).lower() == "flowed":  # RFC 3676; quoted lines stay as they are wrapped
        joint = "" if str(part.get_param("delsp")).lower() == "yes" else " "
        return re.sub(
            r"(?m)^(?!>|-- $) ?(.*) \n(?=[^>\n])|^ ", lambda line: f"{line[1]}{joint}" if line[1] else "", text
        )
    return text


def _words(value: str) -> str:
    """With its encoded words (RFC 2047) decoded, on one line. A character may be split between two words."""

    def decode(run: re.Match[str]) -> str:
        texts = []
        for charset, words in groupby(_WORD.findall(run[0]), lambda word: word[0].lower()):
            chunks = [_word_bytes(charset, encoding, text) for _, encoding, text in words]
            texts += [_text(data, charset) for data in (chunks if "2022" in charset else [b"".join(chunks)])]
        return "".join(texts)

    return " ".join(_WORDS.sub(decode, value).split())


def _word_bytes(charset: str, encoding: str, text: str) -> bytes:
    with suppress(ValueError, LookupError):
        if encoding in "bB":
            return a2b_base64(text + "==")
        return a2b_qp(text.encode("ascii" if text.isascii() else charset), header=True)
    return text.encode()


def _text(data: bytes, charset: str | None) -> str:
    """As a browser would, which knows what labels mean in practice; but it refuses a few that only mail uses."""
    if charset in _MAIL_ONLY:
        return data.decode(charset, "replace").encode(errors="replace").decode()  # UTF-7 can hold half a character
    label = "" if charset in (None, "us-ascii") else f"; charset={charset}"  # which senders put on anything
    return html_to_unicode(f"text/plain{label}", data)[1]
