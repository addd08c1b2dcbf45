"""The clock: it keeps the calls that the `schedule` skill was asked for, and makes each when it is due.

A run is struck from the ledger before it begins. So however many hosts share it, none is made twice.
"""

import logging
import secrets
import threading
import time
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any
from zoneinfo import ZoneInfo

import msgspec
from cronsim import CronSim, CronSimError
from msgspec.structs import replace

from skillward import wire
from skillward.approvals import LATER
from skillward.party import Identity, Party
from skillward.result import Result, failed
from skillward.skills import Skill
from skillward.ticket import Ticket
from skillward.waiting import IN_THREAD, finish

if TYPE_CHECKING:
    from skillward.live import Live

_SKILL = "skillward_plugins.builtin.schedule"
_LOOK_INTERVAL = 1.0  # another process may have added a job
_AT_ONCE, _ENDED_KEPT, _MAX_ARGUMENTS, _MAX_TEXT = 64, 20, 100_000, 2000

_log = logging.getLogger("skillward")


class Order(msgspec.Struct, frozen=True):
    """What the skill asks for."""

    tool: str
    arguments: dict[str, Any]
    timezone: str
    at: Annotated[float, msgspec.Meta(ge=0, lt=1e11)] | None
    cron: Annotated[str, msgspec.Meta(max_length=200)] | None
    grace: float  # how late a run may be
    max_jobs: int

    def after(self, moment: float) -> float | None:
        """When it next comes round."""
        if self.cron is None:
            return None
        times = CronSim(self.cron, datetime.fromtimestamp(moment, ZoneInfo(self.timezone)))
        return next((due for due in map(datetime.timestamp, times) if due > moment), None)


class Run(msgspec.Struct, frozen=True):
    at: float
    outcome: str
    text: str


class Job(msgspec.Struct, frozen=True):
    order: Order
    who: Identity
    is_applications: bool  # then only a host that has the tool may take it
    stranger: str | None
    last: Run | None = None


_encode, _decode = msgspec.json.encode, msgspec.json.Decoder(Job).decode


def is_schedule(skill: Skill) -> bool:
    return bool(skill.source and skill.source.kind == "builtin" and skill.source.target == _SKILL)


