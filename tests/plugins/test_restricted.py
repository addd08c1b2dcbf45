import pytest

from support import refusal, value

ORDINARY = '''
"""An ordinary skill."""
FUTURE
import asyncio, datetime, logging
from dataclasses import dataclass
from typing_extensions import TypedDict
from pydantic import BaseModel, Field
from skillward import Context, skill, tool
from base import Base

class Settings(BaseModel):
    step: int = Field(1, gt=0)

class Options(TypedDict, total=False):
    loud: bool

@dataclass
class Count:
    n: int
    seen: dict[str, int]

@skill("counter")
class Counter(Base):
    def __init__(self, config: Settings, log: logging.Logger) -> None:
        super().__init__()
        self.config = config
        self.seen: dict[str, int] = {"calls": 0}

    @tool
    def add(self, ctx: Context, options: Options, times: list[int] | None = None) -> Count:
        """Count."""
        for index, step in enumerate(sorted(times or [1])):
            self.n += self.config.step * step
        self.seen["calls"] += 1
        print(f"now {self.n}", datetime.datetime.strptime("2020", "%Y"))
        return Count(**{"n": self.n, "seen": self.seen})

    @tool
    async def later(self) -> int:
        return await asyncio.sleep(0, self.n)
'''


@pytest.mark.parametrize("future", ["", "from __future__ import annotations"])
def test_an_ordinary_typed_skill_works(project, future):
    project.write("skills/base.py", "class Base:\n    def __init__(self):\n        self.n = 0")
    project.write("skills/counter.py", ORDINARY.replace("FUTURE", future))
    host = project.host({"counter": {"restricted_python": True, "imports": ["asyncio"], "config": {"step": 2}}})
    assert value(host.call("counter_add", {"options": {}, "times": [1, 2]})) == {"n": 6, "seen": {"calls": 1}}
    assert value(host.call("counter_later")) == 6
    assert host.tools()[0].description == "Count."


def attempt(project, line, **rules):
    project.write(
        "skills/plugin.py",
        f"from skillward import skill, tool\n@skill('s')\nclass S:\n    @tool\n    def go(self):\n        {line}",
    )
    return project.host({"s": rules}).call("s_go")


@pytest.mark.parametrize("line", ["().__class__", "self._x = 1", "eval('1')", "(x for x in []).gi_frame"])
def test_a_refused_construct_is_reported_with_its_file_and_line(project, line):
    assert f"{project.root}/skills/plugin.py, Line 6" in refusal(
        attempt(project, line, restricted_python=True), "unavailable"
    )
    value(attempt(project, line))


@pytest.mark.parametrize(
    "line",
    [
        "import os",
        "from json import codecs",
        "import typing; typing.sys",
        "open('/dev/null').close()",
        "getattr((), '__class__')",
        "'{0.real}'.format(1)",
        "import json; json.extra = 1",
    ],
)
def test_the_way_out_is_closed_at_run_time(project, line):
    assert 'plugin.py", line 6' in attempt(project, line, restricted_python=True).error.traceback
    value(attempt(project, line))


def test_the_policy_extends_the_imports_and_the_wall_stays(project):
    line = f"import os.path, pathlib; os.path.sep; pathlib.Path({str(project.write('secret'))!r}).read_text()"
    refusal(attempt(project, line, restricted_python=True, imports=["os", "pathlib"]), "denied")


def test_a_second_file_of_the_plugin_is_restricted_too(project):
    project.write("skills/helper.py", "\nleak = ().__class__")
    assert "helper.py, Line 2" in refusal(attempt(project, "import helper", restricted_python=True), "tool_error")
