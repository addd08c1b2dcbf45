"""What a listed program needs in order to run: its file, its interpreter and its helpers.

Whatever lies where a skill can write was perhaps put there by that skill, to widen its own grant at
its next start. So such a link or `#!` line brings a well-known interpreter, and nothing else.
"""

import glob
import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from skillward_policies.grant import Grant
from skillward_policies.paths import within_any
from skillward_sandbox.plan import nearest_above
from skillward_sandbox.resolving import links_on
from skillward_sandbox.system import resolved

_LOADERS = ("/lib*/ld-linux*.so*", "/lib/ld-musl*.so*")
_SHEBANG = re.compile(rb"#![ \t]*(\S+)(?:[ \t]+(?:-S[ \t]+)?(\S+))?")
_INTERPRETER = re.compile(r"python[\d.]*t?|node|env|sh|dash|bash|perl|ruby")
_ALSO_STARTS = {"npm": ["sh"], "npx": ["sh"], "make": ["sh"]}
_HELPERS_OF = {"chromium-headless-shell": "chromium"}  # Debian's is a script that starts the one in lib/chromium


def search_path(folders: Sequence[str] = ()) -> str:
    """The policy's folders, this interpreter's, then the host's absolute PATH entries.

    A version manager's shims are left out: each is a script that needs the whole manager.
    """
    entries = [*folders, os.path.dirname(sys.executable), *os.get_exec_path(), *os.defpath.split(os.pathsep)]
    usable = (entry for entry in entries if os.path.isabs(entry) and not entry.rstrip("/").endswith("/shims"))
    return os.pathsep.join(dict.fromkeys(usable))


class Programs:
    """`execute` and `read` are the paths to grant. `untrusted` is wherever any skill may write."""

    def __init__(self, grant: Grant, names: Iterable[str], untrusted: Sequence[str]) -> None:
        folders = grant.program_folders
        self.path = search_path(folders)
        self.execute: set[str] = set()
        self.read: set[str] = set()
        self._untrusted, self._own = untrusted, grant.read | grant.write
        self._seen: set[str] = set()
        for name in (os.path.join(grant.base_path or "/", name) if "/" in name else name for name in names):
            # A project's own `python` may not exist yet, or be gone, so the machine's is granted as well.
            for path in (self.path, search_path()):
                self._add(shutil.which(name, path=path))
        for folder in folders:
            # The skill could put anything in a folder that it writes, and build tools make theirs anew.
            if root := nearest_above(folder, grant.write):
                self.execute.add(root)
            elif not self._is_planted(folder):
                self.execute.update(resolved([folder]))
            for file in glob.glob(f"{glob.escape(folder)}/*"):
                self._add(shutil.which(file))
        if self.execute or folders:
            self.execute.update(resolved(loader for pattern in _LOADERS for loader in glob.glob(pattern)))

    def _is_planted(self, path: str) -> bool:
        return any(within_any(os.path.dirname(link), self._untrusted) for link in links_on(path))

    def _add(self, spelled: str | None) -> None:
        if spelled is None or spelled in self._seen:
            return
        self._seen.add(spelled)
        program = os.path.realpath(spelled)
        writable = within_any(program, self._untrusted)
        if self._is_planted(spelled):
            if not within_any(program, self._own) and (writable or not _is_interpreter(program)):
                return
            spelled = program
        self.execute.add(program)
        if not writable:
            self._add_helpers(spelled, program)
        for name in _interpreters(program):
            if not writable or _is_interpreter(name):
                self._add(shutil.which(name, path=self.path))

    def _add_helpers(self, spelled: str, program: str) -> None:
        name, prefix = os.path.basename(spelled), os.path.dirname(os.path.dirname(program))
        folder = _HELPERS_OF.get(name, name)
        helpers = [f"{prefix}/{lib}/{folder}{end}" for lib in ("lib", "libexec") for end in ("", "-core")]
        helpers += re.findall(r"^.*/node_modules/(?:@[^/]+/)?[^/]+", program)
        self.execute.update(self._trusted(helpers))
        if os.path.basename(program).startswith("python"):
            self.read.update(self._trusted(_python_files(prefix, os.path.dirname(os.path.dirname(spelled)))))
        for other in _ALSO_STARTS.get(name, ()):
            self._add(shutil.which(other, path=search_path()))

    def _trusted(self, paths: Iterable[str]) -> list[str]:
        return resolved(path for path in paths if not self._is_planted(path))


def _is_interpreter(path: str) -> bool:
    return bool(_INTERPRETER.fullmatch(os.path.basename(path)))


def _python_files(*prefixes: str) -> Iterator[str]:
    for prefix in map(glob.escape, prefixes):
        for pattern in ("lib/python3*", "lib/libpython3*", "pyvenv.cfg"):
            yield from glob.glob(f"{prefix}/{pattern}")
    yield from glob.glob("/etc/python3*")


def _interpreters(program: str) -> list[str]:
    with suppress(OSError), open(os.open(program, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        if match := _SHEBANG.match(file.read(256) or b""):
            words = match.groups(b"")[: 2 if match[1].endswith(b"/env") else 1]
            return [os.fsdecode(word) for word in words if word and b"\0" not in word]
    return []
