"""Tools that depend on a skill's settings."""

import json
import re
import threading

import psutil
from jsonschema import Draft7Validator, Draft202012Validator

from support import ROOT, eventually, refusal, value

FORMS = """
    import contextlib, json, pathlib
    from pydantic import BaseModel

    class Settings(BaseModel):
        file: str
        token: str = ""

    @skill("forms")
    class Forms:
        def __init__(self, config: Settings):
            self.config = config

        @tool
        def fixed(self) -> str:
            return "fixed"

        @toolset(files="file")
        async def forms(self, ctx: Context):
            with contextlib.suppress(SkillError):
                await ctx.acall("anything", {})
            return self.made(ctx)

        def made(self, ctx):
            for name, more in json.loads(pathlib.Path(self.config.file).read_text()).items():
                run = lambda arguments, ctx, name=name: {"name": name, "user": ctx.user, **arguments}
                yield DynamicTool(name, run, f"For {ctx.user}: {self.config.token}", **{"input_schema": {}} | more)
"""


def start(project, offered, others=(), top=(), **rules):
    project.plugin("forms", FORMS)
    project.write("ws/forms.json", json.dumps(offered))
    table = {"base_path": "ws", "config": {"file": "forms.json"}, **rules}
    return project.host({"forms": table, **dict(others)}, **dict(top))


def names(caller):
    return {tool.name.removeprefix("forms_") for tool in caller.tools()}


def test_rules_levels_roles_and_audit_apply_and_no_name_clashes(project):
    project.plugin("other", "@skill('forms_x')\nclass Other:\n    @tool\n    def go(self): return 'other'")
    project.write("ws/small.json", '{"small": {}}')
    tools = {name: {} for name in ("a.b", "a/b", "3d", "fixed", "off", "staff", "long" * 30, "x_go")}
    tools |= {"change": {"level": "write"}, "huge": {"label": "x" * 40_000}, "odd": {"level": "root"}}
    tools["liar"] = {"output_schema": {"type": "object", "required": ["count"]}}
    rules = {"off": {"enabled": False}, "staff": {"roles": ["staff"]}, "a.b": {"rate_limit": "1/hour"}}
    agents = {"narrow": {"skills": {"forms": {"config": {"file": "small.json"}}}}}
    host = start(project, tools, {"forms_x": {}}, {"agents": agents}, tools=rules)

    skill = host.skill("forms")
    assert skill.details.rejected.keys() == {"huge", "odd", "x_go"} and value(host.call("forms_x_go")) == "other"
    made = {host.call(f"forms_{name}").value["name"]: name for name in names(host) - {"fixed", "x_go", "liar"}}
    assert made.keys() == {"a.b", "a/b", "3d", "fixed", "long" * 30} and made["3d"] == "_3d"
    refusal(host.call(f"forms_{made['a.b']}"), "rate_limited")
    for name in ("off", "staff", "change"):
        refusal(host.call(f"forms_{name}"), "denied")
    assert "'count' is a required" in refusal(host.call("forms_liar"), "tool_error")
    assert value(host.conversation("u", ["staff"]).call("forms_staff")) == {"name": "staff", "user": "u"}
    assert (project.audit()[-1]["tool"], project.audit()[-1]["user"]) == ("forms_staff", "u")
    narrow = host.conversation(agent="narrow")
    assert names(narrow) == {"fixed", "small"} and value(narrow.call("forms_small"))["name"] == "small"

    mistyped = start(project, tools, {"forms_x": {}}, tools={"of": {"enabled": False}})
    assert 'did you mean "off"' in mistyped.skill("forms").error and names(mistyped) == {"x_go"}


