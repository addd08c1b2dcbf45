"""The console: one process, one browser and one tab for all of these."""

import hashlib
import io
import json
import re
import sqlite3
import zipfile
from contextlib import closing
from http.client import HTTPConnection
from types import SimpleNamespace

import httpx
import pytest
from playwright.sync_api import expect

from consoles import Running, chromium
from sites import reply
from sites import site as web_server
from skillward import LATER, Host
from skillward.console import Keys
from skillward.console.editor import Editor
from skillward.console.gate import HTTPException
from skillward.home import Home
from skillward.tokens import own_token
from support import ANYTHING, Project, refusal, run, value

MARKUP = "<img src=x onerror=alert(1)>"
SHOP = f"""
from typing import Literal
import base64, time

@skill("shop", label={MARKUP!r}, needs={{"paths": {{"read": ["ws", {MARKUP!r}]}}}})
class Shop:
    '''{MARKUP}'''

    @tool
    def order(self, item: str, count: int, size: Literal["S", {MARKUP!r}] = "S", gift: bool = False, tags: list[str] | None = None) -> dict:
        '''{MARKUP}'''
        return dict(item=item, count=count, size=size, gift=gift, tags=tags)

    @tool
    def pictures(self) -> ToolResult:
        dot = base64.b64decode("R0lGODlhAQABAAAAACH5BAEKAAEALAAAAAABAAEAAAICTAEAOw==")
        return ToolResult.success(None, files=[File("a.svg", b'<svg xmlns="http://www.w3.org/2000/svg" onload="alert(1)"/>'), File("a.html", b"{MARKUP}"), File("a.gif", dot)])

    @tool
    def pay(self, note: str) -> str:
        return f"paid {{note[:10]}}"

    @tool
    def wait(self) -> None:
        time.sleep(25)
"""
TOOL = 'from skillward import skill, tool\n@skill("{}")\nclass S:\n    @tool\n    def hi(self) -> str:\n        return "{}"\n'
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """`host` stands for an application on the same policy and state folder."""
    with Project(tmp_path_factory.mktemp("console")) as project:
        project.plugin("shop", SHOP)
        project.write(f"skills/{MARKUP}.py", f"raise ValueError({MARKUP!r})")
        project.write("skills/any_plugin.py", ANYTHING.replace("NAME", "any"))
        shop = {"base_path": "ws", "tools": {"pay": {"approve": True}}}
        skills = {
            "shop": shop,
            "any": {},
            "schedule": {"level": "write"},
            "kept": {"enabled": False, "base_path": "ws"},
        }
        project.options["approve"] = LATER
        host = project.host(skills, console={"edit": "skills"})
        value(host.call("schedule_create", {"tool": "any_run", "arguments": {"code": ""}, "cron": "* * * * *"}))
        with closing(sqlite3.connect(project.home / "ledger.sqlite")) as ledger, ledger:
            ledger.execute("UPDATE jobs SET due = strftime('%s') - 1")
        console = Running(project.command("console"), project.environment, project.home)
        with closing(console), chromium() as browser:
            context, mishaps, asked = browser.new_context(), [], []
            context.on("weberror", lambda error: mishaps.append(error.error))
            context.on("console", lambda line: "Content Security Policy" in line.text and mishaps.append(line.text))
            context.on("request", lambda request: asked.append(request.url))
            (page := context.new_page()).goto(console.link)
            page.wait_for_url("**/#skills")
            yield SimpleNamespace(project=project, host=host, console=console, page=page, browser=browser)
            assert not mishaps
        assert all(url.startswith((console.url, "blob:", "data:")) and console.token not in url for url in asked)
        assert console.token not in console.printed and "Traceback" not in console.printed
        assert not console.token_file.exists() and not project.audit("schedule")


