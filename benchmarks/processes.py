"""Calls that need a new process, beside a forkserver and bubblewrap."""

import multiprocessing
import subprocess
import sys
from functools import partial

from rounds import ADD, ok

BUBBLEWRAP = ["bwrap", "--unshare-all", "--die-with-parent", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"]
SHELL = {"shell": {"level": "execute", "commands": {"allow": ["true"]}}}
TRUE = {"command": "/usr/bin/true"}  # the program, and not the shell's own
run = partial(subprocess.run, check=True, capture_output=True)


def rows(bench):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["pydantic.main", "pkgutil"])
    vars(sys.modules["__main__"]).pop("__file__", None)  # or each of its children would import this script again

    def forked():
        (process := context.Process(target=abs, args=[1])).start()
        process.join()

    with bench.host({"bench": {"isolation": "call"}}) as host:
        fresh = lambda: ok(host.call("bench_add", ADD))  # noqa: E731
        yield bench.compare("A process for each call; forkserver", fresh, forked, count=100, target=0.5)
        anew = partial(run, [*BUBBLEWRAP, sys.executable, "-c", "from pydantic import BaseModel; print(1 + 2)"])
        yield bench.compare("The same; bubblewrap and a new Python", fresh, anew, count=20, rounds=3, target=0.02)

    with bench.host({"bench": {}} | SHELL) as host:

        def new_conversation():
            with host.conversation("u1") as chat:
                ok(chat.call("bench_add", ADD))

        yield bench.compare(
            "A new conversation's first call; forkserver", new_conversation, forked, count=100, target=1
        )
        ours, peer = lambda: ok(host.call("shell_exec", TRUE)), partial(run, [*BUBBLEWRAP, TRUE["command"]])
        yield bench.compare("`shell_exec` of `true`; bubblewrap", ours, peer, count=50, target=0.5)


def beside(bench):
    from sandlock import Sandbox

    def sandlock():
        assert Sandbox(fs_readable=["/usr", "/lib", "/lib64", "/etc"]).run([TRUE["command"]], timeout=30).success

    with bench.host(SHELL) as host:
        yield bench.compare(
            "`shell_exec` of `true`; sandlock", lambda: ok(host.call("shell_exec", TRUE)), sandlock, count=50
        )
