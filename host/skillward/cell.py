"""A cell: one template, for one skill and one user, and the workers that were forked from it."""

import logging
import math
import os
import threading
from collections import deque
from collections.abc import Hashable
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from time import monotonic

from skillward.audit import AuditLog
from skillward.home import Home, folder_name
from skillward.installing.store import held
from skillward.packages import reader_rules
from skillward.party import Party
from skillward.plans import Planner
from skillward.relay import Relay
from skillward.skills import Skill
from skillward.ticket import Ticket
from skillward.vault import Vault
from skillward.waiting import settle
from skillward.workers import ERROR_ROOM, SkillWorker, decode_answer
from skillward_plugins.protocol import Log, Start
from skillward_policies.secrets import SecretSource, fill_in
from skillward_sandbox.egress import Egress, Resolver
from skillward_sandbox.handles import Worker
from skillward_sandbox.text import as_text

_SPARES, _BURST = 4, 8
_ABANDONED = 5.0  # a worker that was started for one call, which was cancelled before it got there
_skill_logs = logging.getLogger("skillward.skills")
_skill_logs.addHandler(logging.NullHandler())


@dataclass(frozen=True)
class Services:
    """What every cell of a host draws on."""

    home: Home
    planner: Planner
    vault: Vault
    audit: AuditLog
    resolver: Resolver
    max_idle_workers: int
    states: Home | None  # where skills keep their state. A node that does not share the host's has no such place


