"""Which skills keep crashing, and for whom. The audit log knows this of every host on the state folder."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from skillward.audit import Filter, History, Record
from skillward.backoff import TOLERATED

_RECENT = timedelta(minutes=10)  # as long as a host remembers a crash
_SEARCHED, _LOOKED_BACK, _FOLLOWED = 5000, 200, 20  # records of failures; later calls; users of one skill
_BYSTANDER = ("killed to stop another call", "so it was stopped at once")  # the host ended those workers
_NEVER_RAN = {"denied", "rate_limited", "approval_required", "unavailable", "invalid_arguments", "cancelled", "crashed"}


@dataclass(frozen=True)
class Crashes:
    """`everybody`: its latest calls all crashed, and they were not all one user's."""

    users: list[str | None]
    everybody: bool
    last: Record

    def affects(self, user: str | None) -> bool:
        return self.everybody or user in self.users

    @property
    def message(self) -> str:
        named = [user or "callers with no user" for user in self.users]
        whom = ", ".join(named[:3]) + " and others" * (len(named) > 3)
        how = "crashing" if self.last.outcome == "crashed" else "failing to start"
        return f"it keeps {how}{f' for {whom}' * (not self.everybody)}. The last time: {self.last.message}"


def crashing(history: History) -> dict[str, Crashes]:
    """By the skill's table in the policy."""
    since, failures = datetime.now(UTC) - _RECENT, defaultdict(list)
    for outcome in ("crashed", "unavailable"):
        # Asking the index for the event too would make it walk every call.
        for record in history.records(Filter(outcome=outcome, since=since), last=_SEARCHED):
            if record.skill and record.event == "call" and _is_crash(record):
                failures[record.skill].append(record)
    verdicts = {skill: _judge(history, skill, records) for skill, records in failures.items()}
    return {skill: crashes for skill, crashes in verdicts.items() if crashes}


def _judge(history: History, skill: str, failures: list[Record]) -> Crashes | None:
    def streak(crashes: list[Record], *user: str | None) -> list[Record]:
        """Those since the last call that ran to its end; or none, if they are too few."""
        if len(crashes) < TOLERATED:
            return []
        where = Filter(skill, user=user[0] if user else None, event="call", since=crashes[0].time)
        later = history.records(where, last=_LOOKED_BACK)
        good = max((r.seq for r in later if _ran(r) and (not user or r.user in user)), default=0)
        crashes = [record for record in crashes if record.seq > good]
        return crashes if len(crashes) >= TOLERATED else []

    crashes, by_user = _distinct(failures), defaultdict(list)
    for record in crashes:
        by_user[record.user].append(record)
    if len(users := list(dict.fromkeys(record.user for record in streak(crashes)))) > 1:
        return Crashes(users, True, crashes[-1])
    suspects = sorted(by_user, key=lambda user: -len(by_user[user]))[:_FOLLOWED]
    users = [user for user in suspects if streak(by_user[user], user)]
    return Crashes(users, False, by_user[users[0]][-1]) if users else None


def _is_crash(record: Record) -> bool:
    message = record.message or ""
    if _is_checkup(record) or any(phrase in message for phrase in _BYSTANDER):
        return False
    return record.outcome == "crashed" or message.partition(" ")[2].startswith("cannot run: ")


def _ran(record: Record) -> bool:
    return record.outcome not in _NEVER_RAN and not record.replayed and not _is_checkup(record)


def _is_checkup(record: Record) -> bool:
    """A health check says nothing of the calls that users make."""
    return (record.tool or "").endswith(" (health)")


def _distinct(failures: Iterable[Record]) -> list[Record]:
    """A call adds nothing if it was already running at the last crash of its user's, or of its worker."""
    kept: list[Record] = []
    ended: dict[tuple[str, str | None], datetime] = {}
    for record in sorted(failures, key=lambda record: record.seq):
        began = record.time - timedelta(milliseconds=record.duration_ms or 0)
        user, worker = ("user", record.user), ("worker", record.worker or record.conversation)
        if began >= max(ended.get(user, began), ended.get(worker, began)):
            kept.append(record)
            ended[user] = record.time
        ended[worker] = record.time
    return kept
