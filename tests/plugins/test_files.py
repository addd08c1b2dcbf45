import os
import threading

import pytest

from support import refusal, value


@pytest.fixture
def files(walled):
    host = walled.host({"files": {"level": "write", "base_path": "ws", "max_file_size": "1KB", "max_output": "100KB"}})
    return lambda tool, path, **more: host.call(f"files_{tool}", {"path": str(path), **more})


def test_write_read_list_and_delete(walled, files):
    text = "\ufeffnaïve\r\n"
    value(files("write", "notes/a b.txt", content=text))
    assert (walled.ws / "notes/a b.txt").read_bytes() == text.encode()
    assert value(files("read", "notes/a b.txt")) == value(files("read", walled.ws / "notes/a b.txt")) == text
    assert value(files("list", "notes/"))["items"] == [{"name": "a b.txt", "type": "file", "size": 11}]
    assert "not empty" in refusal(files("delete", "notes"), "tool_error")
    value(files("delete", "notes/a b.txt"))
    value(files("delete", "notes"))
    assert list(walled.ws.iterdir()) == []


def test_paths_that_leave_the_base_path_are_denied(walled, files):
    outside = walled.write("ws2/a", "canary")
    (walled.ws / "link").symlink_to(outside)
    (walled.ws / "folder").symlink_to(outside.parent)
    for path in ("../ws2/a", outside, "link", "folder/a", "folder/../ws2/a", "../ws2/missing"):
        assert "skills.files.paths" in refusal(files("read", path), "denied")
        refusal(files("write", path, content="x"), "denied")
    refusal(files("delete", "folder/a"), "denied")
    refusal(files("list", ".."), "denied")
    value(files("delete", "link"))
    assert outside.read_text() == "canary"


def test_a_link_that_stays_inside_works(walled, files):
    walled.write("ws/real", "old")
    (walled.ws / "link").symlink_to("real")
    value(files("write", "link", content="new"))
    assert value(files("read", "link")) == (walled.ws / "real").read_text() == "new"


def test_a_base_path_that_is_a_link_works_through_either_spelling(walled):
    walled.write("ws/a", "text")
    walled.write("ws/secret", "canary")
    (walled.root / "alias").symlink_to("ws")
    host = walled.host({"files": {"base_path": "alias", "paths": {"deny": ["alias/secret"]}}})
    for folder in (".", walled.root / "alias", walled.ws):
        assert value(host.call("files_read", {"path": f"{folder}/a"})) == "text"
        refusal(host.call("files_read", {"path": f"{folder}/secret"}), "denied")


def test_a_refused_write_leaves_the_old_file_whole(walled, files):
    walled.write("ws/a", "old")
    assert "skills.files.max_file_size" in refusal(files("write", "a", content="x" * 1001), "limit_exceeded")
    assert [(path.name, path.read_text()) for path in walled.ws.iterdir()] == [("a", "old")]


def test_a_reader_never_sees_half_a_write(walled, files):
    walled.write("ws/a", "a" * 1000)
    writer = threading.Thread(target=lambda: [files("write", "a", content=letter * 1000) for letter in "ab" * 50])
    writer.start()
    seen = set()
    while writer.is_alive():
        seen.add((walled.ws / "a").read_text())
    assert seen <= {"a" * 1000, "b" * 1000} and seen


def test_a_write_keeps_the_mode_and_respects_read_only(walled, files):
    walled.write("ws/script").chmod(0o775)
    walled.write("ws/locked").chmod(0o444)
    value(files("write", "script", content="x"))
    assert (walled.ws / "script").stat().st_mode & 0o777 == 0o775
    refusal(files("write", "locked", content="x"), "denied")


def test_odd_files_get_clear_answers(walled, files):
    os.mkfifo(walled.ws / "pipe")
    (walled.ws / "binary").write_bytes(b"\xff\x00")
    (walled.ws / "large").write_bytes(bytes(100_001))
    (walled.ws / os.fsdecode(b"caf\xe9")).touch()
    assert value(files("read", "binary")) == b"\xff\x00"
    assert "not a regular file" in refusal(files("read", "pipe"), "tool_error")
    assert "is a folder" in refusal(files("read", "."), "tool_error")
    assert "missing does not exist" in refusal(files("read", "missing"), "tool_error")
    assert "max_output" in refusal(files("read", "large"), "limit_exceeded")
    refusal(files("read", "a\0b"), "invalid_arguments")
    assert "caf\ufffd" in files("list", ".").text


def test_a_long_listing_comes_in_pages(walled, files):
    for number in range(620):
        (walled.ws / f"{number:03}").touch()
    first = value(files("list", "."))
    second = value(files("list", ".", cursor=first["next_cursor"]))
    assert [int(entry["name"]) for entry in first["items"] + second["items"]] == list(range(620))
    assert second["next_cursor"] is None


def test_with_no_base_path_nothing_is_reachable(project):
    assert "skills.files.base_path" in refusal(project.host({"files": {}}).call("files_list"), "denied")


def test_what_a_guarded_link_or_git_file_leads_to_is_guarded_too(walled):
    walled.write("ws/real.cfg", "canary")
    (walled.ws / ".env").symlink_to("real.cfg")
    walled.write("ws/store/config", "canary")
    walled.write("ws/repo/.git", "gitdir: ../store\n")
    host = walled.host({"files": {"level": "write", "base_path": "ws", "paths": {"deny": ["**/.env"]}}})
    refusal(host.call("files_read", {"path": "real.cfg"}), "denied")
    refusal(host.call("files_write", {"path": "store/config", "content": ""}), "denied")
    assert value(host.call("files_read", {"path": "store/config"})) == "canary"


@pytest.mark.parametrize("pattern", ["current/key", "current/*.pem"])
def test_a_pattern_may_not_depend_on_a_link_that_a_skill_could_remove(project, pattern):
    project.write("ws/v1/key")
    (project.ws / "current").symlink_to("v1")
    host = project.host({"files": {"level": "write", "base_path": "ws", "paths": {"deny": [pattern]}}})
    assert "use the real path" in refusal(host.call("files_delete", {"path": "current"}), "unavailable")
