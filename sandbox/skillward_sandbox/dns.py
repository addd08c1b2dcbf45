"""Just enough DNS to answer a skill's C library. No query goes any further than this.

A skill has no UDP, and is told by `RES_OPTIONS` to ask over TCP. The broker answers that connection with
a private socket, so every program that uses `getaddrinfo` finds hosts by name, and needs no proxy.
"""

import ipaddress
import struct
from collections.abc import Callable, Sequence
from io import BufferedIOBase

PORT = 53
_HEADER, _QUESTION, _RECORD = struct.Struct("!6H"), struct.Struct("!2H"), struct.Struct("!3HIH")
_VERSION_OF_TYPE = {1: 4, 28: 6}
_ANSWER, _NO_SUCH_NAME, _THE_NAME_ASKED = 0x8180, 3, 0xC00C
_MAX_QUERY = 512


def serve(stream: BufferedIOBase, look_up: Callable[[str], Sequence[str]]) -> None:
    """Answer until the stream ends. Raises ValueError or struct.error for what is not a query."""
    known: dict[str, Sequence[str]] = {}  # a client asks twice, for IPv4 and for IPv6
    while 0 < (size := int.from_bytes(stream.read(2))) <= _MAX_QUERY:
        query = stream.read(size)
        name, end = _name(query)
        if name not in known:
            known = {name: look_up(name)}
        reply = _reply(query, end, known[name])
        stream.write(len(reply).to_bytes(2) + reply)
        stream.flush()


def _name(query: bytes) -> tuple[str, int]:
    labels, at = [], _HEADER.size
    while length := int.from_bytes(query[at : at + 1]):
        labels.append(query[at + 1 : at + 1 + length].decode("ascii"))
        at += 1 + length
    return ".".join(labels), at + 1


def _reply(query: bytes, end_of_name: int, addresses: Sequence[str]) -> bytes:
    kind, _ = _QUESTION.unpack_from(query, end_of_name)
    found = [ip.packed for ip in map(ipaddress.ip_address, addresses) if ip.version == _VERSION_OF_TYPE.get(kind)]
    flags = _ANSWER if addresses else _ANSWER | _NO_SUCH_NAME
    header = _HEADER.pack(_HEADER.unpack_from(query)[0], flags, 1, len(found), 0, 0)
    records = (_RECORD.pack(_THE_NAME_ASKED, kind, 1, 0, len(packed)) + packed for packed in found)
    return header + query[_HEADER.size : end_of_name + _QUESTION.size] + b"".join(records)
