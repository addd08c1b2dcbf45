import re
import runpy

from support import ROOT, value


def test_the_readme_shows_the_quickstart_as_it_is():
    readme = (ROOT / "README.md").read_text()
    for name in ("skills/notes.py", "policy.toml"):
        assert (ROOT / "examples/quickstart" / name).read_text() in readme


def test_the_tables_of_keys_follow_the_model():
    script = runpy.run_path(ROOT / "scripts/policy_keys.py")
    assert script["PAGE"].read_text() == script["page"](), "run scripts/policy_keys.py"


def test_the_authors_example_runs(project):
    project.write("skills/example.py", re.search(r"(?s)```python\n(.*?)```", (ROOT / "docs/authors.md").read_text())[1])
    assert value(project.host({"thermostat": {}}).call("thermostat_recommend", {"temperature": 31})) == 24


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
