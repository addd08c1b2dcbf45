"""Arguments and results as MessagePack: for a worker's channel, and for keeping until later."""

import os
from typing import Any

import msgspec
from pydantic import BaseModel

from skillward_plugins.protocol import BIG_INTEGER, Request, big_integer
from skillward_sandbox import frames

UNSENDABLE = (TypeError, ValueError, OverflowError, RecursionError)


def _plain(value: object) -> object:
    if isinstance(value, BaseModel):
        return value.model_dump(by_alias=True)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    raise TypeError(f"a {type(value).__name__} is not plain data")


_encoder = msgspec.msgpack.Encoder(enc_hook=_plain)
unpack = msgspec.msgpack.Decoder(ext_hook=big_integer).decode


def frame(request: Request) -> bytearray:
    """Raises one of `UNSENDABLE`, as `pack` does."""
    try:
        return frames.encode(request, _encoder)
    except OverflowError:
        return frames.encode(type(request)(*map(_widened, msgspec.structs.astuple(request))), _encoder)


def pack(value: object) -> bytes:
    try:
        return _encoder.encode(value)
    except OverflowError:
        return _encoder.encode(_widened(value))


def in_order(value: Any) -> Any:
    """The same data, whichever order its keys came in."""
    if isinstance(value, dict):
        return {key: in_order(value[key]) for key in sorted(value, key=repr)}
    return [in_order(item) for item in value] if isinstance(value, list | tuple) else value


def _widened(value: Any) -> Any:
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        return msgspec.msgpack.Ext(BIG_INTEGER, hex(value).encode())
    if isinstance(value, dict):
        return {key: _widened(item) for key, item in value.items()}
    return [_widened(item) for item in value] if isinstance(value, list | tuple) else value
