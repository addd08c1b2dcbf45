"""Which source each grant belongs to, so that no other package can inherit it by taking the skill's name.

A policy can say so with `source`. Otherwise the grant binds to the source that it was first used with.
"""

from collections.abc import Mapping
from typing import Literal

import msgspec

from skillward.home import Home, digest, write_whole
from skillward_policies.model import Policy, PolicyError


class _Stored(msgspec.Struct):
    version: Literal[1]
    policy: str
    sources: dict[str, str]


class Bindings:
    def __init__(self, policy: Policy, home: Home) -> None:
        self._policy = policy
        self._file = home.folder("bindings") / f"{digest(str(policy.file))}.json"
        self._stored: dict[str, str] = {}
        try:
            if self._file.exists():
                self._stored = msgspec.json.decode(self._file.read_bytes(), type=_Stored).sources
        except msgspec.DecodeError as error:
            raise PolicyError(f"{self._file} is damaged ({error}); delete it to bind the grants afresh") from None

    def keys(self) -> list[str]:
        return list(self._stored)

    def source_of(self, key: str) -> str | None:
        return self._policy.skills[key].source or self._stored.get(key)

    def remember(self, sources: Mapping[str, str]) -> None:
        """A policy that was built in code has no lasting name to remember anything under."""
        if self._policy.file and (merged := {**self._stored, **sources}) != self._stored:
            write_whole(self._file, msgspec.json.encode(_Stored(1, str(self._policy.file), merged)))
