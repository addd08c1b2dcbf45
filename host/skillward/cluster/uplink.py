"""A node's way to the host, and the services of a cell as they are on a node: each leaves its decision to the host."""

import dataclasses
import queue
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import suppress
from itertools import count
from typing import Any

from skillward.audit import AuditLog
from skillward.cluster.fence import own_addresses
from skillward.cluster.messages import Note, Topic
from skillward.home import Home
from skillward.plans import Launchers, Planner
from skillward.vault import Vault
from skillward_policies.decision import Decision
from skillward_policies.grant import Grant
from skillward_policies.model import Policy
from skillward_policies.rules import SkillRules
from skillward_policies.secrets import SecretSource
from skillward_sandbox.handles import Unavailable

HEARTBEAT = 2.0
_PATIENCE = 120.0


class Uplink:
    """Ray lets nobody call a driver, so the host always has a request open here, and the notes are its answer."""

    def __init__(self) -> None:
        self._notes: queue.SimpleQueue[Note] = queue.SimpleQueue()
        self._awaited: dict[int, Future[Any]] = {}
        self._ids = count()

    def tell(self, topic: Topic, *details: object, call: int | None = None) -> None:
        self._notes.put(Note(topic, details, call, None))

    def ask(self, topic: Topic, *details: object, call: int | None = None, seconds: float = _PATIENCE) -> Any:
        """Raises what the host raised, or TimeoutError."""
        answer = self._awaited[id := next(self._ids)] = Future()
        self._notes.put(Note(topic, details, call, id))
        try:
            return answer.result(seconds)
        finally:
            del self._awaited[id]

    def take(self) -> list[Note]:
        notes = []
        with suppress(queue.Empty):
            notes.append(self._notes.get(timeout=HEARTBEAT))
            notes += [self._notes.get() for _ in range(self._notes.qsize())]
        return notes

    def settle(self, id: int, answer: object) -> None:
        if awaited := self._awaited.get(id):
            awaited.set_exception(answer) if isinstance(answer, Exception) else awaited.set_result(answer)


class HostsVault(Vault):
    """A node learns only the secrets of the skills that run on it, and keeps them only in memory."""

    def __init__(self, policy: Policy, uplink: Uplink) -> None:
        super().__init__(policy, None)
        self._uplink = uplink

    def learn(self, policy: Policy) -> None:
        pass

    def _fetch(self, source: SecretSource, user: str | None) -> str:
        return str(self._uplink.ask("secret", source, user))


class HostsLog(AuditLog):
    def __init__(self, uplink: Uplink) -> None:
        self._uplink = uplink

    def connection(self, grant: Grant, user: str | None, address: str, decision: Decision) -> None:
        plain = dataclasses.replace(grant)  # without its caches
        self._uplink.ask("connection", plain, user, address, decision, own_addresses())


class NodePlanner(Planner):
    """A shared folder may hold the host's state, code or Python, and the node's. A grant reaches none of them."""

    def __init__(self, policy: Policy, home: Home, launcher: Launchers, uplink: Uplink) -> None:
        super().__init__(policy, home, [], launcher)
        self._uplink = uplink

    def grant(self, key: str, rules: SkillRules, folders: Mapping[str, str]) -> Grant:
        hosts: Grant = self._uplink.ask("grant", key, rules, dict(folders))
        own = super().grant(key, rules, folders)
        granted, write = own.read | own.write, own.write & hosts.write
        for path in granted ^ (hosts.read | hosts.write):
            raise Unavailable(f"{path} is not the same folder on its node as on the host: a link leads elsewhere")
        hidden, protected = own.hidden | hosts.hidden, own.protected | hosts.protected
        return dataclasses.replace(own, read=granted - write, write=write, hidden=hidden, protected=protected)
