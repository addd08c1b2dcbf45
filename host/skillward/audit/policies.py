"""How a policy differs from the last that any host took up from its file, even if none ran when it was edited."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

import msgspec

from skillward.home import Home, digest, write_whole
from skillward_policies.model import Policy

_PRIVATE = {"config", "env", "mcp"}  # people write passwords there, whatever the docs say


class _Seen(msgspec.Struct):
    version: Literal[1]
    keys: dict[str, str]  # a digest of each value
    max_size: int = 0  # of the log, if the policy chose one


def _seen(file: Path) -> _Seen | None:
    with suppress(FileNotFoundError, ValueError):
        return msgspec.json.decode(file.read_bytes(), type=_Seen)
    return None


def chosen_size(policy: Policy) -> int:
    return policy.audit.max_size if "max_size" in policy.audit.model_fields_set else 0


def _flat(value: object, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], object]]:
    if isinstance(value, dict) and (value or not path):
        for key, item in value.items():
            yield from _flat(item, (*path, str(key)))
    else:
        yield path, value


class PolicyTrail:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._last: dict[str, str] | None = None

    def largest_size(self) -> int:
        """For a policy that chose none. Else a bare `skillward list` would cut a large log to the default."""
        return max(
            (seen.max_size for seen in map(_seen, self._home.audit_folder.glob("policies/*")) if seen), default=0
        )

    @contextmanager
    def changes(self, policy: Policy) -> Iterator[dict[str, object]]:
        """Each key that differs, with its new value or None. They count as seen unless the block raises."""
        values = dict(_flat(policy.model_dump(mode="json", exclude_unset=True, by_alias=True)))
        keys = {".".join(path): digest(value) for path, value in values.items()}
        shown = {".".join(p): "[not shown]" if _PRIVATE & set(p) else value for p, value in values.items()}
        now, name = _Seen(1, keys, chosen_size(policy)), digest(str(policy.file)) if policy.file else "in-code"
        stored = _seen(file := self._home.folder(self._home.audit_folder.name, "policies") / name)
        last = stored.keys if stored and policy.file else self._last
        yield {} if last is None else {key: shown.get(key) for key in last | keys if last.get(key) != keys.get(key)}
        if now != stored and (policy.file or now.max_size):
            write_whole(file, msgspec.json.encode(now))
        self._last = keys
