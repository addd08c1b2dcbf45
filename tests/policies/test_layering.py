import json
import tomllib

import jsonschema
import pytest

from skillward import Host, Policy, PolicyError, load_policy
from skillward_policies.editing import edit
from support import ROOT


def test_extends_adds_to_lists_and_reads_each_files_paths_from_its_own_folder(project):
    project.write("team/docs/keep")
    project.write(
        "team/base.yaml",
        """
        defaults: {timeout: 5s}
        skills:
          shell: {level: execute, roles: [a, b], paths: {read: [docs]}, commands: {allow: [ls], deny: [sudo]}}
          files: {}
        """,
    )
    own = "extends = 'team/base.yaml'\n[skills.shell]\nbase_path = 'ws'\nroles = ['a']\ncommands = { allow = ['cat'], deny = [] }"
    policy = load_policy(project.write("policy.toml", own))
    rules = policy.rules("shell")
    assert (rules.level, rules.timeout, rules.roles, list(policy.skills)) == ("execute", 5, ("a",), ["shell", "files"])
    assert (rules.commands.allow, rules.commands.deny) == (("ls", "cat"), ("sudo",))
    assert rules.granted == (str(project.ws), str(project.root / "team/docs"))
    assert policy.files == [str(project.root / "policy.toml"), str(project.root / "team/base.yaml")]


def test_an_error_in_an_extended_file_names_that_file(project):
    project.write("base.toml", "[skills.a]\nlevl = 'read'")
    with pytest.raises(PolicyError, match=r"base\.toml: skills\.a\.levl"):
        load_policy(project.write("policy.toml", "extends = ['base.toml']"))


def test_a_preset_lies_between_the_defaults_and_the_skill(tmp_path):
    own = {"preset": "coding", "base_path": tmp_path, "memory": "1GB", "commands": {"allow": ["cargo"]}}
    rules = Policy(defaults={"timeout": "1s", "max_output": "1KB"}, skills={"a": own}).rules("a")
    assert (rules.timeout, rules.max_output, rules.memory) == (600, 1000, 10**9)
    assert {"cargo", "git"} <= set(rules.commands.allow) and "git push" in rules.commands.deny


def test_the_schema_accepts_the_examples_and_refuses_a_mistake():
    validator = jsonschema.Draft202012Validator(Policy.model_json_schema())
    for file in ROOT.glob("examples/**/policy.toml"):
        validator.validate(tomllib.loads(file.read_text()))
    validator.validate(
        {
            "$schema": "x",
            "extends": "a.toml",
            "agents": {"a": {"skills": ["b"]}},
            "skills": {"b": {"env": {"K": {"env": "K"}}}},
        }
    )
    assert not validator.is_valid({"skills": {"a": {"levl": "read"}}})
    assert not validator.is_valid({"defaults": {"timeout": 5}})


CHANGES = {"enabled": False, "hosts.allow": ["b.test"], "paths.read": ["docs"], "paths.deny": ["x"]}


@pytest.mark.parametrize(
    ("suffix", "text"),
    [
        (".toml", "# top\n[skills.a]  # mine\npaths = { deny = ['.env'] }   # inline\n\n# next\n[skills.b]\n"),
        (".toml", "[skills.a]\npaths.deny = [\n  '.env',  # why\n]\nlevel = 'read'\n[skills.b]\n[skills.a.config]\n"),
        (".toml", "[skills.a.paths]  # own table\ndeny = ['.env']\n\n[defaults]\n[skills.b]\n"),
        (".toml", "skills = { a = { paths = { deny = ['.env'] } }, b = {} }  # one line"),
        (".toml", "skills.a.paths.deny = ['.env']  # dotted\nskills.b = {}\n"),
        (".yaml", "# top\nskills:\n    a:  # mine\n        paths:\n            deny: ['.env']  # why\n    b:\n"),
        (".json", json.dumps({"skills": {"a": {"paths": {"deny": [".env"]}}, "b": {}}}, indent=4)),
    ],
)
def test_an_edit_changes_what_it_should_and_keeps_the_comments(tmp_path, suffix, text):
    (tmp_path / "docs").mkdir()
    edited = edit(edit(edit(text, suffix, "a", CHANGES), suffix, "new", {}), suffix, "b", {"level": "write"})
    policy = load_policy(tmp_path / f"policy{suffix}", edited)
    a = policy.skills["a"]
    assert (a.enabled, a.hosts.allow, a.paths.read, a.paths.deny) == (
        False,
        ("b.test",),
        (f"{tmp_path}/docs",),
        (".env", "x"),
    )
    assert (sorted(policy.skills), policy.skills["b"].level, policy.skills["b"].enabled) == (
        ["a", "b", "new"],
        "write",
        True,
    )
    assert all(line[line.index("#") :] in edited for line in text.splitlines() if "#" in line)


def test_an_edit_does_not_reach_another_skill_through_an_alias():
    with pytest.raises(ValueError, match="alias"):
        edit("skills:\n  one: &common {level: read}\n  two: *common\n", ".yaml", "one", {"level": "write"})


def test_a_deny_pattern_keeps_its_meaning_when_its_file_is_extended(project):
    project.write("base/ws/key.txt", "canary")
    project.write("base/p.toml", "[skills.files]\nbase_path = 'ws'\npaths.deny = ['ws/key.txt']")
    with Host(project.write("prod/p.toml", "extends = '../base/p.toml'"), home=project.home) as host:
        assert host.call("files_read", {"path": "key.txt"}).error.rule == "paths.deny"
