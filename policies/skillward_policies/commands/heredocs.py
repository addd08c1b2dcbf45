"""Here documents: where each ends, and the substitutions in those that are expanded."""

import re
from dataclasses import dataclass

from skillward_policies.commands.scanner import Scanner

_LINE = re.compile(r"[^\n]*")
_CONTINUED_LINE = re.compile(r"(?:[^\\\n]|\\.)*+", re.DOTALL)
_CONTINUATION = re.compile(r"\\\n\t*")
_INERT = re.compile(r"(?:[^\\$`]|\\.)*+", re.DOTALL)
_CLOSES = re.compile(r"[ \t\n]*\)")


@dataclass(frozen=True, slots=True)
class HereDocument:
    delimiter: str
    expands: bool
    strips_tabs: bool
    opened_at: int


def read_bodies(scanner: Scanner, documents: list[HereDocument], in_substitution: bool) -> list[int]:
    """Move the cursor past the bodies that start at it, and return where each closing word ends."""
    ends = []
    for document in documents:
        start = scanner.at
        body_end, end = _find_end(scanner, document, in_substitution)
        if document.expands:
            _read_expansions(scanner, body_end)
        scanner.at = min(end + 1, len(scanner.text))
        ends.append(end)
        # Bash 5.2 prints a substitution and parses it again, and loses separators after a here document.
        if in_substitution and (
            ";" in scanner.text[document.opened_at : start] or not _CLOSES.match(scanner.text, scanner.at)
        ):
            raise scanner.unsupported("end the substitution right after its here document")
    return ends


def _find_end(scanner: Scanner, document: HereDocument, in_substitution: bool) -> tuple[int, int]:
    at = scanner.at
    while match := (_CONTINUED_LINE if document.expands else _LINE).match(scanner.text, at):
        line = _CONTINUATION.sub("", match[0])
        line = line.lstrip("\t") if document.strips_tabs else line
        if line == document.delimiter and "\n" not in match[0]:
            return match.span()
        # Bash also stops at a closing word that is continued, or has `)` after it in a substitution.
        if line.startswith(document.delimiter) and (in_substitution or "\n" in match[0]):
            break
        at = match.end() + 1
        if at >= len(scanner.text):
            break
    raise scanner.unsupported("end the here document with its word, alone on a line")


def _read_expansions(scanner: Scanner, end: int) -> None:
    while (inert := _INERT.match(scanner.text, scanner.at, end)) and inert.end() < end:
        scanner.at = inert.end()
        scanner.expansion(quoted=True)
        # Bash joins lines and strips tabs before it expands, which would change what was just read.
        if "\n" in scanner.text[inert.end() : scanner.at]:
            raise scanner.unsupported("keep each substitution in a here document on one line")
