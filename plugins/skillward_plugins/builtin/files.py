"""Read, write, list and delete files inside the grant.

Where there are no namespaces, this code is what keeps the carve-outs. So every path is judged by
`ctx.path`, and then opened one step at a time without following links: it cannot be swapped in between.
"""

import errno
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from skillward_plugins import Context, Page, SkillError, skill, tool

_PAGE_SIZE = 500
_MASK = b"[secret]"  # what the host puts in place of a secret in a file that was read


class Entry(BaseModel):
    name: str
    type: Literal["file", "folder", "link", "other"]
    size: int | None


@skill("files", purpose="Work with the files in the working folder.", usage="Paths start at the working folder.")
class Files:
    """Reads and writes files in the base path and the other granted paths."""

    @tool
    def read(self, path: str, ctx: Context) -> str | bytes:
        """Read a whole file. A file that is not UTF-8 text comes back as binary data.

        Args:
            path: The file to read.
        """
        target = ctx.path(path)
        with _inside(target.parent, path) as folder:
            # Without O_NONBLOCK, opening a named pipe would wait for a writer.
            fd = os.open(target.name or ".", os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
        try:
            _require_file(os.fstat(fd), path)
            with open(fd, "rb", closefd=False) as file:
                data = file.read(ctx.limits.max_output + 1)
        finally:
            os.close(fd)
        if len(data) > ctx.limits.max_output:
            limit = f"the {ctx.limits.max_output} bytes that skills.files.max_output allows"
            raise SkillError(f"{path} is larger than {limit}", "limit_exceeded")
        try:
            return data.decode()
        except UnicodeDecodeError:
            return data

    @tool(level="write")
    def write(self, path: str, content: str, ctx: Context) -> str:
        """Create a text file, or replace all of it. Missing folders are created.

        Args:
            path: The file to write.
            content: The file's whole new text.
        """
        target, data = ctx.path(path, write=True), content.encode()
        with _inside(target.parent, path, create=True) as folder:
            _replace(folder, target.name, data, path)
        return f"Wrote {len(data)} bytes to {path}."

    @tool
    def list(self, ctx: Context, path: str = ".", cursor: str | None = None) -> Page[Entry]:
        """List one folder, in order of name.

        Args:
            path: The folder to list.
            cursor: The `next_cursor` of the page before, to go on with a long listing.
        """
        target = ctx.path(path)
        with _inside(target, path) as folder:
            fd = os.open(".", os.O_RDONLY, dir_fd=folder)
            try:
                names = Page.of(sorted(os.listdir(fd)), cursor, _PAGE_SIZE)
            finally:
                os.close(fd)
            entries = []
            for name in names.items:
                with suppress(SkillError, FileNotFoundError):  # hidden, or gone since the listing
                    ctx.path(target / name, follow=False)
                    entries.append(_entry(name, os.lstat(name, dir_fd=folder)))
        return Page[Entry](items=entries, next_cursor=names.next_cursor)

    @tool(level="write")
    def delete(self, path: str, ctx: Context) -> str:
        """Delete a file, a link or an empty folder. This cannot be undone.

        Args:
            path: What to delete.
        """
        target = ctx.path(path, write=True, follow=False)
        with _inside(target.parent, path) as folder:
            is_folder = stat.S_ISDIR(os.lstat(target.name, dir_fd=folder).st_mode)
            (os.rmdir if is_folder else os.unlink)(target.name, dir_fd=folder)
        return f"Deleted {path}."


@contextmanager
def _inside(folder: Path, shown: str, *, create: bool = False) -> Iterator[int]:
    """A descriptor for a resolved folder. Errors in the block name the path as the caller gave it."""
    fd = os.open("/", os.O_PATH)
    try:
        for name in folder.parts[1:]:
            if create and not os.access(name, os.F_OK, dir_fd=fd):
                os.mkdir(name, dir_fd=fd)
            fd, parent = os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=fd), fd
            os.close(parent)
        yield fd
    except FileNotFoundError:
        raise SkillError(f"{shown} does not exist; list its folder to see what does") from None
    except OSError as error:
        raise OSError(error.errno, error.strerror, shown) from None
    finally:
        os.close(fd)


def _require_file(status: os.stat_result, shown: str) -> None:
    if stat.S_ISDIR(status.st_mode):
        raise SkillError(f"{shown} is a folder; use the list tool on it")
    if not stat.S_ISREG(status.st_mode):
        raise SkillError(f"{shown} is not a regular file")


def _replace(folder: int, name: str, data: bytes, shown: str) -> None:
    """Write beside the file and rename over it, so that it is always either the old one or the new."""
    mode = None
    with suppress(FileNotFoundError):
        status = os.lstat(name, dir_fd=folder)
        _require_file(status, shown)
        if not os.access(name, os.W_OK, dir_fd=folder):
            raise SkillError(f"{shown} is marked read-only", "denied")
        mode = status.st_mode & 0o777
        if _MASK in data:
            with open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW, dir_fd=folder), "rb") as old:
                if _MASK not in old.read():
                    raise SkillError(
                        f"[secret] stands for text that was hidden from you; writing it would damage {shown}"
                    )
    draft, permissions = f".skillward-{secrets.token_hex(8)}", 0o666 if mode is None else mode
    try:  # a file with no name leaves nothing behind if this process is killed
        fd = os.open(".", os.O_WRONLY | os.O_TMPFILE, permissions, dir_fd=folder)
    except OSError as error:
        if error.errno != errno.EOPNOTSUPP:  # as on NFS, and in older containers
            raise
        fd = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, permissions, dir_fd=folder)
    try:
        with open(fd, "wb") as file:
            if mode is not None and os.fstat(fd).st_mode & 0o777 != mode:  # the umask took some of it
                os.fchmod(fd, mode)
            file.write(data)
            file.flush()
            os.fsync(fd)
            if not os.fstat(fd).st_nlink:
                os.link(f"/proc/self/fd/{fd}", draft, dst_dir_fd=folder)
        os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
    except BaseException:
        with suppress(FileNotFoundError):
            os.unlink(draft, dir_fd=folder)
        raise


def _entry(name: str, status: os.stat_result) -> Entry:
    kinds = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}
    kind = kinds.get(stat.S_IFMT(status.st_mode), "other")
    readable = os.fsencode(name).decode(errors="replace")
    return Entry.model_validate({"name": readable, "type": kind, "size": status.st_size if kind == "file" else None})
