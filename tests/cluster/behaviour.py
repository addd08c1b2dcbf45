"""What a caller sees is the same on the local runner and on a cluster. test_cluster.py runs this, cut off."""

import asyncio
import logging
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from ray_rig import BIG, KEY, PASSWORD, held, is_held
from support import eventually, refusal, run, value

pytestmark = pytest.mark.parametrize("rig", ["local", "cluster"], indirect=True)


def test_values_errors_and_limits(rig):
    host = rig.host
    assert rig.node_of(host) in ((1, 2) if rig.nodes else (None,))
    for sent in ("é\U0001f600", 2**80, [1.5, None, {"a": True}], BIG):
        assert value(host.call("kit_echo", {"value": sent})) == sent
    assert value(run(host, "result = b'\\0\\xff'")) == b"\0\xff"
    assert "value" in refusal(host.call("kit_echo", {}), "invalid_arguments")
    assert "cannot be sent" in refusal(host.call("kit_echo", {"value": object()}), "invalid_arguments")
    assert "skills.kit.max_input" in refusal(host.call("kit_echo", {"value": BIG * 4}), "limit_exceeded")
    assert "skills.any.max_output" in refusal(run(host, "result = 'x' * 2_000_000"), "limit_exceeded")
    assert "ZeroDivisionError" in run(host, "1 / 0").error.traceback
    assert value(host.health("kit")) == "well"
    assert "Say hello." in value(host.call("use_skill", {"skill": "greeter"}))


def test_the_wall_stands_and_files_and_state_are_in_one_place(rig):
    canary = rig.project.write("outside", "canary")
    assert not run(rig.host, f"open({str(canary)!r})").ok
    assert not run(rig.host, f"open({str(rig.project.home / 'audit.jsonl')!r})").ok
    for number in range(4):
        with rig.host.conversation("ada") as chat:
            code = "for folder in ('.', ctx.state_dir): print('x', file=open(f'{folder}/tally', 'a'))"
            assert value(run(chat, f"{code}\nresult = len(open(ctx.state_dir / 'tally').readlines())")) == number + 1
    assert (rig.project.ws / "tally").read_text() == "x\n" * 4


def test_a_conversation_keeps_its_worker_and_is_told_when_that_is_lost(rig):
    with rig.host.conversation("ada") as chat, rig.host.conversation("ada") as other:
        assert [value(each.call("kit_count")) for each in (chat, chat, other, chat)] == [1, 2, 1, 3]
        assert "status 3" in refusal(chat.call("kit_crash"), "crashed")
        again = chat.call("kit_count")
        assert again.value == 1 and "was restarted" in again.notice
        assert chat.call("kit_count").notice is None


def test_progress_log_lines_and_calls_back_come_in_order_and_masked(rig, caplog):
    caplog.set_level(logging.INFO, "skillward.skills")
    reports = []
    with rig.host.conversation("ada") as chat:
        result = chat.call("kit_chatter", on_progress=lambda *report: reports.append((threading.get_ident(), *report)))
        assert value(result) == ["ada", "[secret]"]
        assert reports == [(threading.get_ident(), 1, 2, "[secret]"), (threading.get_ident(), 2, 2, "")]
        (line,) = [record for record in caplog.records if record.name == "skillward.skills.kit"]
        assert "with [secret]" in line.getMessage() and (line.user, line.tool) == ("ada", "kit_chatter")
        assert value(asyncio.run(chat.acall("kit_chatter"))) == ["ada", "[secret]"]
        assert "skills.any.calls" in refusal(run(chat, "ctx.call('whoami')"), "denied")
    assert PASSWORD not in (rig.project.home / "audit.jsonl").read_text()


def test_files_go_both_ways(rig):
    with rig.host.conversation("ada") as chat:
        result = chat.call("kit_shout", {"file": chat.attach("note.txt", b"quiet").id})
        assert chat.file(result.files[0].id).data == b"QUIET"


def test_a_connection_is_recorded_before_it_is_made_and_the_skill_never_holds_the_key(rig):
    rig.site.seen.clear()
    assert value(run(rig.host, f"result = ctx.http.get('http://127.0.0.1:{rig.site.port}/').text")) == "[secret]"
    assert rig.site.seen == [(KEY, [f"127.0.0.1:{rig.site.port}"])]
    assert "ConnectionDenied" in rig.connect("any", "127.0.0.1", rig.closed_port)
    assert rig.project.audit("connection")[-1]["outcome"] == "denied"


def test_a_timeout_and_each_way_to_cancel_stop_the_tool(rig):
    host, lock = rig.host, rig.project.write("ws/lock")
    slow = host.call("kit_dawdle")
    assert "tools.dawdle.timeout" in refusal(slow, "timeout") and slow.value == "so far"

    with ThreadPoolExecutor(1) as thread:
        for end in ("cancel", "close"):
            chat = host.conversation("ada")
            call = thread.submit(run, chat, held("lock"))
            eventually(lambda: is_held(lock))
            getattr(chat, end)()
            refusal(call.result(), "cancelled")
            eventually(lambda: not is_held(lock))

    async def abandon():
        task = asyncio.create_task(host.acall("any_run", {"code": held("lock")}))
        await asyncio.to_thread(eventually, lambda: is_held(lock))
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled(), is_held(lock)

    assert asyncio.run(abandon()) == (True, False)
    assert value(run(host, "result = 1")) == 1


def test_limits_hold_over_all_conversations(rig):
    results = [rig.host.conversation("ada").call("kit_rare") for _ in range(4)]
    assert [result.error and result.error.code for result in results] == [None, None, "rate_limited", "rate_limited"]


def test_an_edit_is_taken_up_and_what_is_hidden_in_a_plugins_folder_stays_so(rig, caplog):
    assert value(rig.host.call("edited_say")) == "first"
    key = rig.project.write("skills/edited/key.txt", "canary line\nand its second")
    rig.project.write("skills/edited/denied.txt", "canary too")
    rig.project.write("skills/edited/open.txt", "second")
    words = "import os, pathlib\nFILES = pathlib.Path(__file__).parent.glob('*.txt')\n"
    rig.project.write(
        "skills/edited/words.py",
        words + "WORD = ''.join(f.read_text() for f in FILES if f.is_file() and os.access(f, os.R_OK))",
    )
    rig.skills["edited"] = {"paths": {"read": ["skills"], "deny": ["**/denied.txt"]}}
    rig.add("seated", env={"KEY": {"file": str(key)}})
    assert value(rig.host.call("edited_say")) == "second"

    value(run(rig.host, f"import logging; logging.getLogger('any').warning({key.read_text()!r})"))
    assert "[secret]" in caplog.text and "canary" not in caplog.text
