import pytest

from skillward import Policy, PolicyError, load_policy

TOML = """version = 1
[defaults]
timeout = "5s"
[skills.files]
level = "write"
base_path = "ws"
max_file_size = "10MB"
paths = { deny = ["**/.env"] }
"""
JSON = """{"version": 1, "defaults": {"timeout": "5s"}, "skills": {"files":
{"level": "write", "base_path": "ws", "max_file_size": "10MB", "paths": {"deny": ["**/.env"]}}}}"""
YAML = """version: 1
defaults: {timeout: 5s}
skills:
  files:
    level: write
    base_path: ws
    max_file_size: 10MB
    paths:
      deny: ["**/.env"]
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    (tmp_path / "ws").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path))

    def load(text, suffix="toml"):
        file = tmp_path / f"policy.{suffix}"
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_policy(file)

    return load


@pytest.mark.parametrize(("text", "suffix"), [(TOML, "toml"), (JSON, "json"), (YAML, "yaml"), (YAML, "YML")])
@pytest.mark.parametrize(
    "edit",
    [
        lambda text: text,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("10MB", "10 mb").replace("5s", "5 seconds"),
        lambda text: text.replace("ws", "~/ws/").replace(".env", ".env/"),
    ],
)
def test_every_format_and_spelling_means_the_same(load, tmp_path, text, suffix, edit):
    rules = load(edit(text), suffix).rules("files")
    assert (rules.level, rules.timeout, rules.max_file_size) == ("write", 5, 10_000_000)
    assert (rules.base_path, rules.paths.deny) == (str(tmp_path / "ws"), ("**/.env",))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[skills.a]\ntimout = '1s'", 'skills.a.timout: unknown key; did you mean "timeout"?'),
        ("[skill.a]", 'skill: unknown key; did you mean "skills"?'),
        ("[skills.a.paths]\ndenny = []", 'skills.a.paths.denny: unknown key; did you mean "deny"?'),
        (
            "[skills.a.tools.b]\nenable = false",
            'skills.a.tools.b.enable: unknown key; did you mean "enabled"?',
        ),
        ("[skills.a]\nlevel = 'wirte'", "skills.a.level: 'wirte' is not valid; did you mean \"write\"?"),
        ("[skills.a]\nisolation = 'x'", "choose from call, conversation, shared"),
        ("[defaults]\nlevel = 'write'", "defaults.level: this key belongs in a skill's own table"),
        ("[defaults]\ntimeout = 30", "defaults.timeout: expected a duration with its unit"),
        ("[defaults]\nmemory = '512'", "defaults.memory: expected a size with its unit"),
        ("[defaults]\nmemory = '0MB'", "must be more than zero"),
        ("[skills.a]\nrate_limit = '60'", 'expected a rate such as "60/minute"'),
        ("[skills.a]\nbase_path = 'wss'", "wss does not exist"),
        ("[skills.a]\nbase_path = ''", "skills.a.base_path: is empty"),
        ("[skills.a]\nbase_path = 'policy.toml'", "base_path must be a folder"),
        ("plugins = ['nowhere']", "plugins[0]: "),
        ("[skills.a]\npaths.deny = '.env'", "skills.a.paths.deny: expected a list"),
        ("[skills.a]\npaths.deny = ['!keep']", "can never match"),
        ("[skills.a]\npaths.deny = ['[z-a]']", "can never match"),
        ("[skills.a]\ncommands.deny = ['a | b']", "skills.a.commands.deny[0]: "),
        ("[defaults]\nisolation = 'shared'\n[skills.a]\nbase_path = '{user}'", "cannot go with"),
        ("[skills.a]\npaths.deny = ['*.{pem,key}']", "can never match"),
        (
            "[skills.a]\nhosts.allow = ['ok.test', 'https://x.test/']",
            "skills.a.hosts.allow[1]: 'https://x.test/' can never",
        ),
        ("[skills.a]\nhosts.allow = ['x.test:0']", "a port is from 1"),
        ("[skills.a]\nhosts.deny = ['api.*.test']", "can never match"),
        ("[skills.a]\nbase_path = '{tenant}-{user}'", "two placeholders"),
        ("[skills.a]\nenv.PATH = '/x'", "skills.a.env.PATH: PATH is set by Skillward; use commands.folders"),
        ("[skills.a]\nenv.N = 1", "skills.a.env.N: expected text"),
        ("[skills.a]\nsecrets.k = { env = 'K', host = 'x.test' }", "either header or query"),
        ("[skills.a]\nsecrets.k = { env = 'K', host = '*.test', header = 'K' }", "no wildcard"),
        ("[skills.a]\nsecrets.k = { env = 'K', host = 'x.test', heder = 'K' }", 'did you mean "header"'),
        ("[skills.a]\nisolation = 'shared'\nconfig.k = { callback = 'k' }", "a secret from a callback"),
        ("[skills.a]\npreset = 'coding'", "needs a base_path"),
        ("[skills.a]\npreset = 'readonly'", 'did you mean "read-only"'),
        ("[agents.b]\nskills = ['a']", "add [skills.a]"),
        ("[skills.a]\n[agents.b.skills.a]\nlevl = 'read'", 'agents.b.skills.a.levl: unknown key; did you mean "level"'),
        ("[[tests]]\nskill = 'a'\nexpect = 'deny'", "tests[0]: give either call"),
        ("[[tests]]\ncal = 'a'\nexpect = 'deny'", 'tests[0].cal: unknown key; did you mean "call"'),
        ("extends = 'policy.toml'", "leads back to this file"),
        ("[skills.a]\nhosts.allow = ['10.0.0.5/8']", "is not a network"),
        ("[skills.a]\nhosts.deny = ['::ffff:1.2.3.0/120']", "can never match"),
        ("[skills.a]\nhosts.deny = ['unix:/x/*.sock']", "can never match"),
        ("[skills.a]\npaths.deny = ['**/.env ']", "can never match"),
        (
            "[skills.a]\nsecrets.k = { env = 'K', host = 'localhost', header = 'K' }\n[skills.b]\nhosts.listen = true",
            "its one port",
        ),
        ("version = '1'", "without quotes"),
        ("version = 2", "version: 2 is not valid"),
        ("version = 1\nversion = 1", "line 2"),
        ("[skills", "line 1"),
        (TOML.encode("utf-16"), "save it as UTF-8"),
        ("#" * 1_000_001, "at most 1MB"),
    ],
    ids=lambda text: str(text)[:40],
)
def test_an_error_names_the_file_the_key_and_the_fix(load, tmp_path, text, message):
    with pytest.raises(PolicyError) as caught:
        load(text)
    assert str(caught.value).startswith(f"{tmp_path}/policy.toml: ")
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("text", "suffix", "message"),
    [
        ('{"skills": {"a": {}, "a": {}}}', "json", "skills.a: this key appears twice"),
        (
            "skills:\n  a:\n    level: read\n    level: admin",
            "yaml",
            'line 4: found duplicate key "level"',
        ),
        ("skills: !!python/name:os.getcwd", "yaml", "could not determine a constructor"),
        ("[" * 100_000, "json", "nested too deeply"),
        ("skills:\n  a:\n    roles:\n    # - admin", "yaml", "roles has no value"),
        ("[]", "json", "expected a table"),
        ("", "ini", "ends in one of"),
    ],
    ids=lambda text: text[:20],
)
def test_errors_in_the_other_formats(load, text, suffix, message):
    with pytest.raises(PolicyError, match=message):
        load(text, suffix)


def test_a_missing_file_is_an_error(tmp_path):
    with pytest.raises(PolicyError, match=r"nope\.toml: No such file"):
        load_policy(tmp_path / "nope.toml")


def test_a_bare_yaml_key_enables_a_skill(load):
    assert load("skills:\n  files:\n", "yaml").rules("files").enabled


def test_a_skill_overrides_the_defaults():
    policy = Policy(defaults={"timeout": "5s", "memory": "1GB"}, skills={"a": {"timeout": "30s"}})
    assert (policy.rules("a").timeout, policy.rules("a").memory) == (30, 10**9)
