"""Confinement, in the order that matters. A template runs this single-threaded, before any plugin code."""

import os
import resource
import tempfile
from pathlib import Path

from skillward_policies.paths import within_any
from skillward_sandbox import landlock, namespaces, seccomp
from skillward_sandbox.kernel import adopt_orphans, drop_privileges
from skillward_sandbox.plan import Plan


def confine_template(plan: Plan) -> int | None:
    """Build the wall around this process and all that it will start. Returns the broker's descriptor."""
    os.setsid()
    if plan.machine.namespaces:
        namespaces.build_view(plan.layout, plan.limits.memory if _owns_shared_memory(plan) else None)
    os.environ.clear()
    os.environ.update(plan.environment)
    _move_in(plan, "import")
    for kind, most in (
        (resource.RLIMIT_CORE, 0),
        (resource.RLIMIT_FSIZE, plan.limits.max_file_size),
        (resource.RLIMIT_NOFILE, plan.limits.max_open_files),
    ):
        ceiling = resource.getrlimit(kind)[1]
        limit = most if ceiling == resource.RLIM_INFINITY else min(most, ceiling)
        resource.setrlimit(kind, (limit, limit))
    drop_privileges()
    layer(plan).add()
    return seccomp.restrict(plan.machine, programs=bool(plan.execute))


def confine_worker(plan: Plan, files: landlock.Layer, name: str) -> None:
    """Keep one fork's temp folder and processes apart from its siblings'.

    The plugin has run by now, so this layer binds only an honest one. The template's is the boundary.
    """
    os.setsid()
    adopt_orphans()
    files.add_inner(_move_in(plan, name))


def _owns_shared_memory(plan: Plan) -> bool:
    """A private /dev/shm would cover whatever was granted in the machine's."""
    granted = [*plan.read, *plan.write, plan.temp]
    return plan.machine.namespaces and not any(within_any(path, ["/dev/shm"]) for path in granted)


def _move_in(plan: Plan, name: str) -> str:
    folder = f"{plan.temp}/{name}"
    os.mkdir(folder, 0o700)
    for file, text in plan.home_files.items():
        Path(folder, file).write_text(text, encoding="utf-8")
    os.environ["HOME"] = os.environ["TMPDIR"] = tempfile.tempdir = folder
    os.chdir(plan.directory or folder)
    return folder


def layer(plan: Plan) -> landlock.Layer:
    # The machine's /proc would show every process's command line; a PID namespace's shows only ours.
    private = ["/proc"] if plan.machine.namespaces else []
    shared_memory = ["/dev/shm"] if _owns_shared_memory(plan) else []
    return landlock.Layer(plan, read=private, write=[os.path.join(plan.temp, "import"), *shared_memory])
