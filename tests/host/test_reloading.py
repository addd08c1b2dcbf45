import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from mcp import Client, StdioServerParameters

from support import eventually, refusal, run, value

COUNTER = """
@skill("NAME")
class Counter:
    calls = 0

    @tool
    def TOOL(self):
        self.calls += 1
        return "WORD", self.calls
"""


def counter(project, name, word, tool="go"):
    project.plugin(name, COUNTER.replace("NAME", name).replace("WORD", word).replace("TOOL", tool))


@pytest.fixture
def project(project):
    project.options["watch"] = True
    return project


def test_an_edit_restarts_that_skill_alone(project):
    counter(project, "a", "old")
    counter(project, "b", "same")
    host = project.host({"a": {}, "b": {}})
    assert [value(host.call(name)) for name in ("a_go", "b_go")] == [["old", 1], ["same", 1]]
    counter(project, "a", "new")
    eventually(lambda: value(host.call("a_go"))[0] == "new")
    assert value(host.call("b_go")) == ["same", 2]


def test_a_file_that_a_plugin_imports_is_followed_and_so_are_new_plugins(project):
    project.write("skills/words.py", "WORD = 'old'")
    project.plugin("a", "import words\n@skill('a')\nclass A:\n    @tool\n    def go(self): return words.WORD")
    host = project.host({"a": {}})
    project.write("skills/words.py", "WORD = 'new'")
    eventually(lambda: value(host.call("a_go")) == "new")
    for description in ("First.", "Second."):
        project.write("skills/guide/SKILL.md", f"---\nname: guide\ndescription: {description}\n---\n")
        eventually(lambda: any(s.details and s.details.about.description == description for s in host.skills()))  # noqa: B023


def test_a_broken_edit_keeps_the_last_good_version_even_for_a_new_user(project, caplog):
    counter(project, "a", "good")
    host = project.host({"a": {}})
    value(host.call("a_go"))
    project.plugin("a", "def (")
    assert "SyntaxError" in eventually(lambda: host.skill("a").notes)[0]
    assert [value(chat.call("a_go")) for chat in (host, host.conversation("new"))] == [["good", 2], ["good", 1]]
    eventually(lambda: "SyntaxError" in caplog.text)
    counter(project, "a", "mended")
    eventually(lambda: value(host.call("a_go"))[0] == "mended")
    assert host.skill("a").notes == ()


def test_a_narrowed_grant_applies_from_the_next_call_and_calls_in_flight_finish(project):
    host = project.anything(level="write", base_path="ws")
    chat = host.conversation("u1")
    wait = "import os, time; open('began', 'w')\nwhile not os.path.exists('go'): time.sleep(0.01)\nopen('late', 'w')"
    with ThreadPoolExecutor() as pool:
        in_flight = pool.submit(run, chat, wait)
        eventually((project.ws / "began").exists)
        project.policy({"any": {"base_path": "ws"}})
        refusal(run(chat, "open('new', 'w')"), "denied")
        project.write("ws/go")
        value(in_flight.result())
    project.policy({})
    assert host.tools() == [] and refusal(run(chat, ""), "denied")


def test_a_broken_policy_leaves_the_last_good_one_in_force(project):
    host = project.anything()
    value(run(host, "kept = 1"))
    project.policy({"any": {"levl": "write"}})
    assert value(run(host, "result = kept")) == 1 and 'did you mean "level"' in host.policy_error
    project.policy({"any": {}, "files": {}})
    assert value(run(host, "result = kept")) == 1 and host.policy_error is None


def test_an_approval_does_not_outlast_the_rules_that_asked_for_it(project):
    def approve(_):
        project.policy({"any": {"enabled": False}})
        return True

    assert "changed meanwhile" in refusal(
        run(project.anything(approve=True).conversation(approve=approve), ""), "denied"
    )


def test_an_install_by_another_process_is_taken_up(project):
    host = project.host({})
    project.cli("install", project.write("guide.md", "---\ndescription: d\n---\nSteps."), "--yes")
    project.cli("enable", "guide")
    assert value(host.call("use_skill", {"skill": "guide"})).startswith("Steps.")


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_mcp_clients_are_told(project, mode):
    counter(project, "a", "old")
    project.policy({"a": {}})
    program, *arguments = project.command("serve")

    async def main():
        told = asyncio.Event()

        async def on_message(message):
            if "tools/list_changed" in json.dumps(message.model_dump()):
                told.set()

        server = StdioServerParameters(command=program, args=arguments, env=project.environment)
        async with asyncio.timeout(20), Client(server, mode=mode, message_handler=on_message) as client:
            await client.list_tools()
            if mode == "legacy":
                counter(project, "a", "new", "renamed")
                await told.wait()
            else:
                async with client.listen(tools_list_changed=True) as changes:
                    counter(project, "a", "new", "renamed")
                    await anext(aiter(changes))
            assert [tool.name for tool in (await client.list_tools()).tools] == ["a_renamed"]
            assert (await client.call_tool("a_renamed")).content[0].text == '["new",1]'

    asyncio.run(main())


def test_a_plugin_that_drops_a_tool_does_not_block_other_changes(project):
    for name in "ab":
        counter(project, name, name)
    rules = {"a": {"tools": {"go": {"timeout": "1s"}}}}
    host = project.host(rules | {"b": {}})
    counter(project, "a", "a", "renamed")
    project.policy(rules | {"b": {"enabled": False}})
    refusal(host.call("b_go"), "not_found")
    assert "has no such tool" in refusal(host.call("a_renamed"), "unavailable")


def test_a_file_that_is_empty_in_the_middle_of_a_save_changes_nothing(project):
    counter(project, "a", "old")
    host = project.host({"a": {}})
    value(host.call("a_go"))
    project.write("skills/a.py", "")
    host.reload()
    assert value(host.call("a_go")) == ["old", 2]
