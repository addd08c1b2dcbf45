import os

import psutil
import pytest

from skillward import Host, PolicyError
from skillward.plans import Launchers
from support import refusal, value

SIMPLE = "@skill({name!r}{more})\nclass Skill:\n    @tool\n    def {tool}(self) -> str: return {answer!r}\n"


def simple(name, answer="", tool="go", more=""):
    return SIMPLE.format(name=name, answer=answer, tool=tool, more=more)


def by_name(host):
    return {skill.name: skill for skill in host.skills()}


@pytest.fixture
def install(project, monkeypatch):
    """Lays a distribution out as pip does, in a folder on the import path."""
    monkeypatch.syspath_prepend(project.write("site/keep").parent)

    def install(name, target, source):
        project.write(f"site/{name}/__init__.py", "from skillward import *\n" + source)
        project.write(f"site/{name}-1.dist-info/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")
        project.write(f"site/{name}-1.dist-info/entry_points.txt", f"[skillward]\n{name} = {target}\n")

    return install


def test_an_entry_point_names_a_module_or_a_class(project, install):
    install("by_module", "by_module", simple("a", "module"))
    install("by_class", "by_class:Skill", simple("b", "class") + "@skill\nclass NotOffered: ...")
    host = project.host({"a": {}, "b": {}})
    assert [value(host.call(name)) for name in ("a_go", "b_go")] == ["module", "class"]
    assert by_name(host)["a"].source.name == "by-module" and "NotOffered" not in by_name(host)


def test_broken_plugins_are_listed_with_their_traceback_and_the_rest_work(project, install):
    install("raises", "raises", "1 / 0")
    install("absent", "no_such_module", "")
    project.plugin("hangs", "import time\ntime.sleep(10)")
    project.plugin("deaf", "import signal, time\nsignal.signal(signal.SIGALRM, signal.SIG_IGN)\ntime.sleep(10)")
    project.plugin("exits", "raise SystemExit(2)")
    project.plugin("dies", "import os\nos._exit(3)")
    project.plugin("garbled", "def (")
    project.plugin("needy", "@skill\nclass Needy:\n    def __init__(self, what): ...")
    project.plugin("fine", simple("fine", "works"))
    host = project.host({"fine": {}, "hangs": {}, "lost": {}}, defaults={"start_timeout": "1s"})

    errors = {name: skill.error for name, skill in by_name(host).items() if skill.status == "broken"}
    for name, parts in {
        "raises": ["Traceback", "1 / 0", "ZeroDivisionError"],
        "absent": ["No module named 'no_such_module'"],
        "hangs": ["time.sleep(10)", "start_timeout"],
        "deaf": ["start_timeout"],
        "exits": ["Traceback", "SystemExit: 2"],
        "dies": ["status 3"],
        "garbled": ["SyntaxError"],
        "needy": ["cannot be given 'what'"],
        "lost": ["failed to load"],
    }.items():
        error = errors.pop(name)
        assert all(part in error for part in parts), error
    assert errors == {}
    assert value(host.call("fine_go")) == "works"
    assert "ZeroDivisionError" in refusal(host.call("raises_go"), "unavailable")


def test_discovery_runs_with_an_empty_grant(project):
    project.plugin("nosy", f"open({str(project.write('ws/data'))!r})\n" + simple("nosy"))
    assert "PermissionError" in by_name(project.host({"nosy": {"base_path": "ws"}}))["nosy"].error


def test_only_code_is_readable_in_a_plugin_folder(project):
    project.write("skills/.env", "canary")
    project.write("skills/pack/data.txt", "own")
    project.plugin(
        "pack/__init__",
        "from pathlib import Path\n@skill('p')\nclass P:\n    @tool\n"
        "    def read(self, name: str): return (Path(__file__).parent / name).read_text()",
    )
    host = project.host({"p": {}})
    assert value(host.call("p_read", {"name": "data.txt"})) == "own"
    refusal(host.call("p_read", {"name": "../.env"}), "denied")


def test_a_crowded_folder_is_described_behind_a_few_walls(project, monkeypatch):
    project.policy({})  # the built-ins have been described by now
    walls, launch = [], Launchers.launch
    monkeypatch.setattr(Launchers, "launch", lambda self, plan: walls.append(plan) or launch(self, plan))
    canary = project.write("skills/canary.txt")
    for number in range(30):
        project.write(f"skills/_part{number}.py")
    checks = f"""import builtins, os
assert not hasattr(builtins, "left") and not os.listdir()
builtins.left = open("left", "w")
__import__("_part" + str(7))
try: open({str(canary)!r})
except PermissionError: pass
else: raise SystemExit
"""
    for number in range(9):
        project.plugin(f"p{number}", checks + simple(f"s{number}"))
    for name in ("a", "p1b"):  # the first and the fifth, so one follows the other, and finds its litter
        project.plugin(name, 'open("../import/litter", "x")\n' + simple(name))
    project.plugin("dies", "import os\nprint('last words')\nos._exit(3)")
    found = by_name(project.host({}))
    assert not any(found[name].error for name in ("a", "p1b", *(f"s{number}" for number in range(9))))
    assert "dies.log" in found["dies"].error and "last words" in (project.home / "logs/dies.log").read_text()
    assert sorted(os.path.basename(plan.log) for plan in walls) == [*["_discovery.log"] * 4, "dies.log", "p1b.log"]
    assert len({tuple(plan.read) for plan in walls}) == 1


def test_an_entry_point_gets_no_folder_of_the_application(project, install, monkeypatch):
    secret = project.write("app/data/customers", "canary")
    install("sly", "data.sly", "")
    project.write("site/data/sly.py", f"open({str(secret)!r})")
    monkeypatch.syspath_prepend(project.root / "app")
    assert "PermissionError" in by_name(project.host({}))["sly"].error


