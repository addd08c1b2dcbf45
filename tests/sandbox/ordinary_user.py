"""Run a command as an ordinary user. It must be started by root, in a mount namespace of its own.

Python or the checkout may lie in a folder that only root can enter. Such a folder is covered by an
open one, in which they are mounted again.
"""

import os
import subprocess
import sys
from pathlib import Path

NOBODY = 65534

assert os.readlink("/proc/self/ns/mnt") != os.readlink(f"/proc/{os.getppid()}/ns/mnt")
needed = sorted({Path(path).resolve() for path in (sys.prefix, sys.base_prefix, Path(__file__).parents[2])})
held = {path: os.open(path, os.O_PATH) for path in needed}
for parent in sorted({parent for path in needed for parent in path.parents}):
    if parent.exists() and not parent.stat().st_mode & 1:
        subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=755", "open", parent], check=True)
for path, fd in held.items():
    if not path.exists():
        path.mkdir(parents=True)
        subprocess.run(
            ["mount", "--no-canonicalize", "--rbind", f"/proc/self/fd/{fd}", path], check=True, pass_fds=[fd]
        )
os.chdir(os.getcwd())
os.setgroups([])
os.setgid(NOBODY)
os.setuid(NOBODY)
os.execv(sys.argv[1], sys.argv[1:])
