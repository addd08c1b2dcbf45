"""Queries give what a plain pass over the records gives, whatever state the index is in."""

import json
import math
import random
import threading
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from skillward.audit import Filter, History, index
from skillward.audit.records import Record, encode
from skillward.audit.writer import Writer
from skillward.home import Home
from support import eventually

START = datetime(2026, 1, 1, tzinfo=UTC)
FILTERS = [
    Filter(),
    Filter(skill="a"),
    Filter(tool="b_y", outcome="denied"),
    Filter(tool="a_x"),
    Filter(user="u3", skill="b"),
    Filter(user="nobody"),
    Filter(since=START + timedelta(seconds=100), until=START + timedelta(seconds=400)),
]


def fill(home, count, seed=1):
    chance = random.Random(seed)
    with closing(Writer(home)) as writer:
        writer.bound(1_000_000, None)
        for n in range(count):
            skill, outcome = chance.choice("ab"), chance.choice(["ok"] * 5 + ["denied", "timeout", "not_found"])
            record = Record(2, START + timedelta(seconds=n), "call", f"u{chance.randrange(9)}", outcome, f"no {n}")
            record.tool, record.skill = f"{skill}_{chance.choice('xy')}", None if outcome == "not_found" else skill
            record.duration_ms, record.memory = chance.uniform(1, 500), chance.randrange(10**8)
            writer.append(encode(record))


def check(home, filters=FILTERS):
    paths = [*sorted(home.audit_folder.glob("*.jsonl")), home.audit]
    everything, history = [json.loads(line) for path in paths for line in path.read_bytes().splitlines()], History(home)
    for where in filters:
        since, until = where.span
        expected = [r for r in everything if all(r.get(name) == value for name, value in where.terms.items())]
        expected = [r for r in expected if since <= datetime.fromisoformat(r["time"]).timestamp() < until]
        assert [r.seq for r in history.records(where)] == [r["seq"] for r in expected]
        assert [r.seq for r in history.records(where, last=7, after=5)] == [r["seq"] for r in expected if r["seq"] > 5][
            -7:
        ]
        calls, stats = [r for r in expected if r["event"] == "call"], history.stats(where)
        assert sum(row.calls for row in stats) == len(calls)
        for row in filter(lambda row: row.skill, stats):
            own = [r for r in calls if (r.get("skill"), r["tool"]) == (row.skill, row.tool)]
            outcomes, ran = (
                [r["outcome"] for r in own],
                sorted(r["duration_ms"] for r in own if r["outcome"] != "denied"),
            )
            assert (row.denials, row.failures) == (outcomes.count("denied"), outcomes.count("timeout"))
            assert row.memory == max(r["memory"] for r in own)
            exact = [ran[math.ceil(len(ran) * percent / 100) - 1] if ran else 0 for percent in (50, 95, 99)]
            assert [row.p50_ms or 0, row.p95_ms or 0, row.p99_ms or 0] == pytest.approx(exact, rel=0.011)
        groups, failed = history.errors(where), [r for r in calls if r["outcome"] != "ok"]
        assert sum(group.count for group in groups) == len(failed) and len(groups) <= 9
        assert [group.latest.seq for group in groups[:1]] == [r["seq"] for r in failed[-1:]]


def test_answers_do_not_depend_on_the_index(tmp_path, monkeypatch):
    monkeypatch.setattr(index, "BLOCK", 20_000)
    fill(home := Home(tmp_path), 700)
    check(home)
    buckets = History(home).timeline(
        Filter(since=START - timedelta(seconds=30), until=START + timedelta(minutes=13)), 60
    )
    assert [bucket.calls for bucket in buckets] == [0, *[60] * 11, 40, 0]
    assert sum(bucket.denials for bucket in buckets) == sum(row.denials for row in History(home).stats())

    (file,) = (tmp_path / "cache").iterdir()
    sound = file.read_bytes()
    assert file.stat().st_mode & 0o777 == 0o600 and len(sound) > 30_000
    for damaged in (b"not a database" * 99, sound[:12_288] + bytes(len(sound) - 12_288)):
        file.write_bytes(damaged)
        check(home, FILTERS[:3])
    lines = home.audit.read_bytes().splitlines(keepends=True)
    home.audit.write_bytes(b"".join(lines[:3] + lines[9:]))  # behind the index's back
    check(home, FILTERS[:3])
    file.unlink()
    file.mkdir()  # so that none can be made
    check(home, FILTERS[:3])


def test_a_tool_that_fails_in_endless_ways_makes_few_groups(tmp_path, monkeypatch):
    monkeypatch.setattr(index, "BLOCK", 20_000)
    with closing(Writer(home := Home(tmp_path))) as writer:
        for n in range(300):
            writer.append(encode(Record(2, START, "call", None, "tool_error", "x" * n, "t")))
    groups = History(home).errors()
    assert sum(group.count for group in groups) == 300 and len(groups) <= 51 and sum(g.mixed for g in groups) == 1


def test_a_host_has_the_index_made_beside_it_and_a_follower_crosses_rotations(tmp_path, monkeypatch):
    monkeypatch.setattr("skillward.audit.writer.INDEX_EVERY", 200)
    home, stop = Home(tmp_path), threading.Event()
    follower = History(home).follow(Filter(user="u"), stop=stop)
    with closing(Writer(home)) as writer:
        writer.bound(200_000, None)
        for n in range(300):
            writer.append(encode(Record(2, START, "call", "uv"[n % 2], "ok", str(n))))
        eventually(lambda: any(path.stat().st_size for path in tmp_path.glob("cache/*.sqlite")), 60)
    stop.set()
    assert [int(record.message) for record in follower] == list(range(0, 300, 2))
