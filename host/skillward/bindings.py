"""Which source each grant belongs to, so that no other package can inherit it by taking the skill's name.

A policy can say so with `source`. Otherwise the grant binds to the source that it was first used with.
"""

import os
from collections.abc import Mapping
from typing import Literal

import msgspec

from skillward.home import Home, digest, write_whole
from skillward.servers import Server
from skillward.sources import distribution_name
from skillward_plugins.protocol import Source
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
        table = self._policy.skills[key]
        return "its MCP server" if table.mcp else table.source or self._stored.get(key)

    def admits(self, key: str, source: Source) -> bool | None:
        """Whether a table is for this source. None if it is not bound to any yet."""
        if self._policy.skills[key].mcp:
            return isinstance(source, Server)
        if written := self._policy.skills[key].source:
            tidy = os.path.normpath(written) if source.kind == "path" else distribution_name(written)
            return written in (source.binding, source.name) or tidy == source.name
        if (stored := self._stored.get(key)) is None:
            return None
        if stored == source.binding:
            return True
        # A package that was removed and installed anew from elsewhere has nothing to inherit from a bare table.
        bare = self._policy.skills[key].model_fields_set <= {"enabled"}
        return None if bare and source.lineage and stored.rpartition("@")[0] == source.name else False

    def tables_of(self, package: str) -> list[str]:
        return [
            key
            for key, bound in self._stored.items()
            if key in self._policy.skills and bound.rpartition("@")[0] == package
        ]

    def remember(self, sources: Mapping[str, str]) -> None:
        """A policy that was built in code has no lasting name to remember anything under."""
        if self._policy.file and (merged := {**self._stored, **sources}) != self._stored:
            write_whole(self._file, msgspec.json.encode(_Stored(1, str(self._policy.file), merged)))
