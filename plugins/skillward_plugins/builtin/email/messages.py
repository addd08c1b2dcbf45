"""From a message's bytes to what the model reads. Real mail breaks every rule, so the lenient parser is used."""

import re
from collections.abc import Iterator
from contextlib import suppress
from email.errors import HeaderParseError
from email.header import decode_header
from email.message import Message
from email.parser import BytesParser
from email.policy import Compat32
from email.utils import getaddresses, parsedate_to_datetime
from itertools import count

from pydantic import BaseModel
from w3lib.encoding import html_to_unicode

from skillward_plugins import SkillError
from skillward_plugins.builtin.email.markup import readable

_MAX_PARTS = 500
_MAX_HEADER = 20_000
_MAIL_ONLY = ("utf-7", "unicode-1-1-utf-7", "iso-2022-kr", "hz-gb-2312")
_WORD = r"=\?[^?\s]+\?[bBqQ]\?[^?]*\?="
_WORDS = re.compile(rf"{_WORD}(?:\s*{_WORD})*")


class Person(BaseModel):
    name: str
    address: str


class Attachment(BaseModel):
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
        return re.sub(r"[\r\n]", "", _text(value[:_MAX_HEADER].encode("ascii", "surrogateescape"), "utf-8")).strip()


def parse(data: bytes, *, headers_only: bool = False) -> Message:
    parts = count()

    def part(policy: Compat32) -> Message:
        if next(parts) > _MAX_PARTS:
            raise SkillError(f"the message has more than {_MAX_PARTS} parts", "limit_exceeded")
        return Message(policy)

    return BytesParser(policy=_Policy(message_factory=part)).parsebytes(data, headers_only)  # type: ignore[arg-type]


def heading(message: Message) -> Heading:
    date = message.get("Date")
    with suppress(ValueError, TypeError, OverflowError):  # then it is shown as it was written
        date = parsedate_to_datetime(re.sub(r"-0000\b", "+0000", date or "")).isoformat()
    subject = _words(message.get("Subject", ""))
    return Heading(subject=subject, sender=people(message, "From"), to=people(message, "To"), date=date)


def people(message: Message, header: str) -> list[Person]:
    """Names are decoded after the list is split, so that a name cannot pass for an address."""
    found = []
    for value in message.get_all(header, []):
        pairs = []
        with suppress(RecursionError):
            pairs = [pair for pair in getaddresses([value]) if any(pair)]
        found += [Person(name=_words(name), address=address) for name, address in pairs or [(value, "")] if value]
    return found


def contents(message: Message) -> tuple[str, list[Attachment]]:
    attachments: list[Attachment] = []
    return "\n\n".join(_texts(message, attachments)), attachments


def _texts(part: Message, attachments: list[Attachment]) -> Iterator[str]:
    kind = part.get_content_type().split()[0]
    children = [child for child in part.get_payload() if isinstance(child, Message)] if part.is_multipart() else []
    if kind == "multipart/alternative" and children:
        versions = [(child.get_content_type(), list(_texts(child, attachments))) for child in children]
        usable = [version for version in versions if version[1]]
        yield from next((texts for kind, texts in usable if kind == "text/plain"), usable[-1][1] if usable else [])
    elif children:
        for child in children:
            if kind.startswith("message/"):
                wanted = [(name, value) for name, value in child.items() if _is_shown(kind, name)]
                yield "\n".join([f"--- Enclosed {kind} ---", *(f"{name}: {_words(value)}" for name, value in wanted)])
            yield from _texts(child, attachments)
    else:
        data, name = part.get_payload(decode=True), part.get_filename()
        data = data if isinstance(data, bytes) else b""
        attached = part.get_content_disposition() == "attachment" or (name and not part.get_content_disposition())
        if attached or not (kind in ("text/plain", "text/html", "text/enriched") or kind.startswith("multipart/")):
            attachments.append(Attachment(name=name and _words(name), type=kind, size=len(data)))
        elif text := _body(part, kind, data).strip("\n").rstrip():
            yield text


def _is_shown(kind: str, header: str) -> bool:
    return kind.endswith("status") or header.lower() in ("from", "to", "cc", "date", "subject")


def _body(part: Message, kind: str, data: bytes) -> str:
    text = _text(data, part.get_content_charset()).replace("\r\n", "\n")
    if kind == "text/html":
        return readable(text)
    if str(part.get_param("format")).lower() == "flowed":  # RFC 3676; quoted lines stay as they are wrapped
        joint = "" if str(part.get_param("delsp")).lower() == "yes" else " "
        return re.sub(
            r"(?m)^(?!>|-- $) ?(.*) \n(?=[^>\n])|^ ", lambda line: f"{line[1]}{joint}" if line[1] else "", text
        )
    return text


def _words(value: str) -> str:
    """With its encoded words (RFC 2047) decoded, on one line."""

    def decode(words: re.Match[str]) -> str:
        with suppress(HeaderParseError):
            chunks = decode_header(words[0])
            return "".join(_text(data, charset and charset.partition("*")[0]) for data, charset in chunks)
        return words[0]

    return " ".join(_WORDS.sub(decode, value).split())


def _text(data: bytes, charset: str | None) -> str:
    """As a browser would, which knows what labels mean in practice; but it refuses a few that only mail uses."""
    if charset in _MAIL_ONLY:
        return data.decode(charset, "replace").encode(errors="replace").decode()  # UTF-7 can hold half a character
    return html_to_unicode(f"text/plain; charset={charset}", data)[1]
