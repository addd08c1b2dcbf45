"""Two hosts call on one state folder, and each is killed at a random moment. benchmarks/audit.py runs it at length."""

import random
import subprocess
import sys
import time
from contextlib import ExitStack

from skillward.audit import History
from skillward.home import Home
from support import Project, eventually

PLUGIN = """
@skill("s")
class S:
    @tool
    def look(self, n: str): ...

    @tool(level="write")
    def change(self, n: str): ...
"""
HOST = """
import itertools, os, sys
from skillward import Host

host, returned = Host(sys.argv[1]), os.open(sys.argv[2], os.O_WRONLY)
host.call("s_look", {"n": "warm"})
print(flush=True)
input()
for number in itertools.count():
    n = f"{os.path.basename(sys.argv[2])}-{number}"
    assert host.call("s_change" if number % 2 else "s_look", {"n": n}).ok
    os.write(returned, f"{n}\\n".encode())
"""


def kill_hosts(folder, kills):
    """Returns how many calls had returned."""
    chance, project, total = random.Random(1), Project(folder), 0
    project.plugin("s", PLUGIN)
    project.policy({"s": {"level": "write"}}, audit={"max_size": "16MB"})  # which rotates every megabyte
    history, pipes = History(Home(project.home)), {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    for pair in range(kills // 2):
        position, hosts = history.position(), {}
        with ExitStack() as stack:
            for returned in (project.write(f"returned/{pair}a"), project.write(f"returned/{pair}b")):
                command = [sys.executable, "-c", HOST, project.file, returned]
                hosts[returned] = stack.enter_context(subprocess.Popen(command, env=project.environment, **pipes))
                stack.callback(hosts[returned].kill)
            assert all(host.stdout.readline() for host in hosts.values())
            for host in hosts.values():
                host.stdin.write(b"\n")
                host.stdin.flush()
            for returned in hosts:
                eventually(returned.read_text)
            for returned, host in hosts.items():
                time.sleep(chance.uniform(0, 0.05))
                host.kill()
                assert host.wait() == -9
                recorded = {r.arguments["n"] for r in history.records(after=position) if r.event == "call"}
                calls = set(returned.read_text().split("\n")[:-1])
                assert calls <= recorded
                assert history.verify().fault is None
                total += len(calls)
    return total
