"""How a skill class is marked, constructed, started and stopped."""

import subprocess
import sys

import pytest

from skillward import skill, tool
from support import eventually, refusal, value

CONFIGURED = """
import logging
from pydantic import BaseModel

class Settings(BaseModel):
    comfort: float = 24

@skill
class Thermo:
    def __init__(self, settings: Settings, log: logging.Logger, other: int = 1):
        self.settings, self.log = settings, log

    @tool
    def get(self) -> float:
        self.log.info("asked")
        return self.settings.comfort
"""


def test_the_constructor_gets_its_settings_and_a_logger(project):
    project.plugin("thermo", CONFIGURED)
    assert value(project.host({"Thermo": {"config": {"comfort": 22}}}).call("Thermo_get")) == 22
    eventually(lambda: any("INFO skill.Thermo: asked" in log.read_text() for log in project.home.glob("logs/*")))


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"comfort": "hunter2"}, "comfort: Input should be"),
        ({"comfrt": 1}, "comfrt: unknown name; the valid ones are comfort"),
    ],
)
def test_wrong_settings_name_their_place_and_not_their_value(project, config, message):
    project.plugin("thermo", CONFIGURED)
    reason = refusal(project.host({"Thermo": {"config": config}}).call("Thermo_get"), "unavailable")
    assert "skills.Thermo.config in policy.json" in reason and message in reason and "hunter2" not in reason


def test_settings_for_a_skill_that_takes_none(project):
    assert "takes no settings" in refusal(
        project.host({"memory": {"config": {"a": 1}}}).call("memory_recall"), "unavailable"
    )


def test_a_skill_can_span_files_through_mixins(project):
    project.plugin("_adding", "class Adding:\n    @tool\n    def add(self, a: int) -> int: return a + 1")
    project.write(
        "skills/maths/parts.py",
        "from skillward import tool\nclass Parts:\n    @tool\n    def one(self): return 1",
    )
    project.plugin(
        "maths/__init__",
        "from _adding import Adding\nfrom .parts import Parts\n@skill('maths')\nclass Maths(Adding, Parts): ...",
    )
    host = project.host({"maths": {}})
    assert (value(host.call("maths_add", {"a": 1})), value(host.call("maths_one"))) == (2, 1)


def test_start_and_stop_run_once_on_one_lasting_loop(project):
    project.plugin(
        "life",
        """
        import asyncio

        @skill("life")
        class Life:
            def __init__(self):
                self.loops = [asyncio.get_running_loop()]

            async def start(self):
                self.loops.append(asyncio.get_running_loop())

            @tool
            async def note(self) -> int:
                self.loops.append(asyncio.get_running_loop())
                return len(self.loops)

            @tool
            def own_loop(self) -> int:
                return asyncio.run(asyncio.sleep(0, 7))

            async def stop(self):
                with open("stopped", "a") as file:
                    print(len({*self.loops, asyncio.get_running_loop()}), file=file)
        """,
    )
    with project.host({"life": {"level": "write", "base_path": "ws"}}) as host:
        assert [value(host.call(f"life_{name}")) for name in ("note", "own_loop", "note")] == [3, 7, 4]
    assert (project.ws / "stopped").read_text() == "1\n"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("raise KeyError('oops')", "KeyError: 'oops'"),
        ("os._exit(4)", "status 4"),
        ("time.sleep(10)", "start_timeout"),
    ],
)
def test_a_skill_that_cannot_start_is_unavailable(project, body, message):
    project.plugin(
        "s",
        f"import os, time\n@skill('s')\nclass S:\n    def start(self): {body}\n    @tool\n    def go(self): ...",
    )
    assert message in refusal(project.host({"s": {"start_timeout": "1s"}}).call("s_go"), "unavailable")


def test_purposes_reach_the_model_and_descriptions_do_not(project):
    project.plugin(
        "s",
        """
        @skill("s", purpose=["One.", "Two."], usage="Gently.", guardrails=["Never."], label="Ess")
        class S:
            "Operators only."
            @tool(description="Operators only.", label="Go")
            def go(self): ...
        """,
    )
    host = project.host({"s": {}})
    assert host.instructions() == "## s\nPurpose: One.\nPurpose: Two.\nUsage: Gently.\nGuardrail: Never."
    assert [(tool.label, tool.description) for tool in host.tools()] == [("Go", "")]


@pytest.mark.parametrize("name", ["", "a b", "a.b", "é", "1a", "a\n", "x" * 65])
def test_a_bad_name_is_refused_where_it_is_written(name):
    with pytest.raises(ValueError, match="letters, digits"):
        skill(name)(type("Skill", (), {}))
    with pytest.raises(ValueError, match="letters, digits"):
        tool(name)(lambda self: None)


def test_a_mistyped_option_is_refused():
    with pytest.raises(TypeError, match="guardrail"):
        skill(guardrail="x")(type("Skill", (), {}))
    with pytest.raises(ValueError, match="level"):
        tool(level="root")


def test_the_author_api_loads_nothing_of_the_host():
    code = (
        "import sys; from skillward import tool; print([m for m in sys.modules if m.startswith(('skillward.', 'mcp'))])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_health_runs_the_hook_in_a_worker_of_its_own(project):
    project.plugin(
        "checked",
        """
        @skill("well")
        class Well:
            async def health(self, ctx: Context) -> str:
                return f"fine for {ctx.user}"

        @skill("ill")
        class Ill:
            def health(self):
                raise OSError("no back end")

        @skill("quiet")
        class Quiet: ...
        """,
    )
    host = project.host({"well": {}, "ill": {}, "quiet": {}})
    assert value(host.health("well", "u1")) == "fine for u1"
    assert "no back end" in refusal(host.health("ill"), "tool_error")
    assert "no check of its own" in value(host.health("quiet"))
    assert "disabled" in refusal(host.health("files"), "unavailable")
    refusal(host.call("well (health)"), "not_found")
