"""SKILL.md packages: installing, using and managing them."""

import io
import json
import os
import random
import subprocess
import tarfile
import time
import zipfile

import pytest

import servers
from skillward import InstallError
from skillward.installing.fetching import locate_in_git
from support import refusal, value


def manual(name, description="Does things.", more=""):
    return f"---\nname: {name}\ndescription: {description}\n{more}---\nSteps for {name}.\n"


def zipped(members):
    with zipfile.ZipFile(data := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            if isinstance(content, tuple):  # a link
                name, (content,) = zipfile.ZipInfo(name), content
                name.external_attr = 0o120777 << 16
            archive.writestr(name, content)
    return data.getvalue()


def names(outcome):
    return [candidate.record.name for candidate in outcome.installed]


def stored(project):
    return len(list((project.home / "store").iterdir())), len(list((project.home / "installed").iterdir()))


def script(host, skill, path, **more):
    return value(host.call("run_skill_script", {"skill": skill, "script": path, **more}))


def test_loading_on_demand(walled):
    walled.write("skills/pdf/skill.md", manual("pdf", "Use when: PDFs"))
    walled.write("skills/pdf/references/spec.md", "The spec.")
    walled.write("skills/other/SKILL.md", manual("other"))
    (walled.root / "skills/pdf/leak").symlink_to(walled.write("secret", "canary"))
    host = walled.host({"pdf": {}})

    assert [tool.name for tool in host.tools()] == ["use_skill", "list_skill_files", "read_skill_file"]
    assert host.catalog().endswith("\n- pdf: Use when: PDFs") and host.catalog() in host.instructions()
    assert "Steps for pdf." in host.catalog(inline=True)
    assert value(host.call("use_skill", {"skill": "pdf"})).startswith("Steps for pdf.")
    assert value(host.call("list_skill_files", {"skill": "pdf"}))["items"] == ["leak", "references/spec.md", "skill.md"]
    assert value(host.call("read_skill_file", {"skill": "pdf", "path": "references/spec.md"})) == "The spec."
    for path in ("leak", "../other/SKILL.md", str(walled.root / "secret")):
        refusal(host.call("read_skill_file", {"skill": "pdf", "path": path}), "denied")
    assert "choose from pdf" in refusal(host.call("use_skill", {"skill": "other"}), "not_found")
    refusal(host.call("use_skill"), "invalid_arguments")
    assert "skills.pdf.level" in refusal(host.call("run_skill_script", {"skill": "pdf", "script": "x"}), "denied")


def test_scripts_run_under_the_packages_own_grant(walled):
    secret = walled.write("secret", "canary")
    files = {
        "SKILL.md": manual("tools", more="allowed-tools: Bash(*) Read\n"),
        "references/spec.md": "spec",
        "scripts\\run.py": "import sys; print(open(sys.argv[1]).read())",
        "scripts/run.sh": 'echo "$1" > made && echo done; id',
        "scripts/run.js": "console.log(require('fs').readFileSync(__dirname + '/../references/spec.md', 'utf8'))",
        "__MACOSX/._SKILL.md": "junk",
    }
    walled.host({}).install(zipped(files))
    host = walled.host({"tools": {"level": "execute", "base_path": "ws"}})
    assert script(host, "tools", "scripts/run.py", args=["references/spec.md"], cwd="skill")["stdout"] == "spec\n"
    assert script(host, "tools", "scripts/run.js")["stdout"] == "spec\n"
    done = script(host, "tools", "scripts/run.sh", args=["$(a); b"])
    assert (done["stdout"], (walled.ws / "made").read_text()) == ("done\n", "$(a); b\n") and "denied" in done["stderr"]
    assert "PermissionError" in script(host, "tools", "scripts/run.py", args=[str(secret)])["stderr"]
    assert script(host, "tools", "scripts/run.sh", cwd="skill")["stdout"] == ""


def test_an_installed_package_works_where_the_state_folder_is_covered(project):
    project.home = project.ws / "home"
    project.host({}).install(zipped({"SKILL.md": manual("a"), "run.py": "import os; os.listdir('home')"}))
    host = project.host({"a": {"level": "execute", "base_path": "ws"}})
    result = host.call("run_skill_script", {"skill": "a", "script": "run.py"})
    assert "PermissionError: " in (value(result)["stderr"] if host.machine().namespaces else "PermissionError: ")


def test_every_kind_of_source(project):
    for name in ("one", "two"):
        project.write(f"repo/skills/{name}/SKILL.md", manual(name))
    project.write("repo/skills/bad/SKILL.md", "no frontmatter")
    commit = "git init -q && git add -A && git -c user.name=t -c user.email=t@t commit -qm t && git tag v1"
    subprocess.run(commit, shell=True, cwd=project.root / "repo", check=True)
    (project.root / "web.zip").write_bytes(zipped({"top/SKILL.md": manual("web")}))
    with tarfile.open(project.root / "t.tar.gz", "w:gz") as archive:
        archive.add(project.write("tarred/SKILL.md", manual("tarred")).parent, "tarred")
    host = project.host({})

    assert names(host.install(project.write("folder/SKILL.md", manual("folder")).parent)) == ["folder"]
    assert names(host.install(project.write("single.md", "---\ndescription: d\n---\n"))) == ["single"]
    assert names(host.install(manual("raw").encode())) == ["raw"]
    assert names(host.install(project.root / "t.tar.gz")) == ["tarred"]
    with servers.web(project.root) as server:
        assert names(host.install(f"http://127.0.0.1:{server.port}/web.zip")) == ["web"]
        with pytest.raises(InstallError, match="404"):
            host.install(f"http://127.0.0.1:{server.port}/absent.zip")
    assert names(host.install(f"git+file://{project.root}/repo@v1#subdirectory=skills/one")) == ["one"]
    several = host.install(f"git+file://{project.root}/repo", replace=True)
    assert names(several) == ["one", "two"] and "frontmatter" in several.refused["skills/bad"]
    assert stored(project) == (7, 7) and host.tools() == []


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("git+https://git.test/a/b.git@v1#subdirectory=c", ("https://git.test/a/b.git", "v1", "c")),
        ("git+ssh://git@git.test/a/b", ("ssh://git@git.test/a/b", "HEAD", "")),
        ("git@git.test:a/b.git@feature/x", ("git@git.test:a/b.git", "feature/x", "")),
        ("https://github.com/a/b/tree/main/skills/pdf", ("https://github.com/a/b", "main", "skills/pdf")),
        ("https://github.com/a/b/blob/main/pdf/SKILL.md", ("https://github.com/a/b", "main", "pdf")),
    ],
)
def test_how_a_repository_is_spelled(text, parts):
    assert locate_in_git(text) == parts


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"../../../../escaped": "x"}, "outside"),
        ({"..\\..\\escaped": "x"}, "outside"),
        ({"ROOT/escaped": "x"}, "outside"),
        ({"link": ("../../record.json",)}, "leads outside"),
        ({"link": ("ROOT",)}, "leads outside"),
        ({"here": (".",), "up": ("here/..",)}, "leads outside"),
        ({"link": ("ROOT",), "link/escaped": "x"}, "exists"),
        ({"blank": bytes(11_000_000)}, "times its size"),
        ({"a/" * 60 + "b": ""}, "deep"),
        ({"a": "", "./a": ""}, "twice"),
    ],
)
def test_a_dangerous_archive_is_refused_and_leaves_nothing(project, members, cause):
    def placed(item):
        return (
            tuple(map(placed, item))
            if type(item) is tuple
            else item.replace("ROOT", str(project.root))
            if type(item) is str
            else item
        )

    with pytest.raises(InstallError, match=cause):
        project.host({}).install(
            zipped({"SKILL.md": manual("a"), **{placed(k): placed(v) for k, v in members.items()}})
        )
    assert stored(project) == (0, 0) and not list(project.root.rglob("escaped"))