class Cell:
    """Each worker has a seat: a conversation, a single call, or the one seat that all share."""

    def __init__(self, skill: Skill, party: Party | None, services: Services) -> None:
        """With no `party`, all users share it."""
        assert skill.key and skill.rules and skill.load and skill.details
        source = skill.load.source
        rules = self.rules = reader_rules(source, skill.details, skill.rules) if skill.is_package else skill.rules
        states, planner, user = services.states, services.planner, party.caller.user if party else None
        grant = planner.grant(skill.key, rules, party.folders if party else {})
        if rules.placeholders:
            for path in grant.read | grant.write:
                if not os.path.exists(path) and (path in grant.write or path == grant.base_path):
                    os.makedirs(path, exist_ok=True)

        handed: list[str] = []

        def hand_over(source: SecretSource) -> str:
            handed.append(services.vault.reveal(source, user))
            return handed[-1]

        plain = {name: value for name, value in rules.env.items() if isinstance(value, str)}
        secret = {name: hand_over(value) for name, value in rules.env.items() if name not in plain}
        identity = skill.details.about.id or skill.name
        state = ("state", folder_name(source.binding), folder_name(identity))
        shared_state = states.folder(*state) if states else None
        self._start = Start(
            0,
            "package" if skill.is_package else skill.name,
            fill_in(rules.config, hand_over),
            grant,
            str(shared_state or ""),
            secret,
        )

        own_state = states.folder(*state, party.caller.folder) if states and party else shared_state
        plan, self.carve_outs = planner.plan(grant, skill.load, own_state, plain)
        self._start.grant = self.carve_outs.widen(grant)
        relay = Relay(grant, list(rules.secrets.values()), services.vault, user)
        egress = Egress(grant, services.resolver, partial(services.audit.connection, grant, user), relay.serve)
        self._holding = ExitStack()
        try:
            if source.stored:  # so that an upgrade leaves this version in place while it runs
                self._holding.enter_context(held(source.stored))
            self._template = planner.launcher.launch(plan, egress.serve)
            self._template.mask(handed)
        except BaseException:
            self.carve_outs.close()
            self._holding.close()
            raise
        self._log, self._on_log = plan.log, partial(_pass_on, skill.name, user, services.vault)
        self._lock = threading.Lock()
        self._seats: dict[Hashable, SkillWorker] = {}
        self._starting: dict[Hashable, Future[SkillWorker]] = {}
        self._spares: deque[Worker] = deque()
        self._forks = deque([-math.inf] * _BURST, _BURST)  # when the latest were asked for
        self.last_used = monotonic()

    def ready(self, seat: Hashable) -> SkillWorker | None:
        """The seat's worker, if a call can go to it right now."""
        with self._lock:
            if (worker := self._seats.get(seat)) is None:
                return None
            self.last_used = worker.last_used = monotonic()
        return worker if worker.link.alive() else None

    def seat(self, seat: Hashable) -> SkillWorker:
        """The seat's worker, started if need be. Those who come meanwhile share the outcome.

        Raises `Unavailable`, or OSError if the template has ended.
        """
        mine: Future[SkillWorker] = Future()
        with self._lock:
            outcome = self._starting.setdefault(seat, mine)
        if outcome is mine:
            settle(mine, partial(self._fill, seat))
            with self._lock:
                del self._starting[seat]
        return outcome.result()

    def vacate(self, seat: Hashable) -> None:
        with self._lock:
            worker = self._seats.pop(seat, None)
        if worker:
            worker.release()

    @property
    def size(self) -> int:
        return len(self._seats) or 1

    def idle_since(self) -> list[float]:
        """When each idle worker was last used. A cell with none at all counts as one."""
        with self._lock:
            workers = self._seats.values()
            return [worker.last_used for worker in workers if not worker.link.busy] if workers else [self.last_used]

    def tidy(self, idle: float) -> bool:
        """Stop the workers that have been idle for so long. Returns whether the whole cell has."""
        with self._lock:
            limit = monotonic() - idle
            unwanted = max(limit, monotonic() - _ABANDONED) if self.rules.isolation == "call" else limit
            seats = [
                seat
                for seat, worker in self._seats.items()
                if not worker.link.busy and (worker.last_used < unwanted or worker.link.fault)
            ]
            workers = [self._seats.pop(seat) for seat in seats]
            while self._spares and not self._is_busy():
                self._spares.pop().release()
            unused = not self._seats and not self._starting and self.last_used < limit
        for worker in workers:
            worker.release()
        return unused

    def release(self) -> None:
        for seat in list(self._seats):
            self.vacate(seat)
        while self._spares:
            self._spares.pop().release()
        self._template.release()
        self.carve_outs.close()

    def close(self) -> None:
        self.release()
        self._template.close()
        self._holding.close()

    def _fill(self, seat: Hashable) -> SkillWorker:
        if worker := self.ready(seat):
            return worker
        self.vacate(seat)
        worker = SkillWorker(self._fork(), self._start, self.rules.start_timeout, self._log, self._on_log)
        with self._lock:
            self._seats[seat], self.last_used = worker, monotonic()
        return worker

    def _is_busy(self) -> bool:
        return self.rules.isolation == "call" or monotonic() - self._forks[0] < _ABANDONED

    def _fork(self) -> Worker:
        """Where workers come and go, a few are forked ahead. Their skill is constructed only on use."""
        self._forks.append(monotonic())
        ahead = _SPARES if self._is_busy() else 0
        frame_limit = self._start.grant.limits.max_output + ERROR_ROOM
        while True:
            with self._lock:
                is_new = not self._spares
                while len(self._spares) <= ahead:
                    self._spares.append(self._template.spawn(decode_answer, frame_limit))
                worker = self._spares.popleft()
            if is_new or worker.link.alive():
                return worker
            worker.release()


def _pass_on(skill: str, user: str | None, vault: Vault, line: Log, ticket: Ticket | None) -> None:
    """A skill's log line, into the application's `logging`. Further lines are indented, so none can pose as ours."""
    if (logger := _skill_logs.getChild(skill)).isEnabledFor(line.level):
        user = ticket.party.caller.user if ticket else user
        tags = {"skill": skill, "user": user, "tool": ticket and ticket.name, "call": ticket and ticket.id}
        logger.log(line.level, "%s", as_text(vault.mask(user).text(line.text)).replace("\n", "\n  "), extra=tags)
