"""A Ray cluster on loopback, for a process that `cut_off` has put where no route leads out."""

import fcntl
import json
import os
import secrets
import socket
import struct
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

PORT = 6399


def cut_off(*command):
    """The command in network and PID namespaces of its own. All that it starts ends with it."""
    return ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--mount-proc", "--kill-child", *command]


def raise_loopback():
    assert [name for name, addresses in psutil.net_if_addrs().items() if any(a.netmask for a in addresses)] == [], (
        "use cut_off"
    )
    with socket.socket() as control:
        fcntl.ioctl(control, 0x8914, struct.pack("16sH22x", b"lo", 1))  # SIOCSIFFLAGS, IFF_UP


class Nodes(ExitStack):
    """Started as docs/cluster.md says. Node N has the address 127.0.0.(N+1), the label `rack=N`, and one `seat`."""

    address = f"127.0.0.2:{PORT}"

    def __init__(self, count):
        super().__init__()
        raise_loopback()
        os.environ.update(RAY_AUTH_TOKEN=secrets.token_hex(32))
        self.root = Path(
            self.enter_context(tempfile.TemporaryDirectory(prefix="r", dir="/tmp"))
        )  # sockets' paths are short
        self.temp, self._started = self.root / "ray", {}
        self.callback(lambda: [self.kill(number) for number in list(self._started)])
        for number in range(1, count + 1):
            self._start(number)
            self._await(lambda: list(self.temp.glob("session_latest/sockets/raylet*"))[number - 1 :])  # noqa: B023

    def home(self, number):
        return self.root / f"node{number}"

    def processes(self, number):
        top = psutil.Process(self._started[number].pid)
        return [top, *top.children(recursive=True)]

    def kill(self, number):
        for process in self.processes(number):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self._started.pop(number).wait()

    def _start(self, number):
        role = ["--head", f"--port={PORT}", "--no-monitor", f"--temp-dir={self.temp}"]
        command = [
            *(sys.executable, "-m", "skillward", "node"),
            *(role if number == 1 else [f"--address={self.address}"]),
            *(f"--ip=127.0.0.{number + 1}", "--num-cpus=1", "--object-store-memory=100000000"),
            *(f"--min-worker-port={10002 + 100 * number}", f"--max-worker-port={10099 + 100 * number}"),
            *(f"--labels=rack={number}", f"--resources={json.dumps({'seat': 1})}"),
        ]
        environment = os.environ | {
            "SKILLWARD_HOME": str(self.home(number)),
        }
        with (self.root / f"{number}.log").open("w") as log:
            self._started[number] = subprocess.Popen(command, env=environment, stdout=log, stderr=log, cwd=self.root)

    def _await(self, condition):
        deadline = time.monotonic() + 90
        while not condition():
            logs = "\n".join(log.read_text() for log in self.root.glob("*.log"))
            assert time.monotonic() < deadline and all(node.poll() is None for node in self._started.values()), logs
            time.sleep(0.05)
