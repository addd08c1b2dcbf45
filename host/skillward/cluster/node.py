"""The actor on a node: a `LocalRunner` that takes orders from one host. Ray ends it when that host ends."""

import logging
import os
import threading
from dataclasses import replace
from functools import partial
from time import monotonic
from typing import Any

import msgspec
import ray

from skillward.cell import Services
from skillward.cluster import direct, parcels
from skillward.cluster.messages import Order, Seal, Terms, Topic, build, read_order, write_outcome
from skillward.cluster.uplink import HostsLog, HostsVault, NodePlanner, Uplink
from skillward.doctor import examine
from skillward.home import Home
from skillward.party import Identity, Party, Presence
from skillward.plans import Launchers
from skillward.result import Refused, Result, cancelled_early
from skillward.routes import Route
from skillward.runner import LocalRunner
from skillward.ticket import Ticket
from skillward.waiting import IN_THREAD, finish
from skillward_policies.model import Policy
from skillward_sandbox.handles import Unavailable
from skillward_sandbox.kernel import libc

AT_ONCE = 256  # calls, each in a thread of Ray's. More wait their turn
# Threads of their own. No number of calls can hold up the first two groups. The last takes each call that it is free
# for, since Ray uses the other threads in turn, and so finds each of them cold.
GROUPS = {"control": 32, "uplink": 4, "first": 1}
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_REMEMBERED = 4096  # orders that were stopped while they were not here

_control, _uplink = ray.method(concurrency_group="control"), ray.method(concurrency_group="uplink")


class _Visitor(Party):
    """As much of a caller as a runner needs."""

    def __init__(self, order: Order, presence: Presence) -> None:
        self.caller, self.folders, self.presence = order.caller, order.folders, presence


class _Job(Ticket):
    notes = 0


class _Forwarder(logging.Handler):
    def __init__(self, node: "Node") -> None:
        super().__init__()
        self._node = node

    def emit(self, record: logging.LogRecord) -> None:
        tags = vars(record)
        self._node._note(tags["call"], "log", tags["skill"], tags["user"], record.levelno, record.getMessage())


class Node:
    _runner: LocalRunner

    def __init__(self) -> None:
        for threshold in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):  # or each copy of a large value gets new pages
            libc.mallopt(threshold, 1 << 25)
        direct.lighten_calls()
        self._seal, self._uplink, self._launchers = Seal(), Uplink(), Launchers()
        self._call_back = partial(_call_back, self._uplink)
        self._routes: dict[tuple[str, str], Route] = {}
        self._jobs: dict[int, _Job] = {}
        self._stopped: dict[int, None] = {}
        self._unpacked: set[str] = set()
        self._lock = threading.Lock()
        self._open = Party(Identity())  # whose presence stands for any conversation that goes on

    def greet(self, public: bytes) -> tuple[bytes, str]:
        self._seal.meet(public)
        return self._seal.public, build()

    def admit(self, sealed: bytes) -> str | None:
        """Why this node must get no work, if it must not."""
        terms: Terms = self._seal.open(sealed)
        for mark in terms.marks:
            if not os.path.exists(mark):
                return f"it does not share {os.path.dirname(mark)}, as cluster.shared_paths says"
        if not (report := examine(terms.policy.wall)).ok:
            lacking = ", ".join(line.protection for line in report.protections if not line.proved)
            return f"it cannot prove {lacking}; run `skillward doctor` there"
        self._policy, self._home, states = terms.policy, Home(), Home(terms.home) if terms.home else None
        vault, resolver = HostsVault(terms.policy, self._uplink), partial(self._uplink.ask, "look_up")
        planner = NodePlanner(terms.policy, self._home, self._launchers, self._uplink)
        idle = terms.policy.conversations.max_idle_workers
        services = Services(self._home, planner, vault, HostsLog(self._uplink), resolver, idle, states)
        self._runner = LocalRunner(services)
        lines = logging.getLogger("skillward.skills")  # the host's `logging` decides, and Ray's log gets none
        lines.setLevel(1)
        lines.propagate = False
        lines.addHandler(_Forwarder(self))
        return None

    def call(self, sealed: bytes) -> bytes:
        order = read_order(self._seal.decrypt(sealed))
        job = _Job("", order.arguments, _Visitor(order, self._open.presence), IN_THREAD)
        job.id, job.files, job.call_back = order.id, order.files, self._call_back  # type: ignore[assignment]
        if order.wants_progress:
            job.on_progress = partial(self._note, order.id, "progress")
        self._jobs[order.id] = job
        result: Result | Refused | Unavailable
        try:
            try:
                route = self._routes.get((order.skill, order.method)) or self._learn(order)
            except OSError as error:
                raise Unavailable(f"its code did not reach its node: {error}") from None
            if order.id in self._stopped:
                raise cancelled_early(route.tool.name)
            result = finish(self._runner.run(route, job))
        except (Refused, Unavailable) as error:
            result = error
        finally:
            del self._jobs[order.id]
        return self._seal.encrypt(write_outcome(result, job.notes, job.memory, job.resident))

    @_control
    def stop(self, id: int) -> None:
        """Returns when nothing of that order runs, or ever will."""
        with self._lock:
            self._stopped[id] = None
            if len(self._stopped) > _REMEMBERED:
                del self._stopped[next(iter(self._stopped))]
        if job := self._jobs.get(id):
            job.cancelled = job.party.closed = True
            if job.stop:
                job.stop()

    @_control
    def end_conversation(self, sealed: bytes) -> None:
        conversation = self._seal.open(sealed)
        for job in list(self._jobs.values()):
            if job.party.caller.conversation == conversation:
                job.party.presence, job.party.closed = Presence(), True
        self._runner.end_conversation(conversation)

    @_control
    def keep_only(self, identities: set[str]) -> None:
        self._routes = {key: route for key, route in self._routes.copy().items() if key[0] in identities}
        self._runner.keep_only(identities)

    @_control
    def close(self) -> None:
        self._runner.close()

    @_uplink
    def listen(self) -> bytes:
        return self._seal.close(self._uplink.take())

    @_uplink
    def answer(self, id: int, sealed: bytes) -> None:
        self._uplink.settle(id, self._seal.open(sealed))

    def _learn(self, order: Order) -> Route:
        answer: tuple[Route, Policy, str | None] = self._uplink.ask("route", order.id)
        route, policy, content = answer
        if (load := route.skill.load) and content:
            folder = self._home.folder("code") / content
            if content not in self._unpacked:
                parcels.unpack(folder, partial(self._uplink.ask, "code", order.id))
                self._unpacked.add(content)
            load = msgspec.structs.replace(load, source=parcels.moved(load.source, folder))
            route = replace(route, skill=replace(route.skill, load=load))
        with self._lock:
            if policy != self._policy:
                planner = NodePlanner(policy, self._home, self._launchers, self._uplink)
                idle = policy.conversations.max_idle_workers
                self._runner.services = replace(self._runner.services, planner=planner, max_idle_workers=idle)
                self._policy = policy
        self._routes[order.skill, order.method] = route
        return route

    def _note(self, call: Any, topic: Topic, *details: object) -> None:
        if job := self._jobs.get(call):
            job.notes += 1
        self._uplink.tell(topic, *details, call=call)


async def _call_back(uplink: Uplink, job: Any, name: str, arguments: object, deadline: float) -> Result:
    """Not a method: one coroutine would make Ray run all of a `Node` on event loops, and not in threads."""
    left = deadline - monotonic()
    job.notes += 1
    result: Result = uplink.ask("call", name, arguments, left, call=job.id, seconds=max(left, 0))
    return result
