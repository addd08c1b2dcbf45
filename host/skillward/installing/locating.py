"""Finding the packages in what was fetched, without running any of it."""

import os
from contextlib import suppress
from pathlib import Path

from skillward.installing import environments, fetching
from skillward.installing.store import InstallError
from skillward.manual import manual_in, read_manual
from skillward.sources import GROUPS


def packages_in(fetched: fetching.Fetched, folder: str | None) -> dict[str, Path | None]:
    """The packages in what was fetched, by a label for messages."""
    if fetched.path is None or fetched.path.is_file():
        return {os.path.basename(fetched.origin or ""): fetched.path}
    top = fetching.inside(fetched.path, folder or "")
    while len(entries := list(top.iterdir())) == 1 and entries[0].is_dir() and not entries[0].is_symlink():
        top = entries[0]
    found: dict[str, Path | None] = {}
    for parent, folders, _ in os.walk(top):
        folders[:] = sorted(set(folders) - {".git", "node_modules"})
        if manual_in(parent) or (Path(parent) == top and declares_plugin(top)):
            label = fetched.title if Path(parent) == fetched.path else os.path.relpath(parent, fetched.path)
            found[label] = Path(parent)
            folders.clear()
    if not found and not any((top / name).exists() for name in ("pyproject.toml", "setup.py")):
        advice = "; name one of its wheels" * any(top.glob("*.whl"))
        advice += f"; for a bare repository, give git+file://{fetched.origin}" * (top / "HEAD").is_file()
        raise InstallError(f"it holds no SKILL.md, and is not a Python project{advice}")
    return found or {fetched.title: top}


def name_of(root: Path | None, label: str) -> str | None:
    """The name of a plain SKILL.md package, which can be told without staging it."""
    with suppress(ValueError, OSError):
        if root and (file := manual_in(root)) and not declares_plugin(root):
            return read_manual(file, os.path.basename(label)).name
    return None


def declares_plugin(project: Path) -> bool:
    """Many a SKILL.md has a pyproject.toml beside it that is only for its scripts."""
    try:
        points = environments.read_project(project)["project"]["entry-points"]
        return any(group in points for group in GROUPS)
    except (OSError, ValueError, KeyError, TypeError):
        return False
