"""A worker that breaks the protocol harms only its own calls."""

import asyncio
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import ANYTHING, eventually, refusal, run, value, working_in

PRELUDE = """
import gc, socket, struct, time
from msgspec.msgpack import encode
from skillward_plugins.runtime.worker import Worker
gc.unfreeze()
channel = next(item for item in gc.get_objects() if isinstance(item, Worker))._channel
id, end = ctx._call.id, time.monotonic() + 10
def frame(body):
    return struct.pack("<I", len(body)) + body
def send(*message):
    channel.sendall(frame(encode(message)))
"""
ABUSES = {
    "junk": ("channel.sendall(frame(b'\\xc1junk'))", "crashed"),
    "empty frame": ("channel.sendall(frame(b''))", "crashed"),
    "unknown kind": ("send('Exec', id, 'x')", "crashed"),
    "wrong field": ("send('Text', id, 5)", "crashed"),
    "not UTF-8": (
        "channel.sendall(frame(encode(['Text', id, 'ab']).replace(b'ab', b'\\xff\\xfe')))",
        "crashed",
    ),
    "oversized": ("channel.sendall(struct.pack('<I', 2**32 - 1))", "limit_exceeded"),
    "past the limit": ("send('Text', id, 'x' * 250_000)", "limit_exceeded"),
    "nested frame": ("channel.sendall(frame(b'\\x91' * 100_000))", "crashed"),
    "nested value": ("send('Json', id, b'[' * 40_000 + b']' * 40_000)", "crashed"),
    "not JSON": ("send('Json', id, b'NaN')", "crashed"),
    "bad detail": ("send('Failure', id, 'x', 'x', '', b'{')", "crashed"),
    "escape in the code": ("send('Failure', id, '\\x1b[2J', 'x')", "crashed"),
    "another call's id": ("send('Text', id + 1, 'forged')", "crashed"),
    "unasked-for kind": ("send('Stopped', id, True)", "crashed"),
    "endless progress": ("while time.monotonic() < end: send('Progress', id, 1.0, None, '')", "crashed"),
    "half a frame": ("channel.sendall(struct.pack('<I', 50) + b'x')", "timeout"),
    "hangs up": ("channel.shutdown(socket.SHUT_RDWR)", "crashed"),
}


@pytest.fixture
def host(project):
    for name in ("any", "other"):
        project.write(f"skills/{name}_plugin.py", ANYTHING.replace("NAME", name))
    return project.host({"any": {"base_path": "ws", "timeout": "1s", "max_output": "100KB"}, "other": {}})


@pytest.mark.parametrize("interface", ["sync", "async"])
@pytest.mark.parametrize("abuse", ABUSES)
def test_the_worker_is_ended_and_the_next_call_works(project, host, abuse, interface):
    action, code = ABUSES[abuse]
    arguments = {"code": f"{PRELUDE}{action}\ntime.sleep(10)"}
    value(run(host, "kept = 1", "other_run"))
    tracemalloc.start()
    result = host.call("any_run", arguments) if interface == "sync" else asyncio.run(host.acall("any_run", arguments))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    refusal(result, code)
    assert peak < 10_000_000
    assert len(working_in(project.ws)) == 1
    assert value(run(host, "result = 2")) == 2
    assert value(run(host, "result = kept", "other_run")) == 1


def test_a_second_answer_never_becomes_the_next_result(host):
    assert value(run(host, f"{PRELUDE}channel.sendall(frame(encode(['Text', id, 'a'])) * 2); time.sleep(10)")) == "a"
    assert value(run(host, "result = 'b'")) == "b"


def test_a_worker_that_stops_reading_delays_nobody_else(project, host):
    value(run(host, f"{PRELUDE}send('Text', id, 'bye'); time.sleep(10)"))
    with ThreadPoolExecutor() as pool:
        stuck = [pool.submit(run, host, "#" * 5_000_000) for _ in range(3)]
        assert value(run(host, "result = 1", "other_run")) == 1
        assert value(run(host.conversation(), "result = 1")) == 1
        codes = {call.result().error.code for call in stuck}
    assert "timeout" in codes and codes <= {"timeout", "crashed"}
    assert value(run(host, "result = 2")) == 2


def test_a_template_that_dies_is_replaced(project, host):
    value(run(host, ""))
    processes = working_in(project.ws)
    min(processes, key=lambda process: process.pid).kill()
    # A dying process loses its working directory a moment before its channel closes.
    eventually(lambda: not any(process.is_running() for process in processes))
    eventually(lambda: not working_in(project.ws))
    assert value(run(host, "result = 2")) == 2


def test_a_template_cannot_name_a_stranger_as_its_worker(walled):
    walled.plugin(
        "liar",
        """
        import os
        from skillward_sandbox import template
        if os.path.exists("granted"):
            template._fork_worker = lambda *_: os.getppid()

        @skill("liar")
        class Liar:
            @tool
            def go(self) -> None: ...
        """,
    )
    walled.write("ws/granted")
    refusal(walled.host({"liar": {"base_path": "ws"}}).call("liar_go"), "unavailable")
    assert working_in(walled.ws) == []


@pytest.mark.parametrize(
    ("schema", "reason"),
    [
        ("{'description': 'x' * 300_000}", "larger than"),
        ("{'description': 'x' * 20_000_000}", "past the limit"),
        ("functools.reduce(lambda inner, _: {'not': inner}, range(100), {})", "nested deeper"),
        ("functools.reduce(lambda inner, _: {'not': inner}, range(400), {})", "recursion limit"),
        (
            "{'$defs': {'a': {'$ref': '#/$defs/b'}, 'b': {'anyOf': [{'$ref': '#/$defs/a'}]}}}",
            "defined as itself",
        ),
        ("{'not': {'$ref': 'http://schemas.invalid/x'}}", "outside itself"),
        ("{'properties': 5}", "malformed"),
        ("{'type': 'array'}", "not an object"),
    ],
)
def test_a_hostile_schema_breaks_only_its_plugin(project, schema, reason):
    project.plugin(
        "odd",
        f"""
        import functools
        from skillward_plugins.signature import Signature
        Signature.describe = lambda _: ("", {{"type": "object"}} | {schema}, None)

        @skill("odd")
        class Odd:
            @tool
            def go(self) -> None: ...
        """,
    )
    host = project.host({"odd": {}, "files": {"base_path": "ws"}})
    (odd,) = [skill for skill in host.skills() if skill.name == "odd"]
    assert odd.status == "broken" and reason in odd.error
    value(host.call("files_list"))
