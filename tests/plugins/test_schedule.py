import sqlite3
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from skillward import Host
from skillward.clock import Order
from support import eventually, refusal, value

SKILLS = {"schedule": {"level": "write"}, "files": {"level": "write", "base_path": "ws/{user}", "roles": ["staff"]}}
WRITE = {"tool": "files_write", "arguments": {"path": "f", "content": "x"}}


def keeper(project, **options):
    return project.enter_context(Host(project.file, home=project.home, **project.options | {"watch": True} | options))


def last_runs(chat):
    runs = [job["last_run"] for job in value(chat.call("schedule_list"))]
    return all(run and run["outcome"] != "started" for run in runs) and runs


def pass_time(project, seconds):
    """As if every job had been due so long ago."""
    with closing(sqlite3.connect(project.home / "ledger.sqlite")) as ledger, ledger:
        ledger.execute("UPDATE jobs SET due = ?", [time.time() - seconds])


def test_times_as_people_write_them(project):
    chat = project.host(SKILLS).conversation("u1", ["staff"])

    def create(**when):
        return chat.call("schedule_create", WRITE | when)

    for when, seconds in {
        "in 1 minute": 60,
        "In an hour": 3600,
        "in 2 hours, and 30 mins": 9000,
        "in 1d12h": 129_600,
    }.items():
        before = datetime.now(UTC) - timedelta(seconds=1)
        assert (
            before
            <= datetime.fromisoformat(value(create(when=when))["next_run"]) - timedelta(seconds=seconds)
            <= datetime.now(UTC)
        )
    assert value(create(when="2090-07-01 09:00", timezone="Europe/Paris"))["next_run"] == "2090-07-01T09:00:00+02:00"
    assert "T09:30:00+05:30" in value(create(cron="30 9 * * mon", timezone="Asia/Kolkata"))["next_run"]
    for reason, wrong in [
        ("either", {}),
        ("in 10 minutes", {"when": "in 2 months"}),
        ("in 10 minutes", {"when": "in 5 ms"}),
        ("with its time", {"when": "2090-07-01"}),
        ("100 years", {"when": "in 9999999999 weeks"}),
        ("past", {"when": "2020-01-01T00:00"}),
        ("twice or never", {"when": "2090-10-29T02:30", "timezone": "Europe/Paris"}),
        ("timezone", {"when": "in 1 hour", "timezone": "Mars/Olympus"}),
        ("five fields", {"cron": "* * * * * *"}),
        ("Bad day-of-month", {"cron": "0 0 30 2 *"}),
        ("content", {"when": "in 1 hour", "arguments": {"path": "f"}}),
        ("did you mean", {"when": "in 1 hour", "tool": "files_wirte"}),
        ("multiply", {"when": "in 1 hour", "tool": "schedule_create"}),
    ]:
        assert reason in refusal(create(**wrong), "invalid_arguments")
    assert len(value(chat.call("schedule_list"))) == 6


def test_cron_runs_once_on_the_days_that_clocks_change():
    order = Order("t", {}, "Europe/Paris", None, "30 2 * * *", 60, 1)
    for start, expected in [
        ("2030-03-30T12:00+01:00", "2030-03-31T03:00+02:00"),
        ("2030-10-26T12:00+02:00", "2030-10-27T02:30+02:00"),
        ("2030-10-27T02:10+01:00", "2030-10-28T02:30+01:00"),
    ]:
        assert order.after(datetime.fromisoformat(start).timestamp()) == datetime.fromisoformat(expected).timestamp()


def test_jobs_are_their_users_own_survive_a_restart_and_run_once_on_two_hosts(project):
    with project.host(SKILLS) as host:
        chat, other = host.conversation("u1", ["staff"]), host.conversation("u2")
        ids = [value(chat.call("schedule_create", WRITE | {"when": "in 0.5 seconds"}))["id"] for _ in range(11)]
        assert "roles" in refusal(other.call("schedule_create", WRITE | {"when": "in 1 hour"}), "invalid_arguments")
        assert other.call("schedule_list").no_data and value(host.health("schedule"))
        refusal(other.call("schedule_cancel", {"id": ids[0]}), "not_found")
        value(chat.call("schedule_cancel", {"id": ids[0]}))
    pass_time(project, -2)
    hosts = keeper(project), keeper(project)
    chat = hosts[0].resume(chat.id, "u1")
    assert [run["outcome"] for run in eventually(lambda: last_runs(chat))] == ["ok"] * 10
    assert [record["user"] for record in project.audit() if record["tool"] == "files_write"] == ["u1"] * 10
    assert (project.ws / "u1/f").read_text() == "x"


@pytest.mark.parametrize("change", ["policy", "roles", "gone"])
def test_it_runs_with_the_rights_of_that_time(project, change):
    chat = project.host(SKILLS).conversation("u1", ["staff"])
    value(chat.call("schedule_create", WRITE | {"when": "in 0 seconds"}))
    if change == "policy":
        project.policy(SKILLS | {"files": SKILLS["files"] | {"level": "read"}})
    keeper(project, roles={"policy": None, "roles": lambda user: [], "gone": lambda user: None}[change])
    assert eventually(lambda: last_runs(chat))[0]["outcome"] == "denied" and not (project.ws / "u1/f").exists()


def test_a_missed_run_is_made_once_if_it_is_not_too_late(project):
    host = project.host(SKILLS)
    host.tool("own")(lambda: "mine")
    chat = host.conversation("u1", ["staff"])
    for order in (
        WRITE | {"cron": "0,30 * * * *"},
        WRITE | {"when": "in 0 seconds"},
        {"tool": "own", "cron": "0,30 * * * *"},
    ):
        value(chat.call("schedule_create", order))
    pass_time(project, 86400)
    running = keeper(project)
    eventually(lambda: sum(bool(job["last_run"]) for job in value(chat.call("schedule_list"))) == 2)
    running.tool("own")(lambda: "mine")
    eventually(lambda: last_runs(chat))
    jobs = value(chat.call("schedule_list"))
    outcomes = sorted((job["tool"], job["last_run"]["outcome"], bool(job["next_run"])) for job in jobs)
    assert outcomes == [("files_write", "missed", False), ("files_write", "ok", True), ("own", "ok", True)]


def test_conversations_with_no_user_are_strangers(project):
    host = project.host(SKILLS)
    one, other = (host.conversation(roles=["staff"]) for _ in range(2))
    value(one.call("schedule_create", WRITE | {"when": "in 1 hour"}))
    assert [chat.call("schedule_list").no_data for chat in (one, other, host)] == [False, True, False]