class Clock:
    def __init__(self, live: "Live") -> None:
        self._live, self._ledger = live, live.path.ledger
        self._policy = str(live.policy.file or live.policy.folder)
        self._wake, self._stopped = threading.Event(), False
        self._thread: threading.Thread | None = None
        self._running: set[str] = set()

    def start(self) -> None:
        """Unless the skill is off. Its jobs then stay, and wait."""
        if self._thread is None and self._live.keeps_time and self._skill():
            self._thread = threading.Thread(target=self._keep_time, name="skillward", daemon=True)
            self._thread.start()

    def stop(self) -> None:
        self._stopped = True
        self._wake.set()
        if self._thread and self._thread is not threading.current_thread():
            self._thread.join()

    def answer(self, party: Party, request: str, arguments: Any) -> Result:
        """All that the skill may ask. Whose jobs they are is never its to say."""
        try:
            if request == "add":
                return Result(self._add(party, msgspec.convert(arguments, Order)), "")
            jobs = self._jobs(party)
            if request == "cancel":
                jobs = [job for job in jobs if job[0] == arguments["id"]]
                with self._ledger.change(durable=True) as ledger:
                    ledger.executemany("DELETE FROM jobs WHERE id = ?", [job[:1] for job in jobs])
            return Result([_report(*job) for job in jobs], "")
        except CronSimError as error:
            return failed("invalid_arguments", f"cron: {error}; give minute, hour, day, month and weekday")
        except (ValueError, LookupError, TypeError) as error:
            return failed("invalid_arguments", str(error))
        except OSError as error:
            return failed("unavailable", str(error))

    def _skill(self) -> Skill | None:
        return next(filter(is_schedule, self._live.path.router.enabled(None)), None)

    def _jobs(self, party: Party) -> list[tuple[str, float | None, Job]]:
        query = "SELECT id, due, job FROM jobs WHERE policy = ? AND user IS ? ORDER BY due IS NULL, due, rowid DESC"
        jobs = [(id, due, _decode(data)) for id, due, data in self._ledger.read(query, self._policy, party.who.user)]
        # Under narrower scopes or another profile, the same user may have no right to what a job returned.
        return [job for job in jobs if _reaches(party.who, job[2].who) and party.stranger in (None, job[2].stranger)]

    def _add(self, party: Party, order: Order) -> dict[str, Any]:
        router = self._live.path.router
        if (route := router.find(order.tool, order.arguments, party)) is None:
            raise ValueError(f"tool: {router.unknown(order.tool, order.arguments, party).text}")
        if not route.decision.allowed or is_schedule(route.skill):
            why = (
                "it could multiply itself"
                if route.decision.allowed
                else route.decision.explain(route.key, router.label)
            )
            raise ValueError(f"tool: {order.tool} cannot be scheduled: {why}")
        schema, given = route.tool.input_schema, order.arguments.keys()
        unknown = given - schema.get("properties", {}).keys() if schema.get("additionalProperties") is False else ()
        if wrong := sorted({*unknown, *(set(schema.get("required", ())) - given)}):
            raise ValueError(f"arguments: missing or unknown for {order.tool}: {', '.join(wrong):.500}")
        if len(wire.pack(order.arguments)) > _MAX_ARGUMENTS:
            raise ValueError(f"arguments: a scheduled call's may take {_MAX_ARGUMENTS:,} bytes")
        if (due := order.after(time.time()) if order.cron else order.at) is None:
            raise ValueError("cron: that time never comes")
        id, job, owner = (
            secrets.token_hex(6),
            Job(order, party.who, route.tool.is_applications, party.stranger),
            [self._policy, party.who.user],
        )
        with self._ledger.change(durable=True) as ledger:
            mine = "FROM jobs WHERE policy = ? AND user IS ?"
            if ledger.execute(f"SELECT count(due) {mine}", owner).fetchone()[0] >= order.max_jobs:
                raise ValueError(f"{order.max_jobs} calls are scheduled already; cancel one first")
            ended = f"SELECT id {mine} AND due IS NULL ORDER BY rowid DESC LIMIT -1 OFFSET {_ENDED_KEPT}"
            ledger.execute(f"DELETE FROM jobs WHERE id IN ({ended})", owner)
            ledger.execute("INSERT INTO jobs VALUES (?, ?, ?, ?, ?)", [id, *owner, due, _encode(job)])
        self._wake.set()
        return _report(id, due, job)

    def _keep_time(self) -> None:
        while not self._stopped:
            self._wake.clear()
            wait = _LOOK_INTERVAL
            try:
                query = "SELECT id, due, job FROM jobs WHERE policy = ? AND due <= ? ORDER BY due"
                for id, due, data in self._ledger.read(query, self._policy, time.time() + wait):
                    if due > time.time():
                        wait = due - time.time()
                        break
                    self._take(id, due, _decode(data))
            except Exception:
                _log.exception("scheduled calls cannot be made; trying again in a minute")
                wait = 60
            self._wake.wait(wait)

    def _take(self, id: str, due: float, job: Job) -> None:
        order, now, path = job.order, time.time(), self._live.path
        if path.outdated():
            path.refresh()
        elsewhere = job.is_applications and order.tool not in path.application.functions
        elsewhere |= not self._live.can_judge(job.who)
        if elsewhere or id in self._running or len(self._running) >= _AT_ONCE or self._stopped or not self._skill():
            return
        in_time = due >= now - order.grace or (order.after(now - order.grace) or now + 1) <= now
        last = (
            Run(now, "started", "It still runs, or was cut off.")
            if in_time
            else Run(due, "missed", "No host ran in time.")
        )
        with self._ledger.change(durable=True) as ledger:
            values = [order.after(now), _encode(replace(job, last=last)), id, due]
            if not ledger.execute("UPDATE jobs SET due = ?, job = ? WHERE id = ? AND due = ?", values).rowcount:
                return
        path.audit.event("schedule", job.who.user, "ok" if in_time else "missed", f"{id} was due", order.tool)
        if in_time:
            self._running.add(id)
            threading.Thread(target=self._run, args=[id, job, now], name="skillward", daemon=True).start()

    def _run(self, id: str, job: Job, now: float) -> None:
        try:
            result = self._call(job)
        except Exception as error:  # of one of the application's callbacks
            _log.exception("the scheduled call %s failed", id)
            result = failed("unavailable", f"the application raised {type(error).__name__}")
        last = Run(now, result.error.code if result.error else "ok", result.text[:_MAX_TEXT])
        with suppress(OSError), self._ledger.change() as ledger:
            ledger.execute("UPDATE jobs SET job = ? WHERE id = ?", [_encode(replace(job, last=last)), id])
        self._running.discard(id)

    def _call(self, job: Job) -> Result:
        path, who = self._live.path, self._live.as_of_now(job.who)
        party = Party(who or job.who, self._live.approve or LATER)
        if who is None or not any(is_schedule(route.skill) for route in path.router.offered(party)):
            path.audit.event(
                "schedule", job.who.user, "denied", why := "its creator has lost their access", job.order.tool
            )
            return failed("denied", why)
        try:
            return finish(path.call(Ticket(job.order.tool, job.order.arguments, party, IN_THREAD)))
        finally:
            path.runner.end_conversation(party.caller.conversation)


def _reaches(who: Identity, creator: Identity) -> bool:
    scopes = who.scopes is None or (creator.scopes is not None and set(creator.scopes) <= set(who.scopes))
    return who.attributes == creator.attributes and who.agent in (None, creator.agent) and scopes


def _report(id: str, due: float | None, job: Job) -> dict[str, Any]:
    def spelled(moment: float) -> str:
        return datetime.fromtimestamp(moment, ZoneInfo(order.timezone)).isoformat(timespec="seconds")

    order, last = job.order, job.last
    about = {"id": id, "tool": order.tool, "arguments": order.arguments, "cron": order.cron, "timezone": order.timezone}
    ran = last and {"at": spelled(last.at), "outcome": last.outcome, "text": last.text}
    return about | {"next_run": due and spelled(due), "last_run": ran}
