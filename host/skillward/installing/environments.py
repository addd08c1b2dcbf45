"""Python packages for one plugin: uv unpacks wheels, and anything that must be built is built behind the wall.

uv runs outside, so it is never allowed to build. Nor is it given an environment to inspect, because
starting that interpreter would run its `.pth` files. It fills a plain folder, which a template puts on
its import path after it has confined itself.
"""

import importlib.metadata
import os
import shlex
import subprocess
import sys
import sysconfig
import tomllib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import msgspec

from skillward.installing.fetching import is_requirement
from skillward.installing.store import InstallError
from skillward_policies.model import Policy

# The worker runs on the plugin's own copies of these, if it brings any.
_CONSTRAINTS = "pydantic>=2.8\npluggy>=1.3\nmsgspec>=0.19\ntyping-extensions>=4.12\n"
_PATIENCE = 1800
_COMPILERS = "sh git make cc gcc g++ c++ as ld ar"
_CALL_BACKEND = """
import importlib, json, operator, os, site, sys
tools, backend, hook, *paths = sys.argv[1:]
sys.path[:1] = [*map(os.path.abspath, paths), tools]
site.addsitedir(tools)
os.environ["PYTHONPATH"] = tools
module, _, name = backend.partition(":")
backend = operator.attrgetter(name)(importlib.import_module(module)) if name else importlib.import_module(module)
answer = backend.build_wheel("../dist") if hook == "build" else getattr(backend, "get_requires_for_build_wheel", list)()
json.dump(answer, open("../answer.json", "w"))
"""


class _BuildSystem(msgspec.Struct, rename="kebab"):
    requires: list[str] = msgspec.field(default_factory=lambda: ["setuptools"])
    build_backend: str = "setuptools.build_meta:__legacy__"
    backend_path: list[str] = []


def add_packages(folder: Path, requirements: Sequence[str], scratch: Path) -> None:
    """Put these and their dependencies in a folder. A plugin that requires Skillward gets the host's."""
    import uv

    (scratch / "constraints").write_text(_CONSTRAINTS)
    (scratch / "excludes").write_text("skillward\n")
    options = "--no-build --no-sources --no-python-downloads --compile-bytecode --link-mode=copy --quiet --color=never"
    files = ("--constraints=constraints", "--excludes=excludes")
    command = [uv.find_uv_bin(), "pip", "install", *options.split(), *files, "--python", sys.executable]
    folder.mkdir(parents=True, exist_ok=True)
    try:
        subprocess.run(
            [*command, "--target", folder, "--", *requirements],
            cwd=scratch,
            capture_output=True,
            check=True,
            timeout=_PATIENCE,
        )
    except subprocess.CalledProcessError as error:
        advice = "\nOnly wheels are taken from an index; to build a package, install its folder, sdist or git URL."
        problem = error.stderr.decode(errors="replace").strip()
        raise InstallError(f"its packages cannot be installed:\n{problem}{advice * ('build' in problem)}") from None
    except subprocess.TimeoutExpired:
        raise InstallError(f"installing its packages took over {_PATIENCE}s") from None


def by_name_only(requirements: Sequence[str], where: str) -> Sequence[str]:
    for requirement in requirements:
        if not is_requirement(requirement):
            raise InstallError(f"{where} may require packages only by name and version, not as {requirement!r:.200}")
    return requirements


def versions_in(folder: Path) -> dict[str, str]:
    return dict(sorted((found.name, found.version) for found in importlib.metadata.distributions(path=[str(folder)])))


def read_project(folder: Path) -> dict[str, Any]:
    """A project's pyproject.toml, if it has one of its own. Raises ValueError."""
    file = folder / "pyproject.toml"
    if not file.is_file() or not file.resolve().is_relative_to(folder):
        return {}
    if file.stat().st_size > 1_000_000:
        raise ValueError("it is larger than 1MB")
    return tomllib.loads(file.read_text("utf-8-sig"))


def build_wheel(project: Path, scratch: Path, policy: Policy, progress: Callable[[str], object]) -> Path:
    """Run a project's build back end behind the wall, with no network. It gets a copy, which it may change."""
    from skillward.host import Host
    from skillward.installing.unpacking import copy_folder

    work, tools = scratch / "build", scratch / "tools"
    copy_folder(project, work / "source")
    try:
        system = msgspec.convert(read_project(project).get("build-system", {}), _BuildSystem)
    except ValueError as error:
        raise InstallError(f"its pyproject.toml is not valid: {error}") from None
    tools.mkdir()
    (work / "dist").mkdir()
    (script := tools / "call_backend.py").write_text(_CALL_BACKEND)
    compilers = [*_COMPILERS.split(), *(sysconfig.get_config_var("CC") or "").split()[:1], sys.executable]
    headers = [
        path for path in ("/usr/include", "/usr/local/include", sysconfig.get_path("include")) if os.path.isdir(path)
    ]
    rules = {
        "level": "execute",
        "base_path": work,
        "git": "write",
        "paths": {"read": [tools, *headers]},
        "commands": {"allow": list(map(shlex.quote, compilers)), "folders": ["source"]},
        "timeout": f"{_PATIENCE}s",
        "memory": "4GB",
    }
    confined = Policy(skills={"shell": rules}, wall=policy.wall)  # type: ignore[dict-item]

    def call(hook: str) -> bytes:
        words = [sys.executable, "-S", str(script), str(tools), system.build_backend, hook, *system.backend_path]
        with Host(confined, home=scratch / "state", installed=False, watch=False) as host:
            result = host.call("shell_exec", {"command": f"cd source && {shlex.join(words)}"})
        if result.error or result.value["exit_code"]:
            output = result.text if result.error else (result.value["stdout"] + result.value["stderr"]).strip()
            raise InstallError(f"its build failed, behind the wall and with no network:\n{output[-3000:]}")
        return _built(work / "answer.json").read_bytes()

    progress("Fetching its build tools")
    needed = list(by_name_only(system.requires, "a build"))
    try:
        if needed:
            add_packages(tools, needed, scratch)
        if more := by_name_only(msgspec.json.decode(call("requires"), type=list[str]), "a build"):
            add_packages(tools, [*needed, *more], scratch)
        progress("Building it behind the wall")
        return _built(work / "dist" / os.path.basename(msgspec.json.decode(call("build"), type=str)))
    except msgspec.DecodeError as error:
        raise InstallError(f"its build back end gave a wrong answer: {error}") from None


def _built(path: Path) -> Path:
    """The build has ended, and may have left a link in place of a file."""
    if path.resolve() != path or not path.is_file():
        raise InstallError(f"its build did not make the file {path.name}")
    return path
