"""Work inside a tool, beside the same code unconfined."""

import socket
import threading
from functools import partial

from rounds import ok

WORK = """
import os, socket

def compute(n: int) -> int:
    return sum(i * i % 7 for i in range(n))

def files(folder: str) -> int:
    paths = [f"{folder}/{number}" for number in range(10_000)]
    for path in paths:
        with open(path, "wb") as file:
            file.write(b"x" * 100)
    total = 0
    for path in paths:
        with open(path, "rb") as file:
            total += len(file.read())
        os.unlink(path)
    return total

def download(port: int, size: int) -> int:
    with socket.create_connection(("127.0.0.1", port)) as connection, connection.makefile("rb") as stream:
        connection.sendall(size.to_bytes(4))
        return sum(map(len, iter(lambda: stream.read1(1 << 18), b"")))
"""
PLUGIN = f"""from skillward import skill, tool{WORK}
@skill("work")
class Work:
    compute, files, download = (staticmethod(tool(function)) for function in (compute, files, download))
"""


def send_zeros(server):
    zeros = memoryview(bytes(100_000_000))
    while True:
        with server.accept()[0] as connection:
            connection.sendall(zeros[: int.from_bytes(connection.recv(4))])


def rows(bench):
    server, plain = socket.create_server(("127.0.0.1", 0)), {}
    threading.Thread(target=send_zeros, args=[server], daemon=True).start()
    exec(WORK, plain)
    (bench.folder / "work.py").write_text(PLUGIN)
    (folder := bench.folder / "small").mkdir()
    port = server.getsockname()[1]
    rules = {"level": "write", "base_path": "small", "hosts": {"allow": [f"127.0.0.1:{port}"]}}
    with bench.host({"work": rules}, ["work.py"]) as host:
        for name, tool, arguments, count, target in (
            ("Computing", "compute", {"n": 2_000_000}, 1, 1.1),
            ("10,000 small files", "files", {"folder": str(folder)}, 1, 1.1),
            ("A 100 MB download", "download", {"port": port, "size": 100_000_000}, 1, 1.5),
            ("One connection", "download", {"port": port, "size": 1}, 50, None),
        ):
            ours, peer = partial(host.call, f"work_{tool}", arguments), partial(plain[tool], **arguments)
            assert ok(ours()) == peer()
            yield bench.compare(
                f"{name}; the same code", ours, peer, count=count, rounds=2 * bench.rounds, target=target
            )