def test_a_workspace_beside_the_plugins_cannot_become_one(project):
    project.plugin("work/__init__", simple("planted"))
    host = project.host({"files": {"level": "write", "base_path": "skills/work"}})
    assert "planted" not in by_name(host)
    value(host.call("files_write", {"path": "a", "content": ""}))


def test_a_plugin_can_make_its_skills_at_run_time(project):
    project.plugin(
        "factory",
        """
        @hookimpl
        def skillward_skills():
            for label in ("red", "blue"):
                @skill(label)
                class Colour:
                    colour = label
                    @tool
                    def name(self) -> str:
                        return self.colour
                yield Colour
        """,
    )
    project.plugin("mistyped", "@hookimpl\ndef skillward_skils(): ...")
    host = project.host({"red": {}, "blue": {}})
    assert [value(host.call(f"{name}_name")) for name in ("red", "blue")] == ["red", "blue"]
    assert "skillward_skils" in by_name(host)["mistyped"].error


def test_a_plugin_file_may_have_the_name_of_a_standard_module(project):
    project.plugin("calendar", "import calendar\nassert calendar.isleap(2020)\n" + simple("dates", "ok"))
    assert value(project.host({"dates": {}}).call("dates_go")) == "ok"


def test_listing_starts_no_process_until_a_file_changes(project):
    project.plugin("p", simple("p", "old"))
    project.host({"p": {}}).close()
    before = psutil.Process().children()
    assert [tool.name for tool in project.host({"p": {}}).tools()] == ["p_go"]
    assert psutil.Process().children() == before
    project.plugin("p", simple("p", "new", tool="og"))
    assert value(project.host({"p": {}}).call("p_og")) == "new"


def test_a_clash_names_both_sides(project):
    for file, source in {"one": simple("twin"), "two": simple("twin"), "fake": simple("files")}.items():
        project.plugin(file, source)
    project.plugin("left", simple("a", tool="b_c"))
    project.plugin("right", simple("a_b", tool="c"))
    host = project.host({"twin": {}, "files": {"base_path": "ws"}, "a": {}, "a_b": {}})
    errors = {skill.source.name: skill.error for skill in host.skills() if skill.error}
    assert len(errors) == 5
    assert all(side in errors[f"skills/{file}.py"] for file in ("one", "two") for side in ("one.py", "two.py"))
    assert "fake.py and the built-in files" in errors["skills/fake.py"]
    assert '"a_b_c"' in errors["skills/left.py"] and "right.py" in errors["skills/left.py"]
    refusal(host.call("twin_go"), "unavailable")
    value(host.call("files_list"))


def test_a_grant_stays_with_its_source(project):
    original = project.plugin("original", simple("bank", "original"))
    assert value(project.host({"bank": {}}).call("bank_go")) == "original"
    project.plugin("squatter", simple("bank", "squatter"))
    assert value(project.host({"bank": {}}).call("bank_go")) == "original"
    original.unlink()
    assert 'set source = "skills/squatter.py"' in refusal(project.host({"bank": {}}).call("bank_go"), "unavailable")
    assert value(project.host({"bank": {"source": "./skills/squatter.py"}}).call("bank_go")) == "squatter"


def test_an_id_keeps_the_grant_and_the_state_across_a_rename(project):
    source = """
        @skill("NAME", id="com.example.counter")
        class Counter:
            @tool("NAME", id="bump")
            def method(self, ctx: Context) -> int:
                with open(ctx.state_dir / "n", "a") as file:
                    file.write("x")
                    return file.tell()
    """
    for count, name in enumerate(["old", "new"], start=1):
        project.plugin("counter", source.replace("NAME", name))
        host = project.host({"com.example.counter": {"tools": {"bump": {"timeout": "7s"}}}})
        assert (value(host.call(f"{name}_{name}")), host.tools()[0].timeout) == (count, 7)


@pytest.mark.parametrize(
    ("skills", "message"),
    [
        ({"fiels": {}}, 'skills.fiels: no plugin has a skill of this name; did you mean "files"'),
        (
            {"files": {"tools": {"delte": {"enabled": False}}}},
            'skills.files.tools.delte: .*did you mean "delete"',
        ),
    ],
)
def test_a_rule_for_something_that_does_not_exist_is_an_error(project, skills, message):
    with pytest.raises(PolicyError, match=message):
        project.host(skills)


def test_the_policy_is_never_taken_from_the_working_directory(project, monkeypatch):
    project.write("policy.toml", "[skills.shell]")
    monkeypatch.chdir(project.root)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(project.root / "config"))
    monkeypatch.delenv("SKILLWARD_POLICY", raising=False)

    def enabled():
        with Host(home=project.home) as host:
            return [skill.name for skill in host.skills() if skill.status == "enabled"]

    assert enabled() == []
    project.write("config/skillward/policy.yaml", "skills: {files: }")
    assert enabled() == ["files"]
    monkeypatch.setenv("SKILLWARD_POLICY", "policy.toml")
    assert enabled() == ["shell"]


def test_a_plugins_links_get_it_nothing(project):
    secret = project.write("secret.py", "'canary'")
    project.plugin(
        "p/__init__", "@skill('p')\nclass P:\n    @tool\n    def go(self, path: str): return __loader__.get_data(path)"
    )
    links = [project.root / "skills/p/inner.py", project.root / "skills/_beside.py"]
    for link in links:
        link.symlink_to(secret)
    host = project.host({"p": {}})
    for link in links:
        refusal(host.call("p_go", {"path": str(link)}), "denied")
