"""The format of a line, and how each is tied to the one before. No I/O.

A line is a record's JSON with two more members at its end: `,"seq":N,"hash":"HEX"}`. HEX is the SHA-256 of the
previous record's HEX followed by this line's own bytes, up to and including N. So nothing is ever encoded twice.
"""

import re
from hashlib import sha256
from typing import NamedTuple

VERSION = 2
_END = re.compile(rb',"seq":(\d{1,18}),"hash":"([0-9a-f]{64})"\}\Z')
_HASH_MEMBER, _LONGEST_END = len(',"hash":""}') + 64, 128


class Link(NamedTuple):
    """A record's place in the chain."""

    seq: int
    hash: bytes

    def __str__(self) -> str:
        return f"{self.seq}:{self.hash.decode()}"


ORIGIN = Link(0, b"0" * 64)


def chained(record: bytes, seq: int, previous: bytes) -> tuple[bytes, bytes]:
    """The line for a record's JSON, and its hash."""
    body = b'%b,"seq":%d' % (record[:-1], seq)
    digest = sha256(previous + body).hexdigest().encode()
    return b'%b,"hash":"%b"}\n' % (body, digest), digest


def link_of(line: bytes) -> Link | None:
    """The place that a line claims. Here and below, a line comes without its newline."""
    end = _END.search(line[-_LONGEST_END:])
    return Link(int(end[1]), end[2]) if end else None


def hash_of(line: bytes, previous: bytes) -> bytes:
    return sha256(previous + line[:-_HASH_MEMBER]).hexdigest().encode()


def parse_link(text: str) -> Link:
    """A head as `audit verify` prints it, or its hash alone, whose `seq` is then -1."""
    if not (parts := re.fullmatch(r"(?:(\d{1,18}):)?([0-9a-f]{64})", text.strip().lower())):
        raise ValueError(f"expected a head as `audit verify` prints it, NUMBER:HASH or HASH, not {text!r:.100}")
    return Link(int(parts[1] or -1), parts[2].encode())
