"""Moving a file or a folder: never over another, and never with a carve-out in it."""

import ctypes
import errno
import os
import stat

from skillward_plugins import Context, SkillError
from skillward_plugins.builtin.files.disk import drafted, inside, listable, opened, require_unchanged
from skillward_plugins.builtin.files.walking import MAX_DEPTH

_NO_REPLACE = 1
_libc = ctypes.CDLL(None, use_errno=True)


class Move:
    def __init__(self, ctx: Context, source: str, destination: str) -> None:
        self._ctx, self._source, self._destination = ctx, source, destination
        self._old, self._new = (ctx.path(path, write=True, follow=False) for path in (source, destination))

    def run(self) -> None:
        old, new = self._old, self._new
        with inside(old.parent, self._source) as here:
            status = os.lstat(old.name, dir_fd=here)
            if os.path.lexists(new):
                raise self._taken()
            if new.is_relative_to(old):
                raise SkillError(f"{self._source} cannot be moved into itself")
            if self._destination.endswith("/") and not stat.S_ISDIR(status.st_mode):
                raise SkillError("destination: give the whole new path, with the file's name", "invalid_arguments")
            if stat.S_ISDIR(status.st_mode):
                self._judge_folder(here, old.name, str(old), str(new), 0)
            with inside(new.parent, self._destination, create=True) as there:
                try:
                    self._rename(here, old.name, there)
                except OSError as error:
                    if error.errno != errno.EXDEV:
                        raise
                    self._copy_over(here, there, status)

    def _judge_folder(self, parent: int, name: str, old: str, new: str, depth: int) -> None:
        """Rules go by path. So all that moves must be writable where it is, and where it would be."""
        if depth > MAX_DEPTH:
            raise SkillError(f"{self._source} holds folders more than {MAX_DEPTH} deep", "limit_exceeded")
        with listable(parent, name) as fd, os.scandir(fd) as entries:
            for entry in entries:
                was, will = f"{old}/{entry.name}", f"{new}/{entry.name}"
                if not self._ctx.allows(was, write=True):
                    problem = "it holds a path that is hidden or read-only"
                    raise SkillError(f"{self._source} cannot be moved: {problem}. Move the rest one by one", "denied")
                if not self._ctx.allows(will, write=True):
                    self._ctx.path(will, write=True, follow=False)  # raises, with the rule
                if entry.is_dir(follow_symlinks=False):
                    self._judge_folder(fd, entry.name, was, will, depth + 1)

    def _rename(self, here: int, name: str, there: int) -> None:
        new = self._new.name
        if _libc.renameat2(here, os.fsencode(name), there, os.fsencode(new), _NO_REPLACE) == 0:
            return
        if (code := ctypes.get_errno()) == errno.EEXIST:
            raise self._taken()
        if code != errno.EINVAL:
            raise OSError(code, os.strerror(code))
        os.rename(name, new, src_dir_fd=here, dst_dir_fd=there)  # NFS lacks the flag; `run` has found the name free

    def _copy_over(self, here: int, there: int, status: os.stat_result) -> None:
        """Two granted folders can be two file systems, and with namespaces they are always two mounts."""
        name = self._old.name
        if not stat.S_ISREG(status.st_mode):
            raise SkillError(
                f"only files can move from one granted folder or disk to another; {self._source} is not one"
            )
        if status.st_size > self._ctx.limits.max_file_size:
            raise OSError(errno.EFBIG, os.strerror(errno.EFBIG))
        with opened(here, name, self._source) as file, drafted(there, file.read(), status.st_mode & 0o777) as draft:
            os.utime(draft, ns=(status.st_atime_ns, status.st_mtime_ns), dir_fd=there, follow_symlinks=False)
            require_unchanged(here, name, status, self._source)
            self._rename(there, draft, there)
        with listable(there) as fd:
            os.fsync(fd)  # the copy's name must outlast a power cut before the original goes
        os.unlink(name, dir_fd=here)

    def _taken(self) -> SkillError:
        return SkillError(f"{self._destination} already exists; give the whole new path, or delete that one first")
