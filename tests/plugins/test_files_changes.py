"""Search, glob, edit and move. One host serves each wall, and each test has a folder of its own."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import WALLS, Project, refusal, value

SECRET = "hunter2-hunter2"


@pytest.fixture(scope="module", params=WALLS)
def site(request, tmp_path_factory):
    """The base path holds the policy, the plugins and the state folder."""
    with Project(tmp_path_factory.mktemp("files"), WALLS[request.param]) as project:
        for path in ("app/.env", "conf/key", "real/token", "repo/.git/config", "open/a", "open/key"):
            project.write(f"ws/guarded/{path}", "canary\n")
        (project.ws / "guarded/alias").symlink_to("real")
        (project.ws / "guarded/open/link").symlink_to("../app/.env")
        project.write("ws/guarded/key.txt", SECRET)
        outside = tmp_path_factory.mktemp("outside")
        (outside / "a").write_text("canary\n")
        (project.ws / "guarded/out").symlink_to(outside)
        project.other = tmp_path_factory.mktemp("other")
        deny = [".env", "ws/guarded/conf/key", "ws/guarded/real/token", "ws/guarded/later/key"]
        files = {"level": "write", "base_path": ".", "paths": {"deny": deny, "write": [str(project.other)]}}
        shell = {"level": "execute", "env": {"K": {"file": "ws/guarded/key.txt"}}}
        project.running = project.host({"files": files, "shell": shell})
        yield project


@pytest.fixture
def files(site):
    return lambda tool, **arguments: site.running.call(
        f"files_{tool}", {name: str(it) if isinstance(it, os.PathLike) else it for name, it in arguments.items()}
    )


@pytest.fixture
def here(site, request):
    (folder := site.ws / request.node.originalname).mkdir()
    return folder


def every_page(call, **arguments):
    items, cursor, pages = [], None, 0
    while page := value(call(cursor=cursor, **arguments)):
        items, cursor, pages = items + page["items"], page["next_cursor"], pages + 1
        if not cursor:
            break
    return items, pages


def test_search_and_glob_show_nothing_that_is_hidden(site, files):
    found = [match["path"] for match in value(files("search", pattern="canary|hunter|files_"))["items"]]
    assert found == ["ws/guarded/open/a", "ws/guarded/open/key"]
    names = {path.rpartition("/")[2] for path in value(files("glob", pattern="**"))["items"]}
    assert "policy.json" in names and not names & {".env", "token", "home", "audit.jsonl", "key.txt", "config"}
    for path in ("home", "ws/guarded/app/.env", "ws/guarded/open/link", "ws/guarded/out", ".."):
        refusal(files("search", pattern="c", path=path), "denied")
        refusal(files("glob", pattern="*", path=path), "denied")
    assert files("search", pattern="canary", path="ws/guarded/alias").no_data
    assert files("glob", pattern="ws/guarded/out/*").no_data
    assert files("search", pattern="canary", path="ws/guarded/repo/.git").text == "ws/guarded/repo/.git/config:1:canary"


def test_edit_and_move_keep_the_carve_outs(site, files):
    guarded = site.ws / "guarded"
    before = sorted(guarded.rglob("*"))
    for path in ("app/.env", "open/link", "repo/.git/config", "alias/token", "out/a", "../../policy.json"):
        refusal(files("edit", path=guarded / path, old_text="a", new_text="b", replace_all=True), "denied")
    sources = ["app", "app/.env", "conf", "repo", "repo/.git", "real", "out/a", "key.txt", "."]
    for source in [*sources, "../../home", "../../skills", "../../policy.json"]:
        refusal(files("move", source=guarded / source, destination="moved"), "denied")
    for destination in ("new/.env", "new/.git", "repo/.git/hooks", "out/b", "../../skills/evil.py", "../../home/x"):
        refusal(files("move", source=guarded / "open/a", destination=guarded / destination), "denied")
    assert "paths.deny" in refusal(files("move", source=guarded / "open", destination=guarded / "later"), "denied")
    assert sorted(guarded.rglob("*")) == before
    value(files("move", source=guarded / "open", destination=guarded / "fine"))
    refusal(files("read", path=guarded / "fine/link"), "denied")
    value(files("move", source=guarded / "fine", destination=guarded / "open"))


def test_a_move_loses_nothing(site, files, here):
    (here / "a").write_text("A")
    (here / "a").chmod(0o751)
    (here / "b").write_text("B")
    (here / "empty").mkdir()
    (here / "dangling").symlink_to("nowhere")
    for taken in ("b", "empty", "dangling", "a"):
        assert "already exists" in refusal(files("move", source=here / "a", destination=here / taken), "tool_error")
    assert "itself" in refusal(files("move", source=here, destination=here / "x/y"), "tool_error")
    assert "does not exist" in refusal(files("move", source=here / "no", destination=here / "x/y"), "tool_error")
    refusal(files("move", source=here / "a", destination=f"{here}/x/"), "invalid_arguments")
    assert sorted(os.listdir(here)) == ["a", "b", "dangling", "empty"] and (here / "b").read_text() == "B"
    was, there = (here / "a").stat(), site.other / "deep/a"
    value(files("move", source=here / "a", destination=there))
    assert (there.read_text(), there.stat().st_mode, there.stat().st_mtime_ns) == ("A", was.st_mode, was.st_mtime_ns)
    assert not (here / "a").exists()


def test_an_edit_changes_only_what_it_names(files, here):
    file = here / "f"
    for before, old, new, after in [
        ("\ufeffa\r\nb\r\nc", "a\nb", "x\ny\nz", "\ufeffx\r\ny\r\nz\r\nc"),
        ("\ufeffa\r\n", "\ufeffa\r\n", "b\n", "\ufeffb\r\n"),
        ("a\nb\n", "a", "x\r\ny", "x\ny\nb\n"),
        ("a\r\nb\nc\r\nd\n", "a\nb\nc", "A\nb\nC\nmore", "A\r\nb\nC\r\nmore\r\nd\n"),
        ("é .* \\1", ".*", "\\0", "é \\0 \\1"),
    ]:
        file.write_bytes(before.encode())
        file.chmod(0o750)
        value(files("edit", path=file, old_text=old, new_text=new))
        assert (file.read_bytes().decode(), file.stat().st_mode & 0o777) == (after, 0o750)
    for content, old, cause in [(b"a\n\na", "a", "lines 1 and 3"), (b"aaa", "aa", "more than once"), (b"b", "a", "not in"), (b"a\n\xe9", "a", "line 2")]:  # fmt: skip
        file.write_bytes(content)
        assert cause in refusal(files("edit", path=file, old_text=old, new_text="x"), "tool_error")
        assert file.read_bytes() == content
    file.write_text("a" * 100_000)
    refusal(files("edit", path=file, old_text="a", new_text="b" * 100_000, replace_all=True), "limit_exceeded")
    refusal(files("edit", path=file, old_text="", new_text="b"), "invalid_arguments")
    assert "100000 places" in value(files("edit", path=file, old_text="a", new_text="b", replace_all=True))
    assert os.listdir(here) == ["f"]


def test_edits_from_several_workers_all_arrive(site, here):
    (here / "f").write_text("END")

    def append(letter):
        with site.running.conversation() as chat:
            for _ in range(10):
                value(chat.call("files_edit", {"path": f"{here}/f", "old_text": "END", "new_text": f"{letter}END"}))

    with ThreadPoolExecutor() as pool:
        list(pool.map(append, "abc"))
    assert sorted((here / "f").read_text()) == sorted("abc" * 10 + "END")


def test_a_mask_is_never_written_over_a_secret(site, files, here):
    value(site.running.health("shell"))  # which also shows the host its secret
    file, text = here / "f", f"# [secret] is a mask\nkey={SECRET}\nneedle{' ' * 386}{SECRET}{' ' * 500}\n"
    file.write_text(text)
    read = value(files("read", path=file))
    assert "hunter" not in read + files("search", path=file, pattern="needle").text
    assert "damage" in refusal(files("write", path=file, content=read), "tool_error")
    assert "hidden" in refusal(files("edit", path=file, old_text="key=[secret]", new_text="k=[secret]"), "tool_error")
    assert "damage" in refusal(files("edit", path=file, old_text="key=", new_text="key=[secret]"), "tool_error")
    value(files("edit", path=file, old_text="[secret] is", new_text="[secret] was"))
    assert file.read_text() == text.replace(" is", " was")


def test_search_finds_what_grep_would(files, here):
    (here / "a.txt").write_bytes("\ufeffone\r\nÉté (x)\r\n\r\nlast".encode())
    (here / "b.py").write_bytes(b"caf\xe9 one\n" + b"a" * 5000 + b"! needle " + b"b " * 5000)
    (here / "c.bin").write_bytes(b"one\0")
    os.mkfifo(here / "pipe")

    def search(pattern, **more):
        result = files("search", pattern=pattern, path=here, **more)
        return [(m["path"].rpartition("/")[2], m["line"], m["text"]) for m in (value(result) or {"items": []})["items"]]

    assert search("^one$") == search("one", glob="*.{txt,md}") == [("a.txt", 1, "one")]
    assert search("éTÉ (", literal=True, ignore_case=True) == search(r"\A\w+ \(") == [("a.txt", 2, "Été (x)")]
    assert search("^$|^last$") == [("a.txt", 3, ""), ("a.txt", 4, "last")]
    assert search(r"one\s+É") == search("^(a+)+$") == search("(a|aa)*c{2}") == []
    [(_, _, excerpt)] = search("needle")
    assert "needle" in excerpt and len(excerpt) < 900
    assert "binary or UTF-16 files: 1" in files("search", pattern="one", path=here).text
    for pattern, cause in [("(", "unclosed"), ("(?=a)", "look-around"), ("((a{999}){999}){999}", "size"), ("a\nb", "one line")]:  # fmt: skip
        assert cause in refusal(files("search", pattern=pattern, path=here), "invalid_arguments")
    assert "does not exist" in refusal(files("search", pattern="a", path=here / "no"), "tool_error")


def test_globs(files, here):
    for path in ("a.py", ".b.py", "src/c.py", "src/d.ts", "src/x/e.py"):
        (here / path).parent.mkdir(exist_ok=True)
        (here / path).touch()
    for pattern, expected in {
        "*.py": ".b.py a.py",
        "./**/[ae].py": "a.py src/x/e.py",
        "src/*.{py,ts}": "src/c.py src/d.ts",
        "src/**": "src/c.py src/d.ts src/x src/x/e.py",
        "**/**/?/*": "src/x/e.py",
    }.items():
        assert value(files("glob", pattern=pattern, path=here))["items"] == [f"{here}/{p}" for p in expected.split()]
    assert files("glob", pattern="*a" * 300 + "b", path=here).no_data
    for pattern in ("../*", "/etc/*", "{a,b}" * 100):
        refusal(files("glob", pattern=pattern, path=here), "invalid_arguments")


def test_long_output_comes_in_pages(files, here):
    text = "".join(f"{number} {'x' * 40}\r\n" for number in range(1, 5001))
    (here / "long").write_bytes(text.encode())
    matches, pages = every_page(lambda **more: files("search", pattern="0 x", path=here, **more))
    assert ([match["line"] for match in matches], pages) == (list(range(10, 5001, 10)), 3)
    assert value(files("read", path=here / "long", start_line=4000, end_line=4001)) == "".join(text.splitlines(True)[3999:4001])  # fmt: skip
    pages = [files("read", path=here / "long", start_line=line) for line in (1, 2001, 4001)]
    assert "".join(map(value, pages)) == text and "start_line=2001" in pages[0].text and "[" not in pages[2].text
    assert files("read", path=here / "long", start_line=5001).no_data
    whole = files("read", path=here / "long")
    shown, _, more = whole.text.rpartition("\n[")
    assert whole.value == text and text.startswith(shown) and len(shown) <= 100_000
    assert f"start_line={len(shown.splitlines()) + 1} " in more
    (here / "line").write_text("x" * 200_000)
    assert "Line 1 is very long" in files("read", path=here / "line").text[:100]
    assert "where a folder should be" in refusal(files("list", path=here / "line"), "tool_error")
    assert "delete what it holds" in refusal(files("delete", path=here), "tool_error")
    for number in range(510):
        (here / f"{number:03}").touch()
    assert every_page(lambda **more: files("glob", pattern="[0-9]*", path=here, **more)) == (
        [f"{here}/{number:03}" for number in range(510)],
        2,
    )


def test_a_text_that_barely_fits_the_output_limit_is_still_read_whole(project):
    text = project.write("ws/quotes", '"\n' * 140_000).read_text()
    host = project.host({"files": {"base_path": "ws", "max_output": "300KB"}})
    assert value(host.call("files_read", {"path": "quotes"})) == text


def test_an_image_comes_as_an_image(files, here):
    (here / "picture").write_bytes(data := b"\x89PNG\r\n\x1a\n\0")
    (here / "words.gif").write_text("GIF89a is a format")
    result = files("read", path=here / "picture")
    assert (result.value, result.mime_type) == (data, "image/png")
    assert files("read", path=here / "words.gif").text == "GIF89a is a format"


def test_a_search_that_runs_out_of_time_goes_on_where_it_stopped(project):
    names = ["a/b/c", "a/b-", "a/caf\udce9", "z"]
    for name in names:
        project.write(f"ws/{name}", "hit\n" + "\n" * 70_000 + "hit")
    host = project.host({"files": {"base_path": "ws", "config": {"search_seconds": sys.float_info.min}}})
    matches, pages = every_page(lambda **more: host.call("files_search", {"pattern": "hit", **more}))
    expected = [(name.replace("\udce9", "\ufffd"), line) for name in names for line in (1, 70_002)]
    assert [(match["path"], match["line"]) for match in matches] == expected and pages >= 8
    assert "can be read" in value(host.health("files"))
