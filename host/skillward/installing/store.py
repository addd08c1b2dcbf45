"""Where installed packages are kept, so that each is whole or absent, whenever a process is killed.

    store/ID/       one version of one package: record.json, and skill/, site/ or libraries/
    installed/NAME  a link to it. Replacing this link is the one step that installs or upgrades

Whoever builds or runs a version holds a lock on its folder. One with no link and no lock is litter.
"""

import os
import re
import secrets
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal
from urllib.parse import unquote

import msgspec

from skillward.home import Home, digest, folder_name, write_whole
from skillward.stamps import content_hash, files_in, stamp
from skillward_sandbox.litter import remove_all

PYTHON = sys.implementation.cache_tag


class InstallError(Exception):
    """An install, or a change to one, was refused. What was installed before is as it was."""


class Record(msgspec.Struct, frozen=True, kw_only=True):
    version: Literal[1] = 1
    name: str
    origin: str | None  # where it came from, if it can be fetched again
    folder: str | None = None  # within that
    requirements: tuple[str, ...] = ()  # those that the operator added
    packages: dict[str, str] = {}  # the version of each Python package
    python: str | None = None  # which they were installed for
    described: dict[str, str] = {}  # for each entry point, a digest of what it tells a model
    edits: dict[str, Any] = {}  # the operator's changes to its frontmatter, which an upgrade keeps
    lineage: str = ""
    sha256: str = ""


@dataclass(frozen=True)
class Entry:
    folder: Path
    record: Record

    def files(self) -> list[str]:
        parts = (self.folder / part for part in ("skill", "site", "libraries"))
        return list(files_in(str(part) for part in parts if part.exists()))


@contextmanager
def held(folder: Path | str, *, alone: bool = False, wait: bool = True) -> Iterator[None]:
    """Lock a folder. The kernel lets go if this process dies."""
    import fcntl  # which Windows lacks

    fd = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(fd, (fcntl.LOCK_EX if alone else fcntl.LOCK_SH) | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
        os.close(fd)


class Store:
    def __init__(self, home: Home) -> None:
        self._home = home
        self.links, self._versions = home.folder("installed"), home.folder("store")

    def names(self) -> list[str]:
        return [unquote(link.name) for link in sorted(self.links.iterdir())]

    def get(self, name: str) -> Entry | None:
        """Raises ValueError if its record is damaged."""
        link = self.links / folder_name(name)
        try:
            folder = self._versions / link.readlink().name
            return Entry(folder, msgspec.json.decode((folder / "record.json").read_bytes(), type=Record))
        except FileNotFoundError:
            return None

    def problem(self, entry: Entry) -> str | None:
        """Why this must not be served. Its files are hashed again only if one has been touched."""
        again = f"install it again, with `skillward upgrade {entry.record.name}`"
        if entry.record.python not in (None, PYTHON):
            return f"it was installed for {entry.record.python}, and this is {PYTHON}: {again}"
        files, verified = entry.files(), self._home.folder("cache") / f"{entry.folder.name}.verified"
        now = stamp(files).encode()
        with suppress(FileNotFoundError):
            if verified.read_bytes() == now:
                return None
        if content_hash(str(entry.folder), files) != entry.record.sha256:
            return f"its files in {entry.folder} have changed since it was installed: {again}"
        write_whole(verified, now)
        return None

    @contextmanager
    def draft(self) -> Iterator[Path]:
        """An empty folder, which is removed afterwards unless it has been committed."""
        folder = self._versions / secrets.token_hex(8)
        with ExitStack() as stack:
            stack.callback(self._discard, folder)
            with held(self._versions):
                folder.mkdir()
                stack.enter_context(held(folder))
            yield folder

    def commit(self, folder: Path, record: Record, *, replace: bool) -> None:
        """One from elsewhere replaces a package only if asked to, because it would inherit the grant."""
        sha256 = content_hash(str(folder), Entry(folder, record).files())
        with held(self._versions, alone=True):
            old = self.get(record.name)
            if old and not replace and not same_origin(old.record, record):
                if old.record.sha256 == sha256:
                    return
                origin = old.record.origin or "bytes"
                raise InstallError(f"{record.name} is installed already, from {origin}; replace it with --replace")
            lineage = old.record.lineage if old else digest(_unpinned(record.origin) if record.origin else sha256)[:16]
            record = msgspec.structs.replace(record, sha256=sha256, lineage=lineage)
            (folder / "link").symlink_to(f"../store/{folder.name}")
            (folder / "record.json").write_bytes(msgspec.json.encode(record))
            os.replace(folder / "link", self.links / folder_name(record.name))

    def remove(self, name: str) -> None:
        (self.links / folder_name(name)).unlink()
        self.sweep()

    def sweep(self) -> None:
        """Remove what was replaced, or left by a killed install, unless it is in use."""
        if len(os.listdir(self._versions)) > len(os.listdir(self.links)):
            with held(self._versions, alone=True):
                linked = {link.readlink().name for link in self.links.iterdir()}
                for name in set(os.listdir(self._versions)) - linked:
                    with (
                        suppress(BlockingIOError, FileNotFoundError),
                        held(self._versions / name, alone=True, wait=False),
                    ):
                        remove_all(str(self._versions / name))
                        (self._home.folder("cache") / f"{name}.verified").unlink(missing_ok=True)

    def _discard(self, folder: Path) -> None:
        if not (folder / "record.json").exists() or os.path.lexists(folder / "link"):
            remove_all(str(folder))


def same_origin(old: Record, new: Record) -> bool:
    return bool(old.origin and new.origin) and _unpinned(old.origin or "") == _unpinned(new.origin or "")


def _unpinned(origin: str) -> str:
    """Another version from the same index, repository or folder of wheels is an upgrade."""
    if origin.endswith(".whl"):
        return re.sub(r"-[^/]*\Z", "", origin)
    if origin.startswith("git"):
        return re.sub(r"@[^/#]*(?=#|\Z)", "", origin)
    return origin if "/" in origin else re.sub(r"[^\w.-].*", "", origin)