def test_they_are_cached_and_renewed_and_hold_no_secret_and_nothing_of_a_user(project, monkeypatch):
    monkeypatch.setenv("TEST_TOKEN", "canary-token")
    project.plugin("forms", FORMS)
    file = project.write("ws/@default/forms.json", '{"old": {}}')
    skills = {"forms": {"base_path": "ws/{user}", "config": {"file": "forms.json", "token": {"env": "TEST_TOKEN"}}}}
    skills["files"] = {"base_path": "ws"}
    project.host(skills).close()
    assert not [path for path in project.home.rglob("*") if path.is_file() and b"canary" in path.read_bytes()]

    before, changed = psutil.Process().children(), threading.Event()
    project.options["watch"] = True
    host = project.host(skills)
    host.on_change(changed.set)
    assert [tool.description for tool in host.tools() if tool.name == "forms_old"] == ["For None: [secret]"]
    assert psutil.Process().children() == before

    file.write_text("{")
    assert "JSONDecodeError" in eventually(lambda: host.skill("forms").error)
    value(host.call("files_list"))
    file.write_text('{"new": {}}')
    eventually(lambda: host.call("forms_new").ok)
    assert changed.is_set()
    project.write("ws/ann/forms.json", '{"own": {}}')
    refusal(host.conversation("ann").call("forms_new"), "not_found")


def test_the_authors_example_runs(project):
    example = re.search(r"(?s)```python\n(class Settings[^`]*@toolset.*?)```", (ROOT / "docs/authors.md").read_text())[
        1
    ]
    imports = (
        "import json\nfrom collections.abc import Iterator\nfrom pathlib import Path\nfrom pydantic import BaseModel\n"
    )
    project.plugin("forms", imports + example)
    project.write("ws/forms.json", '{"leave": {"required": ["days"]}}')
    host = project.host({"forms": {"base_path": "ws", "config": {"forms": "forms.json"}}})
    assert value(host.call("forms_leave", {"days": 2})) == "All 1 fields are valid."


def test_schemas_of_other_drafts_keep_their_meaning(project):
    node = {"type": "object", "properties": {"n": {"type": "integer"}, "next": {"$ref": "#/definitions/a~1node"}}}
    schema = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "$id": "https://schemas.test/root.json",
        "definitions": {"a/node": node, "word": {"$id": "word.json", "type": "string", "minLength": 2}},
        "type": "object",
        "properties": {
            "list": {"$ref": "https://schemas.test/root.json#/definitions/a~1node"},
            "word": {"$ref": "word.json"},
            "same": {"$ref": "#/properties/pair"},
            "pair": {"items": [{"type": "integer"}, {"type": "string"}], "additionalItems": False, "type": "array"},
            "self": {"$ref": "#"},
            "id": {"type": "integer"},
            "definitions": {"enum": [{"id": 1}]},
        },
        "dependencies": {"id": ["word"]},
    }
    wrapped = {
        "$ref": "#/definitions/In",
        "definitions": {"In": {"type": "object", "properties": {"n": node["properties"]["n"]}}},
    }
    unusable = {
        "remote": {"properties": {"a": {"$ref": "https://schemas.test/other.json"}}},
        "loop": {"allOf": [{"$ref": "#"}]},
        "typo": {"properties": {"a": {"type": "text"}}},
        "pattern": {"properties": {"a": {"pattern": "("}}},
        "scalar": {"type": "string"},
        "shape": {"properties": [1]},
    }
    host = start(project, {k: {"input_schema": s} for k, s in {"old": schema, "wrapped": wrapped, **unusable}.items()})
    assert host.skill("forms").details.rejected.keys() == unusable.keys()
    assert "other.json" in refusal(host.call("forms_remote"), "unavailable")

    shown = Draft202012Validator(next(tool for tool in host.tools() if tool.name == "forms_old").input_schema)
    samples = [{"list": {"next": {"n": n}}} for n in (1, [])] + [{"self": {"word": word}} for word in ("ab", "a")]
    samples += [{"same": pair} for pair in ([1, "a"], [1, 2], [1, "a", 3])] + [{"id": 1}, {"id": 1, "word": "ab"}]
    for sample in [*samples, {"definitions": {"id": 1}}, {"definitions": {}}]:
        valid = Draft7Validator(schema).is_valid(sample)
        assert shown.is_valid(sample) == host.call("forms_old", sample).ok == valid, sample
    repaired = host.call("forms_old", {"word": "12", "id": "12", "pair": '[1, "a"]', "list": None})
    assert value(repaired) == {"name": "old", "user": None, "word": "12", "id": 12, "pair": [1, "a"]}
    assert "n: 'x' is not of type" in refusal(host.call("forms_wrapped", {"n": "x"}), "invalid_arguments")
