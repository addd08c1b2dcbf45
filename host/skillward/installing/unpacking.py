"""Archives and folders: copying a stranger's so that nothing lands or points outside, and writing one."""

import os
import re
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import IO, NamedTuple

from skillward.installing.store import InstallError
from skillward.stamps import files_in

MAX_SIZE, MAX_FILES, MAX_RATIO, MAX_DEPTH = 500_000_000, 50_000, 200, 50
_SMALL = 10_000_000  # up to here any ratio is harmless, and blank files are common
_CLUTTER = {"__MACOSX", ".DS_Store", "__pycache__", ".venv", ".tox", ".mypy_cache", ".pytest_cache", ".ruff_cache"}


class _Member(NamedTuple):
    name: str
    mode: int  # with its type
    open: Callable[[], IO[bytes] | None]
    link: str = ""


def is_archive(file: Path) -> bool:
    return zipfile.is_zipfile(file) or tarfile.is_tarfile(file)


def unpack(archive: Path, target: Path) -> None:
    most = min(MAX_SIZE, max(_SMALL, MAX_RATIO * archive.stat().st_size))
    try:
        if zipfile.is_zipfile(archive):
            with zipfile.ZipFile(archive) as opened:
                _write(map(partial(_zip_member, opened), opened.infolist()), target, most)
        else:
            with tarfile.open(archive) as tar:
                _write(map(partial(_tar_member, tar), tar), target, most)
    except (FileExistsError, NotADirectoryError):
        raise InstallError("the archive has a folder whose name exists as a file or a link too") from None
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise InstallError(f"the archive cannot be read: {error!s:.200}") from None


def copy_folder(folder: Path, target: Path, *, skip: Iterable[str] = ()) -> None:
    _write(_folder_members(folder, _CLUTTER.union(skip)), target, MAX_SIZE)


def _zip_member(archive: zipfile.ZipFile, info: zipfile.ZipInfo) -> _Member:
    name, mode = info.filename.replace("\\", "/"), info.external_attr >> 16  # Windows tools write backslashes
    if stat.S_ISLNK(mode):
        with archive.open(info) as link:
            return _Member(name, mode, lambda: None, os.fsdecode(link.read(4096)))
    return _Member(
        name, (stat.S_IFDIR if name.endswith("/") else stat.S_IFREG) | mode & 0o777, partial(archive.open, info)
    )


def _tar_member(archive: tarfile.TarFile, info: tarfile.TarInfo) -> _Member:
    kind = stat.S_IFREG if info.isreg() else stat.S_IFDIR if info.isdir() else stat.S_IFLNK if info.issym() else 0
    return _Member(info.name, kind | info.mode & 0o777, partial(archive.extractfile, info), info.linkname)


def _folder_members(folder: Path, skip: set[str]) -> Iterator[_Member]:
    for parent, folders, names in os.walk(folder, onerror=_raise):
        folders[:] = [name for name in folders if name not in skip and not Path(parent, name, "pyvenv.cfg").exists()]
        for path in (Path(parent, name) for name in folders + names if name not in skip):
            link = os.readlink(path) if path.is_symlink() else ""
            yield _Member(str(path.relative_to(folder)), path.lstat().st_mode, partial(_open, path), link)


def _open(path: Path) -> IO[bytes]:
    return open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb")


def _raise(error: OSError) -> None:
    raise error


def _write(members: Iterable[_Member], target: Path, most: int) -> None:
    """Links are made last, so that no file is ever written through one."""
    target.mkdir(parents=True)
    links, written = [], 0
    for count, member in enumerate(members, start=1):
        parts = [part for part in member.name.split("/") if part not in ("", ".")]
        if ".." in parts or re.match(r"/|[A-Za-z]:/", member.name):
            raise InstallError(f"{member.name!r:.200} would land outside the package")
        if count > MAX_FILES or len(parts) > MAX_DEPTH:
            raise InstallError(f"a package may have {MAX_FILES:,} files, in folders {MAX_DEPTH} deep; this has more")
        if not parts or _CLUTTER.intersection(parts):
            continue
        path = target.joinpath(*parts)
        path.parent.mkdir(parents=True, exist_ok=True)
        if stat.S_ISLNK(member.mode):
            links.append((path, member.link))
        elif stat.S_ISDIR(member.mode):
            path.mkdir(exist_ok=True)
        elif not stat.S_ISREG(member.mode) or (source := member.open()) is None:
            raise InstallError(f"{member.name!r:.200} is neither a file, a folder nor a symbolic link")
        elif path.exists():
            raise InstallError(f"{member.name!r:.200} is in the package twice")
        else:
            with source, path.open("xb") as file:
                while chunk := source.read(1 << 20):
                    if (written := written + file.write(chunk)) > most:
                        raise InstallError(f"it unpacks to over {MAX_SIZE // 10**6}MB, or {MAX_RATIO} times its size")
            path.chmod(0o755 if member.mode & 0o100 else 0o644)
    for path, link in links:
        path.symlink_to(link)  # its parent is a real folder, made above


def refuse_escapes(folder: Path) -> None:
    """Every link must stay in the package, wherever the package is moved to."""
    for path in filter(os.path.islink, files_in([str(folder)])):
        spelled = os.path.normpath(os.path.join(os.path.dirname(os.path.relpath(path, folder)), os.readlink(path)))
        if spelled.startswith(("/", "..")) or not Path(os.path.realpath(path)).is_relative_to(folder):
            raise InstallError(f"the link {os.path.relpath(path, folder)!r} leads outside the package")


def export(folder: str, name: str, target: Path) -> None:
    """Write a SKILL.md package as a zip that installs again. An existing file is never overwritten."""
    with zipfile.ZipFile(target, "x", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for path in files_in([folder]):
            member = f"{name}/{os.path.relpath(path, folder)}"
            if os.path.islink(path):
                info = zipfile.ZipInfo(member)
                info.external_attr = os.lstat(path).st_mode << 16
                archive.writestr(info, os.readlink(path))
            elif os.path.isfile(path) and not {".git", "__pycache__"}.intersection(member.split("/")):
                archive.write(path, member)
