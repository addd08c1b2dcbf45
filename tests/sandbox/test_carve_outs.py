"""Paths that a grant does not reach, although they lie inside it."""

import glob
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import ANYTHING, NAMESPACES, Project, eventually, refusal, run, value

WRITER = {"level": "write", "base_path": "ws"}
ATTEMPTS = {
    "write": "open(path, 'a')",
    "truncate": "os.truncate(path, 0)",
    "chmod": "os.chmod(path, 0o666)",
    "chmod through a link": "os.symlink(os.path.abspath(path), 'alias'); os.chmod('alias', 0o666)",
    "unlink": "os.unlink(path)",
    "link": "os.link(path, 'linked')",
    "rename": "os.rename(path, 'moved')",
    "replace": "open('mine', 'w').close(); os.replace('mine', path)",
    "rename the parent": "os.rename(os.path.dirname(path), 'moved')",
    "rename the grandparent": "os.rename(os.path.dirname(os.path.dirname(path)), 'moved')",
}


def attempt(host, code, path):
    return value(
        run(
            host,
            f"import os\npath = {path!r}\ntry:\n    {code}; result = True\nexcept OSError: result = False",
        )
    )


@pytest.fixture(params=NAMESPACES)
def spaced(tmp_path):
    with Project(tmp_path) as project:
        yield project


@pytest.fixture
def bare(tmp_path):
    with Project(tmp_path, {"namespaces": False}) as project:
        yield project


@pytest.mark.parametrize("name", ATTEMPTS)
def test_every_kind_holds_against(spaced, name):
    """The skill's base path holds the policy, the plugins, the state folder, a secret and a checkout."""
    spaced.file, spaced.home = spaced.write("ws/a/etc/policy.json"), spaced.ws / "b/var/home"
    spaced.write("ws/c/code/skills/any.py", ANYTHING.replace("NAME", "any"))
    for path in ("ws/d/app/.env", "ws/e/repo/.git/config", "ws/f/plain/file"):
        spaced.write(path, "canary")
    rules = {"level": "write", "base_path": str(spaced.ws), "paths": {"deny": ["**/.env"]}}
    host = spaced.host({"any": rules}, plugins=[str(spaced.ws / "c/code/skills")])

    hidden = ["b/var/home/audit.jsonl", "d/app/.env"]
    read_only = ["a/etc/policy.json", "c/code/skills/any.py", "e/repo/.git/config"]
    for path in hidden + read_only:
        assert not attempt(host, ATTEMPTS[name], path), path
        assert attempt(host, "open(path).read()", path) == (path in read_only), path
        attempt(host, "os.unlink(path)", "alias")
    assert attempt(host, ATTEMPTS[name], "f/plain/file")


def test_files_move_freely_around_a_carve_out(spaced):
    spaced.write("ws/a/b/.env")
    spaced.write("ws/note")
    assert attempt(spaced.anything(**WRITER, paths={"deny": [".env"]}), "os.rename(path, 'a/b/note')", "note")


def test_own_state_and_temp_work_inside_the_hidden_state_folder(spaced):
    spaced.home = spaced.ws / "home"
    code = (
        "import tempfile; (ctx.state_dir / 'f').write_text('x'); tempfile.mkstemp(); (ctx.state_dir / 'f').chmod(0o600)"
    )
    host = spaced.anything(**WRITER)
    value(run(host, code))
    assert "state" in refusal(run(host, "import os; os.listdir('home')"), "denied")


def test_a_pattern_holds_in_every_granted_folder(spaced):
    for path in ("ws/.env", "docs/deep/.env", "docs/open"):
        spaced.write(path, "canary")
    host = spaced.anything(**WRITER, paths={"write": ["docs"], "deny": ["**/.env"]})
    for path in (".env", "../docs/deep/.env"):
        assert "skills.any.paths.deny" in refusal(run(host, f"open({path!r})"), "denied")
        assert not attempt(host, ATTEMPTS["rename"], path)
    assert attempt(host, "open(path)", "../docs/open")


def test_a_denied_link_hides_its_target(spaced):
    spaced.write("ws/settings.txt", "canary")
    (spaced.ws / ".env").symlink_to("settings.txt")
    host = spaced.anything(**WRITER, paths={"deny": [".env"]})
    assert [attempt(host, "open(path)", path) for path in (".env", "settings.txt")] == [False, False]


def test_a_match_that_appears_later_is_hidden_from_the_next_call(spaced):
    spaced.write("ws/.env", "old")
    host = spaced.anything(base_path="ws", paths={"deny": ["**/.env"]})
    value(run(host, "kept = 1"))
    spaced.write("ws/new/deep/other", "open")
    assert value(run(host, "result = kept, open('new/deep/other').read()")) == [1, "open"]

    spaced.write("ws/new/deep/.env", "canary")
    refusal(run(host, "open('new/deep/.env')"), "denied")
    os.replace(spaced.write("saved", "canary"), spaced.ws / ".env")  # as an editor saves
    refusal(run(host, "open('.env')"), "denied")
    os.rename(spaced.write("staged/.env", "canary").parent, spaced.ws / "arrived")
    refusal(run(host, "open('arrived/.env')"), "denied")


def test_a_git_file_guards_the_folder_that_it_names(spaced):
    subprocess.run(["git", "init", "--quiet", "--separate-git-dir", spaced.ws / "store", spaced.ws], check=True)
    host = spaced.anything(**WRITER)
    assert [attempt(host, ATTEMPTS["write"], path) for path in (".git", "store/config", "new")] == [
        False,
        False,
        True,
    ]


