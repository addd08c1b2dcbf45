"""Path arithmetic and deny patterns. Paths here are absolute and normal; nothing touches the disk."""

import fnmatch
import glob
import re
from collections.abc import Iterable
from functools import lru_cache

PLACEHOLDER = re.compile(r"\{(\w+)\}")
_EDGES = re.compile(r"([^*?[]*).*?([^*?\]]*)", re.DOTALL)


def within(path: str, folder: str) -> bool:
    """Whether `path` is `folder` or lies beneath it. A sibling that shares a prefix does not."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def within_any(path: str, folders: Iterable[str]) -> bool:
    """Given a frozenset, this takes no longer for many folders than for few."""
    if not isinstance(folders, frozenset):
        return any(within(path, folder) for folder in folders)
    while path and path not in folders:
        path = path.rpartition("/")[0]
    return bool(path) or "/" in folders


def fixed_part(path: str) -> str:
    """The folder that a path lies in whatever fills its placeholders."""
    match = PLACEHOLDER.search(path)
    return path[: path.rindex("/", 0, match.start())] or "/" if match else path


def anchor(pattern: str, folders: Iterable[str]) -> list[str]:
    """The absolute forms of a deny pattern, which applies in each of `folders`.

    As in .gitignore, a pattern with no slash matches at any depth.
    """
    if pattern.startswith("/"):
        return [pattern]
    depth = "" if "/" in pattern else "**/"
    return [f"{glob.escape(folder).rstrip('/')}/{depth}{pattern}" for folder in folders]


class _Step:
    """A place in the tree of patterns. Wildcards are filed under their literal start and end."""

    def __init__(self, *, any_depth: bool = False) -> None:
        self.any_depth, self.ends = any_depth, False
        self.exact: dict[str, _Step] = {}
        self.wild: dict[tuple[int, int], dict[tuple[str, str], dict[str, _Step]]] = {}
        self.deeper: _Step | None = None

    def add(self, name: str) -> "_Step":
        if name == "**":
            self.deeper = self.deeper or _Step(any_depth=True)
            return self.deeper
        if not glob.has_magic(name) or not (edges := _EDGES.fullmatch(name)):
            return self.exact.setdefault(name, _Step())
        start, end = edges[1], edges[2] * ("[" not in edges[2])
        return self.wild.setdefault((len(start), len(end)), {}).setdefault((start, end), {}).setdefault(name, _Step())

    def after(self, name: str) -> list["_Step"]:
        steps = [self] if self.any_depth or self.ends else []
        steps += [self.exact[name]] if name in self.exact else []
        for (start, end), by_edges in self.wild.items():
            if candidates := by_edges.get((name[:start], name[len(name) - end :])):
                steps += [step for pattern, step in candidates.items() if fnmatch.fnmatchcase(name, pattern)]
        return steps


class Patterns:
    """Absolute glob patterns. A match costs the same for a thousand of them as for ten."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self._root = _Step()
        for pattern in patterns:
            step = self._root
            for name in pattern.split("/")[1:]:
                step = step.add(name)
            step.ends = True
        self._in_folder = lru_cache(256)(self._walk)  # a search asks about each entry of a folder in turn

    def match(self, path: str) -> bool:
        """Whether a pattern names this path, or a folder above it."""
        folder, _, name = path.rpartition("/")
        return any(step.ends for step in _advance(self._in_folder(folder), name))

    def _walk(self, folder: str) -> set[_Step]:
        steps = _with_deeper([self._root])
        for name in folder.split("/")[1:]:
            steps = _advance(steps, name)
        return steps


def _advance(steps: set[_Step], name: str) -> set[_Step]:
    return _with_deeper([following for step in steps for following in step.after(name)])


def _with_deeper(steps: list[_Step]) -> set[_Step]:
    for step in steps:  # which grows: `**` also matches no folder at all
        if step.deeper:
            steps.append(step.deeper)
    return set(steps)
