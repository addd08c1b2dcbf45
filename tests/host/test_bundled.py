"""Built-in skills that arrive later than an operator's own, or without their libraries."""

import psutil
import pytest
from msgspec.structs import replace

from skillward import PolicyError, sources
from support import refusal, value

SKILL = "from skillward import *\n@skill({!r})\nclass Skill:\n    @tool\n    def who(self) -> str: return {!r}\n"


@pytest.fixture
def release(project, monkeypatch):
    """Adds a built-in, as a new release would."""
    found = list(sources._builtin())
    monkeypatch.setattr(sources, "_builtin", lambda: found)

    def release(name, imports=""):
        file = project.write(f"new/new_{name}.py", imports + SKILL.format(name, "built-in"))
        found.append(replace(sources.READER, target=file.stem, title=name, among=str(file.parent), code=(str(file),)))

    return release


def test_a_missing_extra_troubles_only_those_who_name_the_skill(project, release):
    project.host({"files": {"base_path": "ws"}}).close()  # the shared descriptions go stale if site-packages changes
    release("heavy", "import absent_library\n")
    before = psutil.Process().children()
    host = project.host({"files": {"base_path": "ws"}})
    assert host.tools() and [skill.error for skill in host.skills() if skill.error] == []
    assert psutil.Process().children() == before  # it has not been imported
    heavy = host.skill("heavy")
    assert heavy.status == "disabled" and "pip install 'skillward[heavy]'" in heavy.notes[0]
    assert host.check() == [] == project.host({"heavy": {"enabled": False}}).check()
    with pytest.raises(PolicyError, match='did you mean "heavy"'):
        project.host({"haevy": {}})
    assert "skillward[heavy]" in refusal(project.host({"heavy": {}}).call("heavy_who"), "unavailable")
    with pytest.raises(PolicyError, match='did you mean "files"'):
        project.host({"heavy": {}, "fiels": {}})


def test_a_new_built_in_displaces_nobody_and_no_stranger_displaces_it(project, release, monkeypatch):
    monkeypatch.syspath_prepend(project.write("site/keep").parent)

    def install(name):
        project.write(f"site/their_{name}/__init__.py", SKILL.format(name, "package"))
        project.write(f"site/their_{name}-1.dist-info/METADATA", f"Name: their-{name}\nVersion: 1\n")
        project.write(f"site/their_{name}-1.dist-info/entry_points.txt", f"[skillward]\nx = their_{name}\n")

    install("used")
    value(project.host({"used": {}}).call("used_who"))
    project.write("skills/own.py", SKILL.format("own", "file"))
    project.write("skills/ill.py", "1 / 0")
    for name in ("fresh", "chosen", "bare"):
        install(name)
    tables = {name: {} for name in ("used", "own", "ill", "fresh", "bare")} | {"chosen": {"source": "their-chosen"}}
    for name in tables:
        release(name, "import absent_library\n" * (name == "bare"))

    host = project.host(tables)
    answers = {name: host.call(f"{name}_who").value for name in tables}
    assert answers == {
        "used": "package",
        "own": "file",
        "chosen": "package",
        "fresh": "built-in",
        "ill": None,
        "bare": None,
    }
    errors = {skill.source.name: skill.error for skill in host.skills() if skill.error}
    assert errors.keys() == {"skills/ill.py", "their-fresh", "their-bare", "skillward"}
    assert 'set source = "their-fresh"' in errors["their-fresh"]
    project.write("skills/fresh.py", SKILL.format("fresh", "file"))
    assert value(project.host(tables).call("fresh_who")) == "built-in"
