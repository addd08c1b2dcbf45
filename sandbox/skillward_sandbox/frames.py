"""The channel's format: a four-byte length, then one message in MessagePack. No I/O happens here."""

import struct
from collections.abc import Callable
from typing import Any, ClassVar

import msgspec

_LENGTH = struct.Struct("<I")
_SMALL = 1 << 16

OVERHEAD = 64  # what a frame adds to the one value that it carries, at most


class Message(msgspec.Struct, array_like=True, tag=True, forbid_unknown_fields=True, gc=False):
    """A request, or an answer that repeats its request's id. Only the last answer is `final`."""

    id: int
    final: ClassVar[bool] = True


class Violation(Exception):
    """The other side broke the protocol, and the channel is dead."""


class Oversized(Violation):
    pass


def encode(message: Message, encoder: msgspec.msgpack.Encoder = msgspec.msgpack.Encoder()) -> bytearray:  # noqa: B008
    frame = bytearray()
    encoder.encode_into(message, frame, _LENGTH.size)
    _LENGTH.pack_into(frame, 0, len(frame) - _LENGTH.size)
    return frame


class Decoder:
    """Receive into `space`, then `commit` that many bytes. Holds at most one frame of `limit` bytes."""

    def __init__(self, decode: Callable[[memoryview], Any], limit: int) -> None:
        self._decode, self._limit = decode, limit
        self._small = self._buffer = self.space = memoryview(bytearray(_SMALL))
        self._filled = 0
        self._violation: Violation | None = None

    def commit(self, size: int) -> list[Any]:
        """The messages that are now complete. After one `Violation`, it raises that for ever."""
        if self._violation:
            raise self._violation
        buffer, start, end, messages = self._buffer, 0, self._filled + size, []
        needed = 0
        while end - start >= _LENGTH.size:
            needed = _LENGTH.size + _LENGTH.unpack_from(buffer, start)[0]
            if needed > self._limit:
                self._violation = Oversized(f"a frame of {needed} bytes")
                raise self._violation
            if start + needed > end:
                break
            try:
                messages.append(self._decode(buffer[start + _LENGTH.size : start + needed]))
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
                self._violation = Violation(f"a malformed frame ({error!s:.100})")
                raise self._violation from None
            start, needed = start + needed, 0
        self._filled = end - start
        if start or needed > len(buffer):
            if needed > len(buffer):
                self._buffer = memoryview(bytearray(needed))
            elif max(end, needed) <= _SMALL:  # a large buffer is kept while large frames come: new pages are slow
                self._buffer = self._small
            self._buffer[: self._filled] = buffer[start:end]
        self.space = self._buffer[self._filled :]
        return messages
