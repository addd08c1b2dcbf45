"""What the tests share: a project on disk, the walls to try, and ways to observe processes."""

import json
import os
import subprocess
import sys
import tempfile
import textwrap
import time
from contextlib import ExitStack, closing
from functools import cache
from pathlib import Path

import psutil

from skillward import Host, Policy
from skillward.home import Home
from skillward_sandbox.handles import Launcher

ROOT = Path(__file__).parent.parent

with closing(Launcher("builtins:id")) as _launcher:
    MACHINE = _launcher.greeting().machine

NAMESPACES = {"namespaces": {}} if MACHINE.namespaces else {}
WALLS = NAMESPACES | {"none": {"namespaces": False}}
EVERY_WALL = WALLS | {f"{name}-abi4": wall | {"landlock_abi": 4} for name, wall in WALLS.items()}
EVERY_WALL["none-abi3"] = {"namespaces": False, "landlock_abi": 3}

# A skill that runs whatever it is sent, so that a test can say in place what the plugin does.
ANYTHING = """
import ast
from skillward import Context, skill, tool

KEPT = {}

@skill("NAME")
class Anything:
    @tool
    def run(self, code: str, ctx: Context):
        scope = KEPT.setdefault("scope", {})
        scope.update(ctx=ctx, result=None)
        exec(code, scope)
        return scope["result"]

    @tool
    async def arun(self, code: str, ctx: Context):
        scope = {"ctx": ctx, "result": None}
        await eval(compile(code, "<test>", "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), scope)
        return scope["result"]
"""


@cache
def _descriptions():
    """The cache files that describe the built-in skills, made once, since some are slow to import."""
    with tempfile.TemporaryDirectory() as home, Host(Policy(), home=home, installed=False, watch=False) as host:
        assert host.skill("files").tools  # looking at one describes them all
        return {file.name: file.read_bytes() for file in Path(home, "cache").iterdir()}


class Project(ExitStack):
    """A folder with `skills/`, a workspace `ws/`, a state folder, and the hosts opened on it."""

    def __init__(self, root, wall=None):
        super().__init__()
        self.root, self.wall = root.resolve(), wall or {}
        self.ws, self.home, self.file = self.root / "ws", self.root / "home", self.root / "policy.json"
        self.options = {"resolver": lambda name: [], "watch": False}  # for `Host`; no test asks the machine's resolver
        self.ws.mkdir()
        (self.root / "skills").mkdir()

    def write(self, path, text=""):
        file = self.root / path
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(textwrap.dedent(text))
        return file

    def plugin(self, name, source):
        return self.write(f"skills/{name}.py", "from skillward import *\n" + textwrap.dedent(source))

    def policy(self, skills, **top):
        for name, description in _descriptions().items():
            if not (cached := Home(self.home).folder("cache") / name).exists():
                cached.write_bytes(description)
        self.file.write_text(json.dumps({"plugins": ["skills"], "wall": self.wall, "skills": skills, **top}))
        return self.file

    def host(self, skills, **top):
        return self.enter_context(Host(self.policy(skills, **top), home=self.home, **self.options))

    def anything(self, name="any", **rules):
        """A host with one skill that runs what it is sent."""
        self.write(f"skills/{name}_plugin.py", ANYTHING.replace("NAME", name))
        return self.host({name: rules})

    def command(self, *arguments):
        return [sys.executable, "-m", "skillward", "--policy", str(self.file), *arguments]

    @property
    def environment(self):
        return os.environ | {"SKILLWARD_HOME": str(self.home)}

    def cli(self, *arguments, **options):
        options = {"capture_output": True, "text": True, "env": self.environment, "timeout": 60} | options
        return subprocess.run(self.command(*arguments), **options)

    def audit(self, event="call"):
        records = map(json.loads, (self.home / "audit.jsonl").read_bytes().splitlines())
        return [record for record in records if record["event"] == event]


def run(host, code, tool="any_run"):
    return host.call(tool, {"code": textwrap.dedent(code)})


def value(result):
    assert result.ok, f"{result.error.code}: {result.error.message}\n{result.error.traceback}"
    return result.value


def refusal(result, code):
    """The message of a result that must have failed with this code."""
    assert result.error and result.error.code == code, result
    return result.error.message


def working_in(folder):
    """The living processes whose working directory is in `folder`, in whichever namespace they are."""
    found = psutil.process_iter(["cwd"])
    return [process for process in found if process.info["cwd"] and Path(process.info["cwd"]).is_relative_to(folder)]


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return outcome
