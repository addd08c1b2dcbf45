"""A plugin's files on their way to a node, where they are kept under the hash of their content."""

import hashlib
import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from skillward.home import digest
from skillward.stamps import files_in
from skillward_plugins.protocol import Source
from skillward_sandbox.handles import Unavailable

MAX_PARCEL = 1_000_000_000
_LINK, _PLAIN, _PROGRAM = 0, 0o644, 0o755


class Entry(NamedTuple):
    name: str
    mode: int
    data: bytes  # for a link, where it leads
    modified: float = 0  # which a .pyc file is checked against


def content_hash(entries: Iterable[Entry]) -> str:
    return digest(sorted((entry.name, entry.mode, hashlib.sha256(entry.data).digest()) for entry in entries))


def pack(source: Source, is_covered: Callable[[str], bool]) -> list[Entry]:
    """All that it may read in order to load, as it was when it was described. No link is followed.

    The wall covers a file by its path, and would not know a copy of it. So those stay behind.
    """
    unwanted = {".git"} if source.stored else {".git", "__pycache__"}
    base, snapshot = _base(source), dict(source.snapshot)
    files = [file for file in files_in(source.code) if unwanted.isdisjoint(os.path.relpath(file, base).split("/"))]
    files = [file for file in files if os.path.lexists(file) and file not in snapshot and not is_covered(file)]
    if sum(os.lstat(file).st_size for file in files) > MAX_PARCEL:
        raise Unavailable("its files are larger than 1GB, which is the most that is sent to a node")
    return _read(base, files, snapshot)


def unpack(folder: Path, fetch: Callable[[], list[Entry]]) -> None:
    """Have in `folder`, which is named for their hash, exactly those files. They are fetched unless they are there."""
    if _holds(folder, folder.name):
        return
    with tempfile.TemporaryDirectory(dir=folder.parent) as temp:
        (draft := Path(temp, "new")).mkdir()
        for name, mode, data, modified in sorted(fetch(), key=lambda entry: entry.mode == _LINK):
            if not (path := draft / name).resolve().is_relative_to(draft):
                raise Unavailable(f"its file {name} would lie outside its folder")
            path.parent.mkdir(parents=True, exist_ok=True)
            if mode == _LINK:
                path.symlink_to(os.fsdecode(data))
            else:
                path.write_bytes(data)
                path.chmod(mode)
                os.utime(path, (modified, modified))
        if not _holds(draft, folder.name):
            raise Unavailable("its files changed on their way to the node; call it again")
        if not _holds(folder, folder.name):  # another host may have brought them meanwhile
            shutil.rmtree(folder, ignore_errors=True)
            with suppress(OSError):
                draft.rename(folder)
    if not _holds(folder, folder.name):
        raise Unavailable(f"its files cannot be kept in {folder}")


def moved(source: Source, folder: Path) -> Source:
    """The same source, with its files in `folder`."""
    base = _base(source)

    def there(path: str) -> str:
        return os.path.normpath(folder / os.path.relpath(path, base))

    among, site = source.among and there(source.among), source.site and there(source.site)
    if source.kind == "package" and among:  # or whichever version the node has installed would be imported
        among, site = None, among
    # The wall can show a folder through the hidden state folder, and not a single file. A reader goes by their order.
    code = tuple(map(there, source.code)) if source.dialect == "markdown" else (str(folder),)
    return replace(source, location=there(source.location), among=among, site=site, code=code, stored=None, snapshot=())


def _base(source: Source) -> str:
    return os.path.commonpath([*map(os.path.dirname, source.code), *filter(None, [source.among])])


def _holds(folder: Path, wanted: str) -> bool:
    return folder.is_dir() and content_hash(_read(str(folder), files_in([str(folder)]), {})) == wanted


def _read(base: str, files: Iterable[str], snapshot: Mapping[str, bytes]) -> list[Entry]:
    entries = []
    for file in dict.fromkeys([*files, *snapshot]):
        name, status = os.path.relpath(file, base), os.lstat(file) if os.path.lexists(file) else None
        mode = _PROGRAM if status and status.st_mode & stat.S_IXUSR else _PLAIN
        if file in snapshot:
            entries.append(Entry(name, mode, snapshot[file]))
        elif status and stat.S_ISLNK(status.st_mode):
            entries.append(Entry(name, _LINK, os.fsencode(os.readlink(file))))
        elif status and stat.S_ISREG(status.st_mode):
            entries.append(Entry(name, mode, Path(file).read_bytes(), status.st_mtime))
    return entries
