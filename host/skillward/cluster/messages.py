"""What the host and a node say to each other. Both are trusted; no worker's bytes get here unparsed.

All of it is encrypted, because Ray keeps a large value in shared memory, and may spill it to disk.
"""

import os
import pickle
from functools import cache
from hashlib import sha256
from importlib.resources import files
from typing import Any, Literal, NamedTuple

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from skillward.home import digest
from skillward.result import Result
from skillward.stamps import content_hash, files_in
from skillward.ticket import Memory
from skillward_plugins.protocol import Caller
from skillward_policies.model import Policy

Topic = Literal["progress", "log", "call", "route", "code", "grant", "secret", "look_up", "connection"]
_PACKAGES = ("skillward", "skillward_plugins", "skillward_sandbox", "skillward_policies")


class Terms(NamedTuple):
    """What a node must meet before it gets work."""

    policy: Policy
    home: str | None  # the host's state folder, if it is shared
    marks: list[str]  # in the shared folders; a node that really shares them finds each


class Order(NamedTuple):
    id: int
    skill: str  # its identity
    method: str
    arguments: bytes
    files: Any
    caller: Caller
    folders: dict[str, str]
    wants_progress: bool


class Outcome(NamedTuple):
    result: Result | str  # or why it surely has not begun
    notes: int = 0  # how many came before it, by way of `listen`
    memory: Memory | None = None
    resident: int | None = None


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
        self._cipher = AESGCM(sha256(self._private.exchange(X25519PublicKey.from_public_bytes(public))).digest())

    def close(self, message: object) -> bytes:
        nonce = os.urandom(12)
        return nonce + self._cipher.encrypt(nonce, pickle.dumps(message, pickle.HIGHEST_PROTOCOL), None)

    def open(self, sealed: bytes) -> Any:
        return pickle.loads(self._cipher.decrypt(sealed[:12], memoryview(sealed)[12:], None))


@cache
def build() -> str:
    """A digest of Skillward's own code, which must be the same at both ends."""
    roots = [str(files(package)) for package in _PACKAGES]
    return digest([content_hash(root, (file for file in files_in([root]) if file.endswith(".py"))) for root in roots])
