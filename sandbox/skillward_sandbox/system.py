"""The parts of this machine that Python and listed programs need, and that hold nothing private.

Programs are left out on purpose: one that can be read can be started through the dynamic loader.
"""

import glob
import os
import re
import shutil
import sys
import sysconfig
from collections.abc import Iterable, Iterator

_DATA = """/usr/share /usr/local/share /usr/lib/locale /etc/ld.so.cache /etc/localtime /etc/timezone
    /etc/passwd /etc/group /etc/nsswitch.conf /etc/services /etc/protocols /etc/mime.types /etc/os-release
    /etc/locale.alias /etc/fonts /etc/ssl/certs /etc/ssl/cert.pem /etc/ssl/openssl.cnf /etc/pki/tls/certs
    /etc/pki/tls/openssl.cnf /etc/pki/ca-trust /etc/ca-certificates /etc/crypto-policies
    /sys/devices/system/cpu /sys/devices/system/node /proc/cpuinfo /proc/meminfo /proc/stat /proc/loadavg
    /proc/filesystems"""
_LOADERS = ("/lib*/ld-linux*.so*", "/lib/ld-musl*.so*")
_SHEBANG = re.compile(rb"#![ \t]*(\S+)(?:[ \t]+(?:-S[ \t]+)?(\S+))?")


def resolved(paths: Iterable[str]) -> list[str]:
    """Those that exist, with their links followed, each once."""
    return [path for path in dict.fromkeys(map(os.path.realpath, paths)) if os.path.exists(path)]


def libraries() -> list[str]:
    multiarch = f"/usr/lib/{sysconfig.get_config_var('MULTIARCH')}"
    # Debian keeps its shared libraries apart from the many programs in /usr/lib.
    shared = [multiarch, *glob.glob("/usr/lib/*.so*")] if os.path.isdir(multiarch) else ["/usr/lib", "/lib"]
    own = [f"{prefix}/lib" for prefix in (sys.prefix, sys.base_prefix) if prefix != "/usr"]
    extra = [
        "/lib64",
        "/usr/lib64",
        "/usr/local/lib",
        multiarch.removeprefix("/usr"),
        f"{sys.prefix}/pyvenv.cfg",
    ]
    return resolved([*shared, *own, *extra, *_DATA.split()])


def modules_in(folder: str) -> list[str]:
    """The modules and packages directly in a folder: its code, without whatever else is kept there."""
    with os.scandir(folder) as entries:
        paths = [entry.path for entry in entries if not entry.name.startswith(".")]
    return sorted(p for p in paths if p.endswith((".py", ".so")) or os.path.isfile(f"{p}/__init__.py"))


def importable(import_path: Iterable[str]) -> Iterator[str]:
    """What importing from these entries reads. An editable install puts a whole project on the path."""
    standard = resolved([sysconfig.get_path("stdlib"), sysconfig.get_config_var("DESTSHARED") or ""])
    for entry in resolved(import_path):
        if entry in standard or os.path.isfile(entry) or any(glob.iglob("*.dist-info", root_dir=entry)):
            yield entry
        else:
            yield from resolved(modules_in(entry))


def search_path() -> str:
    """Where programs are looked up: beside this interpreter, then in the host's absolute PATH entries."""
    entries = [os.path.dirname(sys.executable), *os.get_exec_path(), *os.defpath.split(os.pathsep)]
    return os.pathsep.join(dict.fromkeys(filter(os.path.isabs, entries)))


def programs(names: Iterable[str], path: str, directory: str | None) -> list[str]:
    """The files that must be executable for these programs to run: with interpreters, helpers and loader."""
    found: set[str] = set()
    waiting = [os.path.join(directory or "/", name) if "/" in name else name for name in names]
    while waiting:
        spelled = shutil.which(waiting.pop(), path=path)
        if spelled is None or (program := os.path.realpath(spelled)) in found:
            continue
        prefix, name = os.path.dirname(os.path.dirname(program)), os.path.basename(spelled)
        found.add(program)
        found.update(
            resolved(f"{prefix}/{lib}/{name}{end}" for lib in ("lib", "libexec") for end in ("", "-core"))
        )
        waiting += _interpreters(program)
    loaders = resolved(loader for pattern in _LOADERS for loader in glob.glob(pattern))
    return sorted(found) + loaders if found else []


def _interpreters(program: str) -> list[str]:
    with open(program, "rb") as file:
        match = _SHEBANG.match(file.read(256))
    if match is None:
        return []
    return [os.fsdecode(word) for word in match.groups(b"")[: 2 if match[1].endswith(b"/env") else 1]]
