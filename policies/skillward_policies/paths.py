"""Path arithmetic and deny patterns. Paths here are absolute and normal; nothing touches the disk."""

import glob
import re
from collections.abc import Iterable

_GLOB_TOKEN = re.compile(r"/\*\*(?=/|$)|\*+|\?|\[!?\]?[^]/]*\]|.", re.DOTALL)


def within(path: str, folder: str) -> bool:
    """Whether `path` is `folder` or lies beneath it. A sibling that shares a prefix does not."""
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def within_any(path: str, folders: Iterable[str]) -> bool:
    return any(within(path, folder) for folder in folders)


def anchor(pattern: str, folders: Iterable[str]) -> list[str]:
    """The absolute forms of a deny pattern, which applies in each of `folders`.

    As in .gitignore, a pattern with no slash matches at any depth.
    """
    if pattern.startswith("/"):
        return [pattern]
    depth = "" if "/" in pattern else "**/"
    return [f"{glob.escape(folder).rstrip('/')}/{depth}{pattern}" for folder in folders]


def compile_patterns(patterns: Iterable[str]) -> re.Pattern[str]:
    """One expression that matches each path that a pattern names, and all beneath those."""
    choices = ["".join(map(_translate, _GLOB_TOKEN.findall(pattern))) for pattern in patterns]
    return re.compile(f"(?:{'|'.join(choices) or '(?!)'})(?:/|\\Z)")


def _translate(token: str) -> str:
    if token == "/**":
        return "(?:/[^/]+)*"
    if token.startswith("*"):
        return "[^/]*"
    if token == "?":
        return "[^/]"
    if len(token) > 2:
        negated = token[1] == "!"
        members = re.escape(token[1 + negated : -1]).replace(r"\-", "-")
        return f"[^/{members}]" if negated else f"[{members}]"
    return re.escape(token)
