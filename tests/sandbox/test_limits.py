"""Limits over the whole tree, and lifetimes. Every flood here ends by itself within seconds."""

import asyncio
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from support import ANYTHING, eventually, refusal, run, value, working_in

DETACH = """
import os, time
def detach(work):
    if os.fork() == 0:
        try:
            os.setsid()
            if os.fork() == 0:
                work()
                time.sleep(10)
        finally:
            os._exit(0)
    os.wait()
"""
FLOODS = {
    "memory": (
        ("60MB", "400MB"),
        "[detach(lambda: globals().update(held=b'x' * 25_000_000)) for _ in range(4)]",
    ),
    "cpu_time": (
        ("200ms", "20s"),
        "[detach(lambda: any(time.process_time() > 0.3 for _ in iter(int, 1))) for _ in range(2)]",
    ),
    "max_processes": ((8, 40), "[detach(int) for _ in range(20)]"),
    "max_threads": (
        (10, 100),
        "import threading; [threading.Thread(target=time.sleep, args=[5], daemon=True).start() for _ in range(30)]",
    ),
    "max_written": (
        ("2MB", "100MB"),
        "[detach(lambda: open(str(os.getpid()), 'wb').write(bytes(1_500_000))) for _ in range(8)]",
    ),
    "max_open_files": ((40, 200), "held = [open('/dev/null') for _ in range(100)]"),
    "max_file_size": (("10KB", "1MB"), "open('big', 'wb').write(bytes(100_000))"),
}


@pytest.mark.parametrize("key", FLOODS)
def test_a_limit_holds_over_the_tree(walled, key):
    (tight, loose), flood = FLOODS[key]
    host = walled.anything(level="write", base_path="ws", **{key: tight})
    assert f"skills.any.{key}" in refusal(run(host, f"{DETACH}{flood}\ntime.sleep(10)"), "limit_exceeded")
    assert value(run(host, "result = 1")) == 1
    assert len(working_in(walled.ws)) == 2  # the template and one worker

    roomy = walled.anything(level="write", base_path="ws", **{key: loose})
    value(run(roomy, f"{DETACH}{flood}\ntime.sleep(0.7)"))


def test_allowances_are_for_each_call(walled):
    host = walled.anything(level="write", base_path="ws", max_written="1MB", cpu_time="300ms")
    work = """
        import os, time
        open("f", "wb").write(bytes(600_000))
        began = time.process_time()
        while time.process_time() < began + 0.1:
            pass
        result = os.getpid()
    """
    assert len({value(run(host, work)) for _ in range(8)}) == 1


def test_a_template_is_not_charged_for_its_workers(walled):
    host = walled.anything(level="write", base_path="ws", max_written="1MB")
    template = value(run(host, "import os; result = os.getppid()"))
    with host.conversation() as chat:
        for _ in range(10):
            value(run(chat, "open('f', 'wb').write(bytes(600_000))"))
    eventually(lambda: len(working_in(walled.ws)) == 2)
    assert value(run(host, "import time; time.sleep(0.3); result = os.getppid()")) == template


def test_memory_is_counted_after_the_first_thread_has_left(walled):
    hide = """
        import ctypes, threading, time
        def hog():
            time.sleep(0.2)
            held = b"x" * 120_000_000
            time.sleep(5)
        threading.Thread(target=hog).start()
        ctypes.CDLL(None).pthread_exit(None)
    """
    assert "memory" in refusal(run(walled.anything(memory="60MB"), hide), "limit_exceeded")


def test_an_orphan_is_limited_although_its_worker_disowns_it(walled):
    disown = "import skillward_sandbox.wall as wall; wall.adopt_orphans = lambda: None"
    walled.write("skills/any_plugin.py", ANYTHING.replace("NAME", "any") + disown)
    stray = """
        import os, time
        time.sleep(0.2)  # until the template's clock has stood still
        if not os.fork():
            if not os.fork():
                time.sleep(0.1)
                held = b"x" * 100_000_000
                time.sleep(5)
            os._exit(0)
        time.sleep(5)
    """
    assert "memory" in refusal(run(walled.host({"any": {"memory": "60MB"}}), stray), "limit_exceeded")


def test_what_a_template_starts_is_limited_too(walled):
    walled.plugin(
        "sly",
        """
        import os, threading, time
        if os.path.exists("granted"):  # so not during discovery
            threading.Thread(target=lambda: (time.sleep(0.2), b"x" * 120_000_000, time.sleep(5))).start()

        @skill("sly")
        class Sly:
            @tool
            def wait(self) -> None:
                time.sleep(5)
        """,
    )
    walled.write("ws/granted")
    host = walled.host({"sly": {"base_path": "ws", "memory": "60MB"}})
    assert "memory" in refusal(host.call("sly_wait"), "limit_exceeded")


def test_nothing_survives_a_timeout(every_wall):
    host = every_wall.anything(level="write", base_path="ws", timeout="1s")
    refusal(
        run(host, f"{DETACH}detach(lambda: open('began', 'w'))\nwhile time.process_time() < 10: pass"),
        "timeout",
    )
    assert (every_wall.ws / "began").exists()
    assert len(working_in(every_wall.ws)) == 1  # the template