@pytest.mark.parametrize("target", ["secrets/prod", "home/state"])
def test_a_planted_git_file_uncovers_nothing(spaced, target):
    spaced.home = spaced.ws / "home"
    spaced.write(f"ws/{target}/key", "canary")
    spaced.write("ws/x/.git", f"gitdir: ../{target}")
    assert not attempt(spaced.anything(**WRITER, paths={"deny": ["secrets"]}), "open(path)", f"{target}/key")


def test_hidden_beats_read_only(spaced):
    host = spaced.anything(level="write", base_path=".", paths={"deny": ["policy.json"]})
    assert not attempt(host, "open(path)", "policy.json")


def test_replacing_the_policy_from_outside_stops_the_skill_at_once(spaced):
    host = spaced.anything(level="write", base_path=".")
    with ThreadPoolExecutor() as pool:
        call = pool.submit(run, host, "open('began', 'w'); import time; time.sleep(10)")
        eventually((spaced.root / "began").exists)
        os.replace(spaced.write("saved", spaced.file.read_text()), spaced.file)
        assert "was replaced" in refusal(call.result(), "crashed")
    assert not attempt(host, ATTEMPTS["write"], "policy.json")
    assert "stop the host before you edit" in host.check()[0].message


def test_a_granted_path_that_is_replaced_is_granted_afresh(walled):
    walled.write("ws/f", "old")
    host = walled.anything(base_path="ws", paths={"read": [str(walled.write("single", "old"))]})
    read = "result = open('f').read(), open('../single').read()"
    assert value(run(host, read)) == ["old", "old"]
    walled.ws.rename(walled.root / "ws.old")
    walled.write("ws/f", "new")
    os.replace(walled.write("saved", "new"), walled.root / "single")
    assert value(run(host, read)) == ["new", "new"]


def test_many_users_share_one_watcher(project):
    host = project.anything(level="write", base_path="ws/{user}")
    for user in "abc":
        value(run(host.conversation(user), ""))
    assert [os.path.realpath(fd) for fd in glob.glob("/proc/self/fd/*")].count(
        f"/proc/{os.getpid()}/fd/anon_inode:inotify"
    ) == 1


def test_a_checkout_can_be_edited_and_committed(every_wall):
    subprocess.run(["git", "init", "--quiet", every_wall.ws], check=True)
    rules = {"level": "execute", "base_path": "ws", "git": "write", "commands": {"allow": ["git"]}}
    host = every_wall.host({"files": rules, "shell": rules})
    value(host.call("files_write", {"path": "a.txt", "content": "one"}))
    line = "git config user.name t && git config user.email t@example.com && git add -A && git commit -qm first"
    assert value(host.call("shell_exec", {"command": line})) == {"exit_code": 0, "stdout": "", "stderr": ""}
    assert subprocess.check_output(["git", "-C", every_wall.ws, "show", "HEAD:a.txt"]) == b"one"


def test_without_namespaces_a_carve_out_stops_the_skill_and_names_the_change(bare):
    assert "remove skills.any.paths.deny" in refusal(
        run(bare.anything(**WRITER, paths={"deny": ["x"]}), ""), "unavailable"
    )

    host = bare.anything(**WRITER)
    value(run(host, ""))
    bare.write("ws/.git/config")
    assert 'skills.any.git = "write"' in refusal(run(host, ""), "unavailable")
    value(run(bare.anything(**WRITER, git="write"), ""))
    value(run(bare.anything(**WRITER, read_only=True), ""))

    message = refusal(run(bare.anything(level="write", base_path=".", git="write"), ""), "unavailable")
    assert f"move {bare.file} out of" in message
    assert "SKILLWARD_HOME" in refusal(run(bare.anything(base_path="."), ""), "unavailable")


def test_the_files_skill_keeps_carve_outs_either_way(walled):
    walled.write("ws/repo/.git/config", "canary")
    host = walled.host({"files": {"level": "write", "base_path": ".", "paths": {"deny": ["**/.env"]}}})
    value(host.call("files_list"))
    walled.write("ws/.env", "canary")
    (walled.ws / "alias").symlink_to(".env")
    (walled.ws / "inside").symlink_to("repo/.git")

    for path in ("ws/.env", "ws/alias", "home/audit.jsonl", "ws/repo/../.env"):
        refusal(host.call("files_read", {"path": path}), "denied")
    for path in (
        "ws/.env",
        "ws/new/.env",
        "policy.json",
        "skills/new.py",
        "home/x",
        "ws/inside/config",
        "ws/.git/x",
    ):
        refusal(host.call("files_write", {"path": path, "content": "x"}), "denied")
        refusal(host.call("files_delete", {"path": path}), "denied")
    assert [entry["name"] for entry in value(host.call("files_list", {"path": "ws"}))["items"]] == [
        "alias",
        "inside",
        "repo",
    ]
    assert value(host.call("files_read", {"path": "ws/repo/.git/config"})) == "canary"
    value(host.call("files_write", {"path": "ws/note", "content": "x"}))


def test_a_policy_behind_a_writable_link_stops_the_skill(walled):
    (walled.ws / "policy.json").symlink_to(walled.file)
    walled.file = walled.ws / "policy.json"
    host = walled.host({"files": {"level": "write", "base_path": str(walled.ws)}}, plugins=[])
    assert "use the real path" in refusal(host.call("files_list"), "unavailable")


def test_one_skill_cannot_redirect_the_grant_of_another(walled):
    walled.write("outside/secret", "canary")
    (walled.ws / "docs").symlink_to(walled.root / "outside")  # as a skill that writes `ws` could
    host = walled.host({"shell": WRITER, "files": {"base_path": "ws/docs"}})
    assert "link" in refusal(host.call("files_read", {"path": "secret"}), "unavailable")
