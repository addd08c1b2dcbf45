"""The log on disk: the chain, its writers, its bounds, and the log of version 1."""

import hashlib
import json
import os
import subprocess
import sys
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from killing import kill_hosts
from skillward import Policy
from skillward.audit import AuditLog, Filter, History, files
from skillward.audit.chain import ORIGIN, chained
from skillward.audit.records import Record, encode
from skillward.audit.writer import Writer
from skillward.home import Home
from skillward.vault import Vault


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path / "home")


def record(n, days_ago=0, **more):
    time = datetime.now(UTC) - timedelta(days=days_ago)
    return encode(Record(2, time, "call", None, "ok", None, "t", arguments={"n": n, **more}))


def write(home, numbers, max_size=10**9, retention=None, days_ago=0):
    with closing(Writer(home)) as writer:
        writer.bound(max_size, retention)
        for n in numbers:
            writer.append(record(n, days_ago))


def numbers(home):
    return [record.arguments["n"] for record in History(home).records(Filter(event="call"))]


def fault(home, head=None):
    found = History(home).verify(head).fault
    return found and (found.kind, found.seq)


def test_the_chain_is_as_the_docs_say_and_verify_names_the_first_fault(home):
    write(home, range(6))
    lines, previous = home.audit.read_bytes().splitlines(keepends=True), "0" * 64
    for line in lines:
        previous = hashlib.sha256(previous.encode() + line.rpartition(b',"hash":')[0]).hexdigest()
        assert json.loads(line)["hash"] == previous
    head = History(home).verify().head
    assert (head, fault(home, head), fault(home, f" {previous.upper()}\r\n")) == (f"6:{previous}", None, None)

    a, b, c, d, e, f = lines
    for edited, expected in [
        ([a, b, c.replace(b'"n":2', b'"n":7'), d, f], ("changed", 3)),
        ([a, b, c.replace(b'"seq":3', b'"seq":9'), d, e, f], ("changed", 3)),
        ([a, b, c[:50] + b"\n", d, e, f], ("changed", 3)),
        ([a, b, c, d, e, f.replace(b'"ok"', b'"no"').strip()], ("changed", 6)),
        ([a, b, e, f], ("removed", 3)),
        ([b, c, d, e, f], ("removed", 1)),
        ([a, d, c, b, e, f], ("reordered", 2)),
        ([b, a, c, d, e, f], ("reordered", 1)),
        ([a, b, b, c, d, e, f], ("inserted", 3)),
    ]:
        home.audit.write_bytes(b"".join(edited))
        assert fault(home) == expected

    # Only a head that was kept elsewhere shows these two.
    home.audit.write_bytes(a + b + c)
    assert (fault(home), fault(home, head)) == (None, ("removed", 4))
    write(home, range(5))
    assert (fault(home), fault(home, head), fault(home, previous)[0]) == (None, ("rewritten", 6), "rewritten")


def test_a_record_torn_at_any_byte_does_no_harm(home):
    with closing(Writer(home)) as writer:
        writer.append(record(0))
        forged = json.loads(record(9)) | {"seq": 77, "hash": "a" * 64}  # an argument that looks like a whole line
        writer.append(record(1, forged=forged))
    whole = home.audit.read_bytes()
    for cut in range(whole.index(b"\n") + 2, len(whole)):
        home.audit.write_bytes(whole[:cut])
        assert fault(home) is None
        write(home, [2])
        records = [json.loads(line) for line in home.audit.read_bytes().splitlines()]
        assert fault(home) is None and records[-1]["seq"] == 3
        assert records[1].get("arguments") or whole[:cut].endswith(records[1]["detail"]["torn"].encode())
    assert numbers(home) == [0, 1, 2]  # the last cut took only the newline


def test_size_is_bounded_and_only_the_bound_may_delete(home):
    write(home, range(50), max_size=64_000)
    early = History(home).verify().head
    write(home, range(50, 1500), max_size=64_000)
    assert 50_000 < sum(path.stat().st_size for path in home.root.rglob("*.jsonl")) < 65_000
    kept = numbers(home)
    assert kept == list(range(kept[0], 1500)) and fault(home) is None
    assert "proves nothing" in History(home).verify(early).fault.message
    older = files.older_paths(home)
    for before, path in ((older[4], older[5]), (None, older[0])):
        first = json.loads(path.read_bytes().splitlines()[0])["seq"]
        path.unlink()
        assert fault(home) == ("removed", int(before.stem) + 1 if before else first)


def test_a_policy_that_chose_no_size_does_not_cut_a_log_that_another_wants_large(home):
    def open_with(policy):
        with closing(AuditLog(home, None, Vault(policy, None))) as log:
            log.adopt(policy)

    open_with(Policy(audit={"max_size": "5GB"}))
    (large := files.older_path(home, 1)).touch()
    os.truncate(large, 2 * 10**9)  # sparse
    with large.open("ab") as file:
        file.write(b"\n" + chained(record(0), 1, ORIGIN.hash)[0])
    open_with(Policy())
    assert large.exists()
    open_with(Policy(audit={"max_size": "1GB"}))
    assert not large.exists()