def test_too_many_files(project, monkeypatch):
    monkeypatch.setattr("skillward.installing.unpacking.MAX_FILES", 10)
    with pytest.raises(InstallError, match="10 files"):
        project.host({}).install(zipped(dict.fromkeys(map(str, range(11)), "")))


def test_enable_edit_export_and_delete(project):
    host = project.host({})
    host.install(zipped({"SKILL.md": manual("a", more="custom: [x] y\n"), "data/f": "text", "alias": ("data/f",)}))
    host.enable("a")
    host.edit("a", {"description": "Better: now"})
    assert host.catalog().endswith("- a: Better: now")
    with pytest.raises(InstallError, match="bound to its name"):
        host.edit("a", {"name": "b"})
    host.export("a", project.root / "a.zip")
    host.disable("a")
    assert host.catalog() == ""

    with pytest.raises(InstallError, match="installed already"):
        host.install(manual("a", "A stranger.").encode())
    with pytest.raises(InstallError, match="built in"):
        host.remove("files")
    assert host.remove("a") == "a" and stored(project) == (0, 0)

    host.install(project.root / "a.zip")
    assert host.catalog() == ""
    host.enable("a")
    assert host.skill("a").details.fields == {"name": "a", "description": "Better: now", "custom": "[x] y"}
    assert value(host.call("read_skill_file", {"skill": "a", "path": "alias"})) == "text"


