import os
import re
import runpy
import shutil
import subprocess
import sys
import tomllib
from types import SimpleNamespace

from pydantic import ValidationError

from skillward import Context, File, Host, Policy
from support import ROOT, value

PAGES = [*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")]


def test_the_readme_shows_the_quickstart_as_it_is():
    readme = (ROOT / "README.md").read_text()
    for name in ("skills/notes.py", "policy.toml"):
        assert (ROOT / "examples/quickstart" / name).read_text() in readme


def test_the_references_follow_the_code():
    for file, page in runpy.run_path(ROOT / "scripts/references.py")["pages"]():
        assert file.read_text() == page, "run scripts/references.py"


def blocks(page, language):
    return re.findall(rf"(?s)```{language}\n(.*?)```", (ROOT / page).read_text())


def in_a_shell(project, script):
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    options = {"cwd": project.root, "env": project.environment | {"PATH": path}, "stdin": subprocess.DEVNULL}
    done = subprocess.run(["bash", "-ec", script], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_operators_guide_runs(project):
    shutil.copytree(ROOT / "examples/thermostat", project.root / "thermostat")
    assert "mcpServers" in in_a_shell(project, "".join(blocks("docs/operators.md", "sh")))
    assert project.audit()[0]["tool"] == "thermostat_recommend"


def test_the_developers_examples_run(project, monkeypatch):
    monkeypatch.chdir(project.root)
    monkeypatch.setenv("SKILLWARD_HOME", str(project.home))
    project.write(
        "policy.toml", f'plugins = ["{ROOT}/examples/thermostat/src/skillward_thermostat"]\n[skills.thermostat]'
    )
    first, own, files = blocks("docs/applications.md", "python")
    exec(first, scope := {"Context": Context, "database": SimpleNamespace(add=lambda user, text: 1)})
    with Host("policy.toml") as host:
        exec(own, scope | {"host": host})
        host.tool("summary_make")(summary)
        chat = host.conversation("u1")
        names = {"chat": chat, "data": b"text", "id": chat.attach("a.txt", b"").id, "Response": lambda *_, **__: None}
        exec(files, names)
        assert value(chat.call("add_note", {"text": "x"})) == 1
    assert [record["outcome"] for record in project.audit()] == ["ok"] * 4


def summary(document: File) -> str:
    return document.text


def test_every_policy_in_the_docs_has_only_known_keys():
    for page in PAGES:
        for block in blocks(page, "toml"):
            try:
                Policy.model_validate(tomllib.loads(block), context={"file": None, "folder": "/"})
            except ValidationError as error:
                wrong = [e for e in error.errors() if "does not exist" not in e["msg"] and e["loc"][0] != "project"]
                assert not wrong, page


def test_a_shell_completes_commands_and_tools(project):
    policy = project.policy({"files": {"base_path": "ws"}})
    script = f"""eval "$(skillward completion bash)"
        COMP_WORDS=(skillward --policy {policy} call files_r); COMP_CWORD=4; _skillward_completion skillward
        COMP_WORDS=(skillward doc); COMP_CWORD=1; _skillward_completion skillward; echo ${{COMPREPLY[*]}}"""
    assert in_a_shell(project, script) == "files_read doctor\n"


def test_the_authors_example_runs(project):
    project.write("skills/example.py", re.search(r"(?s)```python\n(.*?)```", (ROOT / "docs/authors.md").read_text())[1])
    assert value(project.host({"thermostat": {}}).call("thermostat_recommend", {"temperature": 31})) == 24


def test_links_lead_somewhere():
    for page in PAGES:
        for target, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            file = page.parent / target if target else page
            assert file.exists(), f"{page.name}: {target}"
            if heading:
                titles = re.findall(r"(?m)^#+ (.*)", file.read_text().lower())
                assert heading in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles], (
                    f"{page.name}: {heading}"
                )