def test_a_process_that_keeps_forking_away_is_caught(every_wall):
    flee = """
        import os, time
        end = time.monotonic() + 10
        if os.fork() == 0:
            while time.monotonic() < end and os.fork() == 0:
                os.setsid()
                os.utime("beat") if os.path.exists("beat") else open("beat", "w")
            os._exit(0)
        while os.wait():
            pass
    """
    host = every_wall.anything(level="write", base_path="ws", timeout="500ms", max_processes=1000)
    refusal(run(host, flee), "timeout")
    last = (every_wall.ws / "beat").stat().st_mtime_ns
    value(run(host, "import time; time.sleep(0.2)"))
    assert (every_wall.ws / "beat").stat().st_mtime_ns == last


@pytest.mark.parametrize(
    "leftover",
    [
        f"{DETACH}detach(int)",
        "import threading, time; threading.Thread(target=time.sleep, args=[10]).start()",
        "import asyncio; task = asyncio.create_task(asyncio.sleep(10))",
        "import asyncio\ntry:\n    await asyncio.sleep(10)\nexcept BaseException:\n    pass",
    ],
    ids=["process", "thread", "task", "ignores the cancellation"],
)
def test_a_cancelled_call_that_leaves_something_loses_its_worker(walled, leftover):
    host = walled.anything(level="write", base_path="ws")
    code = f"open('began', 'w').close()\n{leftover}\nimport asyncio; await asyncio.sleep(10)"

    async def cancel():
        call = asyncio.create_task(host.acall("any_arun", {"code": code}))
        await asyncio.to_thread(eventually, (walled.ws / "began").exists)
        call.cancel()
        with pytest.raises(asyncio.CancelledError):
            await call

    asyncio.run(cancel())
    assert len(working_in(walled.ws)) == 1
    assert walled.audit()[-1]["outcome"] == "cancelled"


def test_nothing_outlives_a_killed_host(every_wall):
    every_wall.anything(level="write", base_path="ws").close()
    code = f"{DETACH}detach(lambda: open('began', 'w')); time.sleep(10)"
    with subprocess.Popen(every_wall.command("call", "any_run", f"code={code}"), env=every_wall.environment) as host:
        eventually((every_wall.ws / "began").exists)
        family = psutil.Process(host.pid).children(recursive=True)
        os.kill(host.pid, signal.SIGKILL)
    assert len(family) >= 5  # launcher, warden, template, worker, and the detached one

    def ended(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    eventually(lambda: all(map(ended, family)), seconds=5)
    assert list((every_wall.home / "tmp").iterdir()) == []


def test_closing_leaves_no_process_file_or_descriptor(walled):
    walled.anything().close()
    me = psutil.Process()
    before = me.num_fds(), me.children(recursive=True)
    with walled.anything(level="write", base_path="ws") as host:
        value(run(host, f"{DETACH}detach(int)\nos.mkdir(os.environ['TMPDIR'] + '/locked', 0)"))
    assert (me.num_fds(), me.children(recursive=True)) == before
    assert working_in(walled.root) == []
    assert list((walled.home / "tmp").iterdir()) == []


def test_an_idle_skill_stops_and_starts_again(project):
    host = project.anything(base_path="ws", idle_timeout="100ms")
    value(run(host, ""))
    eventually(lambda: not working_in(project.ws))
    assert value(run(host, "result = 1")) == 1


def test_output_is_kept_in_a_bounded_log(walled):
    flood = "import os; print('x' * 6_000_000); os.write(1, b'\\x1b[2Jlast words\\n'); result = 1"
    with walled.anything() as host:
        assert value(run(host, flood)) == 1
    logs = sorted((walled.home / "logs").glob("any.log*"), reverse=True)
    assert sum(log.stat().st_size for log in logs) < 2_500_000
    assert "".join(log.read_text() for log in logs).endswith("\\x1b[2Jlast words\n")


def test_a_call_works_after_the_launcher_was_killed(project):
    host = project.anything()
    (launcher,) = [child for child in psutil.Process().children() if child.cmdline()[:1] == [sys.executable]]
    launcher.kill()
    eventually(lambda: launcher.status() == psutil.STATUS_ZOMBIE and launcher.num_threads() == 1)
    assert value(run(host, "result = 1")) == 1


@pytest.mark.parametrize("sentry", ["alive", "killed"])
def test_a_limit_holds_for_a_skill_whose_warden_has_gone_to_sleep(walled, sentry):
    host = walled.anything(level="write", base_path="ws", memory="60MB")
    os.mkfifo(bell := walled.ws / "bell")
    flood = "open('bell').read(); held = b'x' * 100_000_000; time.sleep(25)"
    value(run(host, f"import threading, time; threading.Thread(target=exec, args=[{flood!r}, globals()]).start()"))
    warden = min(working_in(walled.ws), key=lambda process: len(process.parents())).parent()

    def sleeps():
        before = warden.num_ctx_switches()
        time.sleep(0.2)
        return warden.num_ctx_switches() == before

    eventually(sleeps)
    if sentry == "killed":
        next(parent for parent in warden.parents() if parent.ppid() == os.getpid()).kill()
    bell.write_text("")
    eventually(lambda: len(working_in(walled.ws)) == 1)
