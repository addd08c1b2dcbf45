"""Telling whether files have changed."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress

from skillward.home import digest


def files_in(paths: Iterable[str]) -> Iterator[str]:
    """Every file and link at or beneath these paths, in a fixed order."""
    for path in paths:
        if not os.path.isdir(path):
            yield path
        for parent, folders, names in os.walk(path):
            folders.sort()
            links = [name for name in folders if os.path.islink(os.path.join(parent, name))]
            yield from (os.path.join(parent, name) for name in sorted(names + links))


def stamp(paths: Iterable[str]) -> str:
    """Quick, and local to this machine. The change time moves with every write, and cannot be set back."""
    stamps = []
    for path in paths:
        with suppress(OSError):
            status = os.stat(path)
            stamps.append((path, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return digest(stamps)


def content_hash(root: str, files: Iterable[str]) -> str:
    """SHA-256 over names and contents, which stays the same when the folder is moved or restored."""
    total = hashlib.sha256()
    for path in files:
        total.update(os.fsencode(os.path.relpath(path, root)) + b"\0")
        if os.path.islink(path):
            total.update(hashlib.sha256(b"link\0" + os.fsencode(os.readlink(path))).digest())
        else:
            with open(path, "rb") as file:
                total.update(hashlib.file_digest(file, "sha256").digest())
    return total.hexdigest()
