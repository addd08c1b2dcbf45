"""How far a skill gets past each sampled limit before it is killed. Every flood ends by itself."""

import statistics
import tempfile
from pathlib import Path

from skillward import Host, Policy

PLUGIN = """
import os, time
from skillward import skill, tool

def note(amount):
    os.pwrite(NOTES, f"{amount:12}".encode(), 0)

@skill("flood")
class Flood:
    def start(self):
        global NOTES
        NOTES = os.open("reached", os.O_WRONLY | os.O_CREAT)

    @tool
    def memory(self):
        held = []
        for megabytes in range(1, 1500):
            held.append(b"x" * 1_000_000)
            note(megabytes)

    @tool
    def cpu_time(self):
        while time.process_time() < 3:
            note(round(time.process_time() * 1000))

    @tool
    def max_processes(self):
        for count in range(2, 500):
            if os.fork() == 0:
                time.sleep(3)
                os._exit(0)
            note(count)

    @tool
    def max_written(self):
        for megabytes in range(1, 1500):
            with open(f"{os.environ['TMPDIR']}/{megabytes}", "wb") as file:
                file.write(bytes(1_000_000))
            note(megabytes)
"""
LIMITS = {
    "memory": ("128MB", 128, "MB"),
    "cpu_time": ("500ms", 500, "ms"),
    "max_processes": (64, 64, "processes"),
    "max_written": ("100MB", 100, "MB"),
}

with tempfile.TemporaryDirectory() as temp:
    (plugin := Path(temp, "flood.py")).write_text(PLUGIN)
    (work := Path(temp, "work")).mkdir()
    for key, (written, limit, unit) in LIMITS.items():
        rules = {"level": "write", "base_path": work, key: written}
        with Host(Policy(plugins=[plugin], skills={"flood": rules}), home=Path(temp, "state")) as host:
            past = []
            for _ in range(15):
                error = host.call(f"flood_{key}").error
                assert key in error.message, error
                past.append(int((work / "reached").read_text()) - limit)
        print(f"{key} = {written}: past it by {statistics.median(past)} {unit} (median), {max(past)} (most)")