def test_the_same_from_the_command_line(project):
    project.policy({"a": {}})  # which names it before it is there
    source = project.write("a/SKILL.md", manual("a", more="requires: {bins: [absent-program], env: [KEY]}\n")).parent
    unconfirmed = project.cli("install", source)
    assert unconfirmed.returncode == 1 and "--yes" in unconfirmed.stderr and stored(project) == (0, 0)
    shown = project.cli("install", source, "--yes").stdout
    assert "absent-program, which is not installed" in shown and "variable KEY" in shown
    assert project.cli("edit", "a", "license=MIT").returncode == 0
    assert json.loads(project.cli("show", "a", "--json").stdout)["frontmatter"]["license"] == "MIT"
    assert [project.cli("export", "a", project.root / "a.zip").returncode for _ in range(2)] == [0, 2]
    project.write("a/SKILL.md", manual("a").replace("Steps", "New steps"))
    assert "replaces the one" in project.cli("upgrade", "a", "--yes").stdout
    assert project.cli("call", "use_skill", "skill=a").stdout.startswith("New steps")
    assert project.cli("remove", "a").returncode == 0 and project.cli("list").returncode == 0


def test_the_earlier_root_wins(project):
    project.host({}).install(manual("a", "Installed.").encode())
    for root in ("first", "skills"):
        project.write(f"{root}/a/SKILL.md", manual("a", root))
    host = project.host({"a": {}}, plugins=["first", "skills"])
    assert host.catalog().endswith("- a: first") and len(host.skill("a").notes) == 2


def test_a_skill_for_one_audience(project):
    for name in ("agent", "mcp", "both"):
        project.write(f"skills/{name}/SKILL.md", manual(name))
    host = project.host({name: {"audience": name} for name in ("agent", "mcp", "both")})
    for audience in ("agent", "mcp"):
        chat = host.conversation(audience=audience)
        assert {name for name in ("agent", "mcp", "both") if chat.call("use_skill", {"skill": name}).ok} == {
            audience,
            "both",
        }


def test_one_package_with_a_manual_and_a_class(project):
    project.write("skills/both/SKILL.md", manual("both"))
    project.plugin("both/__init__", "@skill('both')\nclass Both:\n    @tool\n    def go(self): return 1")
    host = project.host({"both": {"tools": {"read_skill_file": {"enabled": False}}}})
    assert [tool.name for tool in host.tools()] == ["both_go", "use_skill", "list_skill_files"]
    assert value(host.call("both_go")) == 1 and host.call("use_skill", {"skill": "both"}).ok
    assert [skill["name"] for skill in json.loads(project.cli("list", "--json").stdout)].count("both") == 1


def test_changed_files_are_reported_and_not_served(project):
    project.host({}).install(manual("a").encode())
    (project.home / "installed/a/skill/SKILL.md").write_text(manual("a", "Does thongs."))
    assert "have changed since it was installed" in project.host({"a": {}}).skill("a").error