def test_retention_takes_old_records_and_no_young_one(home):
    write(home, range(3), days_ago=40)
    write(home, [3], retention=30 * 86400, days_ago=20)
    assert numbers(home) == [3]
    write(home, [4], retention=30 * 86400)
    assert (numbers(home), fault(home)) == ([3, 4], None)


def test_a_log_of_version_1_is_read_whole_and_carried_forward(home):
    old = b'{"version":1,"time":"2026-01-01T00:00:00Z","event":"call","user":null,"outcome":"ok","message":null,"tool":"t","conversation":"c","arguments":{"n":%d},"duration_ms":1.5,"skill":"s"}\n'
    stored = b"".join(old % n for n in range(500)) + old[:30] + old % 500 + old[:40]  # with two torn records
    home.folder()
    home.audit.write_bytes(stored)
    assert (numbers(home), fault(home)) == (list(range(501)), None)
    assert json.loads(encode(next(History(home).records()))) == json.loads(old % 0)

    write(home, [501], max_size=64_000)
    assert (numbers(home), fault(home)) == (list(range(502)), None)
    (kept := files.older_path(home, 0)).write_bytes(stored.replace(b'"n":3}', b'"n":4}'))
    assert fault(home) == ("changed", 0)
    kept.unlink()
    assert fault(home) == ("removed", 0)

    kept.write_bytes(stored)
    home.audit.unlink()  # as after a kill in the middle of the migration
    write(home, [501])
    assert "version_1" in home.audit.read_text()
    write(home, range(502, 1500), max_size=64_000)
    assert kept.read_bytes() == stored and fault(home) is None  # though it is past the size by itself
    write(home, [1500], retention=86400)
    assert not kept.exists() and fault(home) is None


FORKS = """
import os, sys, threading
from skillward.audit.records import Record, encode
from skillward.audit.writer import Writer
from skillward.home import Home
from datetime import UTC, datetime

def add(name):
    for n in range(2000):
        writer.append(encode(Record(2, datetime.now(UTC), "call", None, "ok", None, arguments={"n": f"{name}-{n}"})))

sys.setswitchinterval(1e-5)
writer = Writer(Home(sys.argv[1]))
writer.bound(8e6, None)
writer.ready()
busy = threading.Thread(target=add, args=["parent"])
busy.start()
for child in range(3):
    if not os.fork():
        threads = [threading.Thread(target=add, args=[f"{child}{thread}"]) for thread in range(2)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
        os._exit(0)
assert not any(os.wait()[1] for child in range(3))
"""


def test_threads_and_forks_of_one_writer_make_one_chain(home):
    subprocess.run([sys.executable, "-c", FORKS, home.root], check=True, timeout=60)
    found = numbers(home)
    assert len(found) == len(set(found)) == 14_000 and len(files.older_paths(home)) > 3 and fault(home) is None


KILLS = """
import os, signal, sys
from datetime import UTC, datetime
from skillward.audit import History
from skillward.audit.records import Record, encode
from skillward.audit.writer import Writer
from skillward.home import Home

def die_at(step):
    def count(frame, event, function):
        nonlocal step
        if event == "c_return" and function.__module__ == "posix" and not (step := step - 1):
            os.kill(os.getpid(), signal.SIGKILL)
    sys.setprofile(count)

def add(writer):
    writer.append(encode(Record(2, datetime.now(UTC), "call", None, "ok", "x" * 4096)))

home = Home(sys.argv[1])
other, history = Writer(home), History(home)
other.bound(12_000, None)
for step in range(1, 1000):
    add(other)
    if not os.fork():
        die_at(step)
        add(other)
        os._exit(0)
    survived = not os.wait()[1]
    assert history.verify().fault is None
    add(other)
    assert history.verify().fault is None
    if survived:
        break
print(step)
"""


def test_a_kill_at_each_step_of_a_rotation_leaves_a_log_that_goes_on(home):
    assert 30 < int(subprocess.check_output([sys.executable, "-c", KILLS, home.root], timeout=60)) < 999


def test_killed_hosts_lose_no_returned_call(tmp_path):
    assert kill_hosts(tmp_path, 4) >= 4


def test_a_running_writer_outlives_what_people_do_to_the_file(home, monkeypatch):
    monkeypatch.setattr("skillward.audit.writer._LOOK_EVERY", 0)
    monkeypatch.setattr(files, "PATIENCE", 0.01)
    with closing(Writer(home)) as writer:
        writer.append(record(0))
        home.audit.unlink()
        writer.append(record(1))
        assert (numbers(home), fault(home)) == ([1], ("removed", 1))
        files.lock(held := os.open(home.root, os.O_RDONLY))
        with pytest.raises(OSError, match="lock"):
            writer.ready()
        os.close(held)
        writer.append(record(2))
        assert numbers(home) == [1, 2]
