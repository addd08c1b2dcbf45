import asyncio
import os

import pytest

from support import refusal, run, value, working_in

ALLOWED = ["cat", "sleep", "printf", "echo", "grep", "head", "yes", "rm"]


@pytest.fixture
def shell(walled):
    commands = {"allow": ALLOWED, "deny": ["rm -rf"]}
    rules = {
        "level": "execute",
        "base_path": "ws",
        "commands": commands,
        "timeout": "1s",
        "max_output": "120KB",
    }
    host = walled.host({"shell": rules})
    return lambda command: host.call("shell_exec", {"command": command})


def test_a_line_runs_in_the_base_path(walled, shell):
    walled.write("ws/src/f", "a\nc\n")
    assert value(shell('cd src && grep -E "a|b" f 2>&1 | head')) == {
        "exit_code": 0,
        "stdout": "a\n",
        "stderr": "",
    }
    assert value(shell("grep -q z src/f"))["exit_code"] == 1
    assert value(shell("bash -c 'cat src/f'"))["stdout"] == "a\nc\n"


@pytest.mark.parametrize("line", ["echo a > began && touch b", "echo $(touch b) > began", "echo > began; rm -fr d"])
def test_a_denied_line_never_begins(walled, shell, line):
    assert "skills.shell.commands." in refusal(shell(line), "denied")
    assert list(walled.ws.iterdir()) == []


def test_the_kernel_stops_an_allowed_program_outside(walled, shell):
    walled.write("secret", "canary")
    done = value(shell("cat ../secret"))
    assert (done["exit_code"], done["stdout"]) == (1, "") and "Permission denied" in done["stderr"]


def test_a_timeout_keeps_the_output_and_leaves_no_process(walled, shell):
    result = shell("echo so far; sleep 10 | cat")
    refusal(result, "timeout")
    assert result.value["stdout"] == "so far\n" and "so far" in result.text
    assert not {"sleep", "cat", "bash"} & {process.name() for process in working_in(walled.ws)}


def test_a_background_process_ends_with_the_line(walled, shell):
    assert value(shell("sleep 10 & echo done"))["stdout"] == "done\n"
    assert "sleep" not in {process.name() for process in working_in(walled.ws)}


def test_output_as_programs_really_write_it(shell):
    assert value(shell(r"printf 'a\226b'"))["stdout"] == "a\ufffdb"
    assert value(shell("printf hi"))["stdout"] == "hi"
    assert value(shell("cat"))["stdout"] == ""
    done = value(shell("head -c 3000000 /dev/zero; head -c 3000000 /dev/zero >&2"))
    assert done["stdout"].endswith("more bytes]") and done["stderr"].endswith("more bytes]")


def test_ctx_run_obeys_the_same_rules(walled):
    host = walled.anything(level="execute", commands={"allow": ["cat", "rm", "absent-program"], "deny": ["rm -rf"]})
    assert value(run(host, "result = ctx.run(['cat'], input='x; y').stdout")) == "x; y"
    assert value(run(host, "result = (await ctx.arun(['cat'], input=b'z')).stdout", "any_arun")) == "z"
    assert "commands.deny" in refusal(run(host, "ctx.run(['rm', '-r', '-f', 'd'])"), "denied")
    assert "commands.allow" in refusal(run(host, "ctx.run(['id'])"), "denied")
    assert "not installed" in refusal(run(host, "ctx.run(['absent-program'])"), "unavailable")


def test_cancelling_one_command_spares_another(walled):
    host = walled.host({"shell": {"level": "execute", "base_path": "ws", "commands": {"allow": ["cat", "sleep"]}}})
    os.mkfifo(walled.ws / "pipe")

    async def main():
        innocent = asyncio.create_task(host.acall("shell_exec", {"command": "cat pipe"}))
        with await asyncio.to_thread(open, walled.ws / "pipe", "w") as pipe:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(host.acall("shell_exec", {"command": "sleep 10 | cat"}), 0.3)
            pipe.write("whole")
        return await innocent

    assert value(asyncio.run(main()))["stdout"] == "whole"


def test_health_starts_bash_only_where_the_policy_lets_it(project):
    assert "skills.shell.level" in refusal(project.host({"shell": {}}).health("shell"), "denied")