def test_two_installs_at_once(project):
    project.policy({})
    sources = [project.write(f"{name}.md", manual(name)) for name in "aab"]
    running = [
        subprocess.Popen(project.command("install", source, "--yes"), env=project.environment) for source in sources
    ]
    assert [process.wait() for process in running] == [0] * 3 and stored(project) == (2, 2)


def test_a_killed_install_leaves_the_old_version_or_the_new(project):
    """Each kill falls at random within an install that is already under way."""
    project.policy({"a": {}})
    program = """
import os, sys
from skillward import Policy
from skillward.home import Home
from skillward.installing.installer import Installer
for line in sys.stdin:
    if (pid := os.fork()) == 0:
        Installer(Policy(), Home()).install(line.strip(), replace=True)
        os._exit(0)
    print(pid, flush=True)
    sys.stdin.readline()
    os.kill(pid, 9)
    print(os.waitpid(pid, 0)[1], flush=True)
"""
    for version in "01":
        files = {"SKILL.md": manual("a", f"v{version}"), **{f"data/{number}": version for number in range(100)}}
        (project.root / f"{version}.zip").write_bytes(zipped(files))
    host = project.host({})
    host.install(project.root / "1.zip")
    began = time.monotonic()
    host.install(project.root / "0.zip", replace=True)
    span, chance, outcomes = 2 * (time.monotonic() - began), random.Random(1), set()
    options = {
        "stdin": subprocess.PIPE,
        "stdout": subprocess.PIPE,
        "text": True,
        "bufsize": 1,
        "env": project.environment,
    }
    with subprocess.Popen([project.command()[0], "-c", program], **options) as driver:
        for _ in range(100):
            before = host.skill("a").details.about.description[1]
            print(project.root / f"{1 - int(before)}.zip", file=driver.stdin)
            driver.stdout.readline()
            time.sleep(chance.uniform(0, span))
            print(file=driver.stdin)
            outcomes.add(int(driver.stdout.readline()))
            host.reload()
            skill = host.skill("a")
            contents = [file.read_text() for file in (project.home / "installed/a/skill/data").iterdir()]
            assert skill.error is None and contents == [skill.details.about.description[1]] * 100
    assert 9 in outcomes
    project.host({})
    assert stored(project) == (1, 1) and not os.listdir(project.home / "tmp")


@pytest.mark.parametrize("damaged", [False, True])
def test_a_stranger_of_the_same_name_inherits_no_grant(project, damaged):
    ours, theirs = (project.write(f"{folder}/SKILL.md", manual("pdf", folder)).parent for folder in ("ours", "theirs"))
    project.host({}).install(ours)
    host = project.host({"pdf": {"base_path": "ws"}})
    if damaged:
        (project.home / "installed/pdf/skill/extra").touch()
        host.reload()
        assert "have changed" in refusal(host.call("use_skill", {"skill": "pdf"}), "unavailable")
    host.remove("pdf")
    assert not host.policy.skills["pdf"].enabled
    host.install(theirs)
    host.enable("pdf")
    assert "belongs to" in refusal(host.call("use_skill", {"skill": "pdf"}), "unavailable")
    host.remove("pdf")
    host.install(ours)
    host.enable("pdf")
    value(host.call("use_skill", {"skill": "pdf"}))


def test_an_identical_copy_from_elsewhere_does_not_become_the_origin(project):
    host, first, copy = project.host({}), project.write("first.md", manual("a")), project.write("copy.md", manual("a"))
    host.install(first)
    host.install(copy)
    with pytest.raises(InstallError, match="installed already"):
        host.install(project.write("copy.md", manual("a", "Changed.")))


def test_an_upgrade_keeps_edits_and_names_the_changed_files(project):
    host = project.host({})
    host.install(project.write("a/SKILL.md", manual("a")).parent)
    host.edit("a", {"description": "Mine."})
    project.write("a/new.txt")
    assert host.install(project.root / "a").installed[0].changed == ["new.txt"]
    assert host.skill("a").details.about.description == "Mine."


def test_a_project_file_that_links_outside_is_not_read(project):
    os.mkfifo(project.root / "pipe")
    with pytest.raises(InstallError, match="leads outside"):
        project.host({}).install(zipped({"setup.py": "", "pyproject.toml": (str(project.root / "pipe"),)}))
