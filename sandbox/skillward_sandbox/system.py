"""The parts of this machine that Python and its libraries need, and that hold nothing private.

Programs are left out on purpose: one that can be read can be started through the dynamic loader.
"""

import glob
import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator

from skillward_sandbox.plan import Greeting

_DATA = """/usr/share /usr/local/share /usr/lib/locale /etc/ld.so.cache /etc/localtime /etc/timezone
    /etc/passwd /etc/group /etc/services /etc/protocols /etc/mime.types /etc/os-release
    /etc/locale.alias /etc/fonts /etc/ssl/certs /etc/ssl/cert.pem /etc/ssl/openssl.cnf /etc/pki/tls/certs
    /etc/pki/tls/openssl.cnf /etc/pki/ca-trust /etc/ca-certificates /etc/crypto-policies
    /sys/devices/system/cpu /sys/devices/system/node /proc/cpuinfo /proc/meminfo /proc/stat /proc/loadavg
    /proc/filesystems"""
_CPU_QUOTAS = "/sys/fs/cgroup/cpu.max /sys/fs/cgroup/cpu/cpu.cfs_quota_us /sys/fs/cgroup/cpu/cpu.cfs_period_us"


def resolved(paths: Iterable[str]) -> list[str]:
    """Those that exist, with their links followed, each once."""
    return [path for path in dict.fromkeys(map(os.path.realpath, dict.fromkeys(paths))) if os.path.exists(path)]


def libraries() -> list[str]:
    multiarch = f"/usr/lib/{sysconfig.get_config_var('MULTIARCH')}"
    # Debian keeps its shared libraries apart from the many programs in /usr/lib.
    shared = [multiarch, *glob.glob("/usr/lib/*.so*")] if os.path.isdir(multiarch) else ["/usr/lib", "/lib"]
    own = [f"{prefix}/lib" for prefix in (sys.prefix, sys.base_prefix) if prefix != "/usr"]
    extra = ["/lib64", "/usr/lib64", "/usr/local/lib", multiarch.removeprefix("/usr"), f"{sys.prefix}/pyvenv.cfg"]
    return resolved([*shared, *own, *extra, *_DATA.split(), *_CPU_QUOTAS.split()])


def modules_in(folder: str) -> list[str]:
    """The modules and packages directly in a folder: its code, without whatever else is kept there."""
    with os.scandir(folder) as entries:
        paths = [entry.path for entry in entries if not entry.name.startswith(".")]
    return sorted(p for p in paths if p.endswith((".py", ".so")) or os.path.isfile(f"{p}/__init__.py"))


def importable(python: Greeting) -> Iterator[str]:
    """What a worker's imports read. An editable install puts a whole project on the path."""
    yield from resolved(python.mapped)
    standard = resolved([sysconfig.get_path("stdlib"), sysconfig.get_config_var("DESTSHARED") or ""])
    for entry in resolved(python.import_path):
        if entry in standard or os.path.isfile(entry) or any(glob.iglob("*.dist-info", root_dir=entry)):
            yield entry
        else:
            yield from resolved(modules_in(entry))
