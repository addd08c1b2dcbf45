"""What the host and a node say to each other. Both are trusted; no worker's bytes get here unparsed.

All of it is encrypted, because Ray keeps a large value in shared memory, and may spill it to disk.
"""

import pickle
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from hashlib import sha256
from importlib.resources import files
from itertools import count
from typing import Any, Literal, NamedTuple

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from msgspec import Raw, Struct, msgpack

from skillward.home import digest
from skillward.result import Refused, Result
from skillward.stamps import content_hash, files_in
from skillward.ticket import Memory
from skillward_plugins.protocol import Caller
from skillward_policies.model import Policy
from skillward_sandbox.handles import Unavailable

Topic = Literal["progress", "log", "call", "route", "code", "grant", "secret", "look_up", "connection"]
_PACKAGES = ("skillward", "skillward_plugins", "skillward_sandbox", "skillward_policies")


class Terms(NamedTuple):
    """What a node must meet before it gets work."""

    policy: Policy
    home: str | None  # the host's state folder, if it is shared
    marks: list[str]  # in the shared folders; a node that really shares them finds each


class Order(Struct, array_like=True):
    id: int
    skill: str  # its identity
    method: str
    arguments: Raw
    files: Mapping[str, tuple[str, bytes, str]] | None
    caller: Caller
    folders: dict[str, str]
    wants_progress: bool


class Outcome(Struct, array_like=True):
    plain: tuple[Any, str | None] | None  # the value and text of an ordinary success, which is most of them
    other: bytes  # or else, pickled, the result, or why the tool surely has not begun
    notes: int  # how many came before it, by way of `listen`
    memory: tuple[str, bool] | None
    resident: int | None

    @property
    def result(self) -> Result | Refused | Unavailable:
        if self.plain is None:
            return pickle.loads(self.other)  # type: ignore[no-any-return]
        value, text = self.plain
        return Result(value, value if text is None else text)


read_order, read_outcome = msgpack.Decoder(Order).decode, msgpack.Decoder(Outcome).decode


def write_outcome(
    result: Result | Refused | Unavailable, notes: int, memory: Memory | None, resident: int | None
) -> bytes:
    rest = notes, memory and (memory.worker, memory.holds_state), resident
    if isinstance(result, Result) and not (result.error or result.files or result.mime_type or result.no_data):
        with suppress(OverflowError):  # an integer past 64 bits
            return msgpack.encode(((result.value, None if result.text is result.value else result.text), b"", *rest))
    return msgpack.encode((None, pickle.dumps(result), *rest))


class Note(NamedTuple):
    topic: Topic
    details: tuple[Any, ...]
    call: int | None  # the order whose caller attends to it
    reply: int | None  # where an answer is awaited


class Seal:
    """One end of a channel. Its key never passes through Ray."""

    def __init__(self) -> None:
        self._private = X25519PrivateKey.generate()
        self.public = self._private.public_key().public_bytes_raw()

    def meet(self, public: bytes) -> None:
        self._nonces = count(self.public > public, 2)  # one end has the odd ones, and the other the even
        self._cipher = AESGCM(sha256(self._private.exchange(X25519PublicKey.from_public_bytes(public))).digest())

    def encrypt(self, data: bytes) -> bytes:
        nonce = next(self._nonces).to_bytes(12)
        return nonce + self._cipher.encrypt(nonce, data, None)

    def decrypt(self, sealed: bytes | memoryview) -> bytes:
        return self._cipher.decrypt(sealed[:12], memoryview(sealed)[12:], None)

    def close(self, message: object) -> bytes:
        return self.encrypt(pickle.dumps(message))

    def open(self, sealed: bytes) -> Any:
        return pickle.loads(self.decrypt(sealed))


@cache
def build() -> str:
    """A digest of Skillward's own code, which must be the same at both ends."""
    roots = [str(files(package)) for package in _PACKAGES]
    return digest([content_hash(root, (file for file in files_in([root]) if file.endswith(".py"))) for root in roots])