def press(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def region(page, name):
    return page.get_by_role("region", name=name, exact=True)


def visit(site, address, title, page=None):
    (page := page or site.page).goto(f"{site.console.url}/#{address}")
    expect(page.get_by_role("heading", name=title, exact=True)).to_be_visible()
    return page


def has_no_markup(page):
    return not page.locator("main :is(img[src=x], svg, script, iframe, object)").count()


def zipped(text):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("poems/SKILL.md", f"---\nname: poems\ndescription: '{MARKUP}'\n---\n{text}")
    return buffer.getvalue()


def test_strangers_are_refused(site, monkeypatch):
    console, code = site.console, site.console.link.partition("=")[2]
    good = {"Authorization": f"Bearer {console.token}"}
    with httpx.Client(base_url=console.url, trust_env=False) as client:
        for status, headers in [
            (200, good),
            (401, {}),
            (401, {"Authorization": f"Bearer {code}"}),
            (401, {"Authorization": f"Bearer {own_token(Home(site.project.home))}"}),
            (401, {"Cookie": f"token={console.token}"}),
            (403, good | {"Origin": "http://127.0.0.1:1"}),
            (403, good | {"Origin": "null"}),
            (403, good | {"Sec-Fetch-Site": "same-site"}),
            (421, good | {"Host": "localhost.example.com"}),
        ]:
            for response in (client.get("/api/status", headers=headers), client.post("/api/session", headers=headers)):
                assert response.status_code == status and "set-cookie" not in response.headers
                assert "frame-ancestors 'none'" in response.headers["content-security-policy"]
        assert client.get("/%2e%2e/app.py", headers=good).status_code == 404
    assert console.token_file.stat().st_mode & 0o077 == 0
    refusal(run(site.host, f"open({str(console.token_file)!r})"), "denied")
    for action, size in {"import": 100_000_001, "save": 2_000_001}.items():
        with closing(HTTPConnection(console.url.removeprefix("http://"))) as connection:
            connection.request("POST", f"/api/{action}", headers=good | {"Content-Length": size})
            assert connection.getresponse().status == 413
    assert console.api.post("save", content=iter([b" " * 2_000_001])).status_code == 413
    for body in (b"[]", b"{", b'{"name": 1}', b'{"name": ' + b"[" * 100_000):
        assert console.api.post("save", content=body).status_code == 400

    monkeypatch.setattr(Keys, "MINUTES", 0)
    with pytest.raises(HTTPException):
        (keys := Keys()).exchange({"authorization": f"Bearer {keys.code}"})

    with site.browser.new_context() as other:  # in which the link is spent
        (page := other.new_page()).goto(console.link)
        page.get_by_label("Token").fill("wrong")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("not the token")
        page.get_by_label("Token").fill(f" {console.token} ")
        page.keyboard.press("Enter")
        expect(page.locator(".row", has_text="shop")).to_be_visible()
        assert not other.cookies()

        with web_server() as neighbour:  # on another port, as a skill's might be
            neighbour.routes["/"] = reply(f'<iframe src="{console.url}/"></iframe>')
            with page.expect_response(f"{console.url}/") as framed:
                page.goto(neighbour.url)
            assert framed.value.status == 403
            attempt = "([url, headers]) => fetch(url, {headers}).then(() => 'read', () => 'refused')"
            assert page.evaluate(attempt, [f"{console.url}/api/skills", good]) == "refused"
            assert page.evaluate("localStorage.length") == 0 and "Cookie" not in neighbour.requests[0].headers


def test_skills_are_shown_imported_switched_exported_and_deleted(site):
    page = visit(site, "skills?name=shop", "shop")
    expect(region(page, "Requests").get_by_role("listitem")).to_have_text(
        ["paths.read wsgranted", f"paths.read {MARKUP}not granted"]
    )
    expect(region(page, "Grant")).to_contain_text(f"base_path {site.project.ws}")
    expect(page.locator(".prose")).to_have_text(MARKUP)
    press(page, "Check health")
    expect(page.locator(".detail .badge", has_text="healthy")).to_be_visible()
    page.locator(".row", has_text="broken").click()
    expect(page.locator(".detail pre")).to_contain_text(f"ValueError: {MARKUP}")
    assert page.locator(".detail h2").inner_text() == MARKUP and has_no_markup(page)

    dropped = page.evaluate_handle(
        "bytes => { const d = new DataTransfer(); d.items.add(new File([new Uint8Array(bytes)], 'p.zip')); return d }",
        list(zipped("First.")),
    )
    page.dispatch_event(".page", "drop", {"dataTransfer": dropped})
    expect(page.locator(".detail .title")).to_have_text("poemsdisabledpoems")
    picker = page.locator("input[type=file]")
    picker.set_input_files({"name": "p.zip", "mimeType": "application/zip", "buffer": zipped("Second.")})
    press(page.get_by_role("dialog"), "Replace")
    expect(page.get_by_role("button", name="Import")).not_to_have_attribute("aria-busy", "true")
    picker.set_input_files({"name": "cut.zip", "mimeType": "application/zip", "buffer": zipped("")[:40]})
    expect(page.locator(".toast")).to_contain_text("cut.zip was not imported")

    for action, enabled in {"Enable": True, "Disable": False}.items():
        press(page, action)
        expect(page.locator(".detail .title")).to_contain_text(f"{action.lower()}d")
        assert json.loads(site.project.file.read_text())["skills"]["poems"] == {"enabled": enabled}
    with page.expect_download() as download:
        press(page, "Export")
    with zipfile.ZipFile(download.value.path()) as archive:
        assert archive.read("poems/SKILL.md").endswith(b"Second.")
    press(page, "Delete")
    press(page.get_by_role("dialog"), "Delete")
    expect(page.locator(".row", has_text="poems")).to_have_count(0)
    assert not list((site.project.home / "installed").iterdir())


def test_a_tool_is_tried_by_keyboard_alone(site):
    page = visit(site, "skills?name=any", "any")
    page.get_by_role("link", name="Skills", exact=True).focus()

    def keys(*names):
        for name in names:
            page.keyboard.press(name) if re.fullmatch(r"[A-Z][\w+]+", name) else page.keyboard.type(name)

    keys("Tab", "Enter")
    expect(page.locator(".row", has_text="shop_order")).to_be_visible()
    keys("Tab", "Tab", "Tab", "order", "ArrowDown", "Enter")
    expect(page.get_by_role("heading", name="shop_order")).to_be_focused()
    keys("Tab", "Tab", "<b>1</b>", "Tab", "9007199254740993", "Tab", "End", "Tab", "t", "Tab", "[1", "Control+Enter")
    assert "Write JSON" in page.get_by_label("tags").evaluate("field => field.validationMessage")
    keys("Backspace", '"a"]', "Control+Enter")
    wanted = {"item": "<b>1</b>", "count": 2**53 + 1, "size": MARKUP, "gift": True, "tags": ["a"]}
    assert json.loads(region(page, "Result").locator("pre").inner_text()) == wanted and has_no_markup(page)


def test_denials_files_approvals_and_stopping(site):
    page = visit(site, "tools?name=any_run&skill=any", "any_run")
    page.get_by_label("code").fill(f"open({str(site.project.write('canary'))!r})")
    page.get_by_text("Call as").click()
    page.get_by_label("User").fill("u7")
    press(page, "Run")
    expect(region(page, "Result")).to_contain_text(re.compile("denied.*outside the grant.*rule paths.read"))
    assert site.project.audit()[-1]["user"] == "u7"
    page.get_by_label("User").fill("")

    press(visit(site, "tools?name=shop_pictures&skill=shop", "shop_pictures"), "Run")
    expect(page.locator("main img")).to_have_attribute("src", re.compile("^data:image/gif"))
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").first.click()
    assert download.value.path().read_bytes().startswith(b"<svg") and has_no_markup(page)

    press(visit(site, "tools?name=shop_pay&skill=shop", "shop_pay"), "Run")
    press(page, "Approve")
    expect(region(page, "Result").locator("pre")).to_have_text("paid")

    press(visit(site, "tools?name=shop_wait&skill=shop", "shop_wait"), "Run")
    press(page, "Stop")
    expect(region(page, "Result")).to_contain_text("cancelled")


def test_activity_and_approvals_of_another_host(site):
    host, chat = site.host, site.host.conversation(MARKUP)
    host.reload()
    host.tool("refund", approve=True)(lambda: "refunded")
    own, long = host.call("refund").approval, chat.call("shop_pay", {"note": "n" * 5000 + "end"}).approval
    unwanted = chat.call("shop_pay", {"note": "unwanted"}).approval
    with Host(site.project.file, home=site.project.home, watch=False, approve=LATER, roles=lambda user: None) as strict:
        lapsed = strict.conversation("gone").call("shop_pay", {"note": ""}).approval
        assert "still has access" in site.console.post("answer", id=lapsed, approve=True).json()["error"]
        strict.reject(lapsed)
    refusal(run(chat, f"raise KeyError({MARKUP!r})"), "tool_error")
    for user in "aabbc":
        with host.conversation(user) as each:
            refusal(run(each, "import os; os._exit(3)"), "crashed")
    page = visit(site, "activity", "Waiting for approval (3)")

    first, second = (region(page, "Approvals").locator("article").nth(index) for index in range(2))
    expect(first).to_contain_text("The console cannot run this call")
    assert first.get_by_role("button").all_inner_texts() == ["Reject"]
    assert site.console.post("answer", id=own, approve=True).status_code == 400
    assert second.get_by_role("button").all_inner_texts() == ["Show all of it", "Reject"]
    press(second, "Show all of it")
    expect(second).to_contain_text("nend")
    press(second, "Approve")
    expect(second).to_contain_text("unwanted")
    press(second, "Reject")
    expect(region(page, "Result")).to_contain_text("shop_pay was rejected")
    refusal(host.outcome(unwanted), "denied")
    assert (value(host.outcome(long)), value(host.approve(own))) == ("paid nnnnnnnnnn", "refunded")

    expect(region(page, "Live calls").locator("summary").first).to_contain_text("okrefund")
    region(page, "Live calls").get_by_label("Outcome").select_option("tool_error")
    expect(region(page, "Live calls").locator("summary")).to_contain_text([MARKUP])
    region(page, "Errors").locator("summary", has_text="KeyError").click()
    expect(region(page, "Errors").locator("[open]")).to_contain_text(re.compile("Likely fix.*Traceback.*<img", re.S))
    expect(region(page, "Figures for each tool")).to_contain_text("shop_pay")
    assert page.locator(".plot i.main").count() >= 2 and page.locator(".plot i.bad").count() and has_no_markup(page)
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.set_viewport_size({"width": 1280, "height": 720})

    expect(visit(site, "skills?name=any", "any").locator(".detail")).to_contain_text(
        "unhealthyskills/any_plugin.pyIt keeps crashing"
    )


def test_the_editor_keeps_the_text_and_the_running_version(site):
    page, file = visit(site, "editor", "New tool"), site.project.root / "skills/greeter.py"
    page.get_by_label("Name").fill("greeter")
    page.keyboard.press("Enter")
    source, verdict = page.get_by_label("Source"), region(page, "Verdict")
    press(page, "Check")
    expect(verdict).to_contain_text(re.compile("It passes.*greeter_greet"))
    assert not file.exists()
    press(page, "Save")
    verdict.get_by_role("link", name="greeter_greet").click()
    page.get_by_label("name text").fill("you")
    press(page, "Run")
    expect(region(page, "Result")).to_contain_text("Hello, you!")
    assert json.loads(site.project.file.read_text())["skills"]["greeter"] == {"enabled": True}
    assert site.project.audit("edit")[-1]["detail"]["sha256"] == hashlib.sha256(file.read_bytes()).hexdigest()

    good, stale = file.read_text(), site.console.api.get("file?name=greeter.py").json()["revision"]
    visit(site, "editor?name=greeter.py", "greeter.py")
    source.press("Control+End")
    page.keyboard.type("def oops(")
    page.keyboard.press("Control+s")
    expect(verdict).to_contain_text(re.compile('Kept as a draft.*"greeter.py", line 17.*SyntaxError', re.S))
    with Host(site.project.file, home=site.project.home, watch=False) as restarted:
        assert value(restarted.call("greeter_greet", {"name": "you"})) == "Hello, you!"
        assert Editor(restarted).open("greeter.py")["text"] == good + "def oops("
    assert site.console.post("save", name="greeter.py", text=good, revision=stale).status_code == 409
    assert site.console.post("delete", name="greeter.py", revision=stale).status_code == 409

    file.write_text(good + "# from elsewhere\n")
    page.reload()
    expect(source).to_have_value(good + "def oops(")
    source.fill(TOOL.format("renamed", "mine"))
    press(page, "Save")
    expect(region(page, "Conflict")).to_contain_text("# from elsewhere")
    assert "# from elsewhere" in file.read_text()
    press(page, "Overwrite it")
    press(page.get_by_role("dialog"), "Overwrite")
    expect(verdict).to_contain_text("renamed_hi")
    source.press("Escape")
    page.keyboard.press("Tab")
    expect(page.get_by_role("button", name="Save")).to_be_focused()
    press(page, "Delete")
    press(page.get_by_role("dialog"), "Delete")
    expect(page.locator(".row", has_text="greeter.py")).to_have_count(0)
    tables = json.loads(site.project.file.read_text())["skills"]
    assert not file.exists() and tables["greeter"] == tables["renamed"] == {"enabled": False}


def test_what_the_editor_will_not_save(site):
    project, console, canary = site.project, site.console, site.project.write("canary", "secret")
    (project.root / "skills/link.py").symlink_to(project.write("outside.py", "# outside"))
    for name in ("../x.py", "/x.py", "a/b.py", ".x.py", "__init__.py", "x.pth", "x.py\n", "link.py"):
        assert console.post("save", name=name, text="", revision=None, overwrite=True).status_code == 400
        assert console.api.get("file", params={"name": name}).status_code == 400
    (project.root / "skills/link.py").unlink()

    project.write("skills/words.py", "HELLO = 1")
    project.write("skills/user.py", "from words import HELLO\n" + TOOL.format("user", ""))
    assert console.post("switch", name="shop", enabled=True).is_success  # which reloads
    before = project.file.read_text(), {file: file.read_text() for file in project.root.glob("skills/*.py")}
    for name, text, reason in [
        ("new.py", f"open({str(canary)!r}, 'w')", str(canary)),
        ("new.py", TOOL.format("kept", ""), "inherits no grant"),
        ("new.py", TOOL.format("memory", ""), 'is named "memory"'),
        ("new.py", TOOL.format("new", "") + "    def __init__(self):\n        1 / 0", "does not start"),
        ("json.py", TOOL.format("new", ""), "a module json"),
        ("shop.py", TOOL.format("shop", ""), "rules for its tool pay"),
        ("words.py", "", "skills/user.py imports it"),
    ]:
        saved = console.post("save", name=name, text=text, revision=None, overwrite=True).json()
        assert reason in saved["verdict"]["problem"] and saved["text"] == text
    assert console.post("discard", name="words.py", revision=saved["revision"]).is_success
    assert console.api.get("file?name=words.py").json()["text"] == "HELLO = 1"
    assert before == (project.file.read_text(), {file: file.read_text() for file in project.root.glob("skills/*.py")})
    assert canary.read_text() == "secret"

    project.file.write_text(json.dumps(json.loads(before[0]) | {"console": {}}))
    for action in ("save", "delete"):
        given = {"text": TOOL.format("shop", ""), "overwrite": True} if action == "save" else {}
        assert "are off" in console.post(action, name="shop.py", revision="", **given).json()["error"]
    page = visit(site, "editor?new", "New tool")
    expect(page.locator(".bar")).to_contain_text("Saving and deleting are off")
    project.file.write_text(before[0])
