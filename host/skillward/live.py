"""What a host has loaded, and loading it again when the policy, a plugin or the installed packages change."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import msgspec

from skillward.application import Function
from skillward.approvals import Approver
from skillward.audit import AuditLog
from skillward.bindings import Bindings
from skillward.calls import CallPath
from skillward.catalog import build_catalog
from skillward.cell import Services
from skillward.clock import Clock
from skillward.discovery import Discovery, LastGood
from skillward.home import Home
from skillward.installing.store import Store
from skillward.ledger import Ledger
from skillward.packages import TOOLS as PACKAGE_TOOLS
from skillward.party import Identity, Party, names, token_identity
from skillward.plans import Launchers, Planner
from skillward.quotas import Quotas
from skillward.routes import Router
from skillward.runner import LocalRunner
from skillward.sources import find_sources
from skillward.toolsets import Toolsets
from skillward.vault import SecretCallback, Vault
from skillward.watching import Watch
from skillward_plugins.protocol import Source
from skillward_policies.loading import load_policy
from skillward_policies.model import Policy, PolicyError
from skillward_sandbox.egress import Resolver
from skillward_sandbox.text import as_text

RolesCallback = Callable[[str | None], Iterable[str] | None]

_log = logging.getLogger("skillward")


class Live:
    """A reload builds all anew and swaps it in. Only skills whose code or rules differ are restarted."""

    def __init__(
        self,
        policy: Policy,
        home: Home,
        secrets: SecretCallback | None,
        resolver: Resolver,
        installed: bool,
        watch: bool,
        schedule: bool,
        roles: RolesCallback | None,
        approve: Approver | None,
    ) -> None:
        self.policy, self.home, self._roles, self.approve = policy, home, roles, approve
        self.keeps_time = schedule
        self.error: str | None = None
        self.listeners: list[Callable[[], object]] = []
        self._installed, self._store = installed, Store(home)
        self._launchers, self._last_good = Launchers(), LastGood()
        self._lock = threading.RLock()
        self._closed = False
        self._seen = self._marks(policy)
        self._toolsets, vault = Toolsets(watch), Vault(policy, secrets)
        self._new_runner: Callable[[Services], LocalRunner] = LocalRunner
        new_log: Callable[[Home, str | None, Vault], AuditLog] = AuditLog
        if policy.cluster.address:
            from skillward.cluster import parts

            self._new_runner, new_log = parts(policy.cluster)
        audit = new_log(home, str(policy.file) if policy.file else None, vault)
        planner = Planner(policy, home, [], self._launchers)
        self.services = Services(home, planner, vault, audit, resolver, policy.conversations.max_idle_workers, home)
        try:
            self._store.sweep()
            self._sources, planner, router = self._load(policy, ())
            audit.adopt(policy)
        except BaseException:
            self._launchers.close()
            audit.close()
            raise
        self.services = replace(self.services, planner=planner)
        self._runner = self._new_runner(self.services)
        self.path = CallPath(router, self._runner, audit, vault, Ledger(home))
        self.path.clock = Clock(self)
        self._watch: Watch | None = None
        if watch:
            self.path.outdated, self.path.refresh = self._outdated, self._refresh
            self._start_watching()

    def party(self, who: Identity, conversation: str, approve: Approver | None = None) -> Party:
        """A caller in a conversation that began before, perhaps in another process."""
        party = Party(who, approve, conversation, self.path.conversations.presence(conversation))
        party.is_stored, party.renew_at = True, 0
        return party

    def marked(self, who: Identity) -> Identity:
        return msgspec.structs.replace(who, asks_roles=True) if self._roles and who.token is None else who

    def can_judge(self, who: Identity) -> bool:
        """Where a callback knows the roles, a host without one could act for someone who has lost their access."""
        return self._roles is not None or not who.asks_roles

    def as_of_now(self, who: Identity) -> Identity | None:
        """A stored caller with the rights that they have now; None if they have lost their access."""
        if self.path.outdated():
            self.path.refresh()
        if who.token is not None:
            now = token_identity(self.policy, who.token)
            return now if now and now.user == who.user else None
        roles = self._roles(who.user) if self._roles else who.roles
        return None if roles is None else msgspec.structs.replace(who, roles=names(roles))

    def register(self, function: Function) -> None:
        with self._lock:
            name, functions = function.description.about.name, self.path.application.functions
            taken = (
                tool.name for skill in self.path.router.skills if skill.status == "enabled" for tool in skill.tools
            )
            if name in functions or name in PACKAGE_TOOLS or name in taken:
                raise ValueError(f'there is a tool "{name}" already; give this one another name')
            skill = function.under(self.policy)
            functions[name] = function
            self.path.router.add([skill])
        self._announce()

    def reload(self, policy: Policy | None = None) -> None:
        """A policy that does not load leaves the last good one in force, and sets `error`."""
        with self._lock:
            if self._closed:
                return
            if any(mark and not mark[2] for mark in map(_mark, self.policy.files)):
                time.sleep(0.05)  # an empty file is a valid policy, and more often one in the middle of a save
            before, seen = self.path.router, self._marks(self.policy)
            try:
                policy = policy or (load_policy(self.policy.file) if self.policy.file else self.policy)
                self.error = None
                self._swap_in(policy, before)
            except (PolicyError, OSError) as error:
                if self.error != str(error):
                    _log.error("the last good policy stays in force: %s", error)
                self.error = str(error)
                with suppress(PolicyError, OSError):
                    self._swap_in(self.policy, before)
            self._seen = {path: seen.get(path, mark) for path, mark in self._marks(self.policy).items()}
            changed = before.offer() != self.path.router.offer()
        if changed:
            self._announce()

    def _announce(self) -> None:
        for listener in list(self.listeners):
            try:
                listener()
            except Exception:
                _log.exception("a listener for changes failed")

    def close(self) -> None:
        if self._watch:
            self._watch.stop()
        self.path.clock.stop()
        self._closed = True
        self._toolsets.stop()
        self._runner.close()
        self.services.audit.close()
        self.path.ledger.close()

    def after_fork(self) -> None:
        """A child that used its parent's channels would take the parent's answers. It starts its own workers."""
        self._lock, self._launchers = threading.RLock(), Launchers()
        self.services = replace(self.services, planner=Planner(self.policy, self.home, self._sources, self._launchers))
        self.path.runner = self._runner = self._new_runner(self.services)
        self.path.quotas = Quotas(self.path.ledger, str(self.policy.file))
        self.path.clock = Clock(self)
        self.path.conversations.after_fork()
        self.services.vault.after_fork()
        self._toolsets.after_fork(self.services)
        self._watch = None  # its thread is gone. The first call starts another, since most forks never make one

    def _load(self, policy: Policy, known: Iterable[str]) -> tuple[list[Source], Planner, Router]:
        sources = find_sources(policy, self.home, installed=self._installed)
        planner = Planner(policy, self.home, sources, self._launchers)
        discovery = Discovery(planner, self.home, self._last_good)
        survey = partial(self._toolsets.survey, replace(self.services, planner=planner), str(policy.file))
        skills = build_catalog(policy, sources, discovery, Bindings(policy, self.home), survey, known)
        return sources, planner, Router(policy, skills)

    def _swap_in(self, policy: Policy, before: Router) -> None:
        if policy.cluster != self.policy.cluster:
            raise PolicyError(f"{policy.label}: a change to [cluster] takes a restart of the host")
        self.services.vault.learn(policy)
        self._sources, planner, router = self._load(policy, [skill.key for skill in before.skills if skill.key])
        router.add(function.under(policy) for function in self.path.application.functions.values())
        self.services = replace(self.services, planner=planner, max_idle_workers=policy.conversations.max_idle_workers)
        self._runner.services = self.services
        self.services.audit.adopt(policy)
        self.policy, self.path.router = policy, router
        self._runner.keep_only(router.identities())
        if self._watch:
            self.path.clock.start()
        told = {(skill.name, note) for skill in before.skills if skill.key for note in (skill.error, *skill.notes)}
        for skill in (skill for skill in router.skills if skill.key):
            for note in filter(None, (skill.error, *skill.notes)):
                if (skill.name, note) not in told:
                    _log.warning("%s: %s", skill.name, as_text(note))

    def _marks(self, policy: Policy) -> dict[str, object]:
        return {path: _mark(path) for path in policy.files}

    def _outdated(self) -> bool:
        """Asked before each call, so that a narrowed grant never has to wait for the watcher."""
        for path, mark in self._seen.items():
            if _mark(path) != mark:
                return True
        return self._watch is None

    def _refresh(self) -> None:
        with self._lock:
            if self._outdated():
                self.reload()
            if self._watch is None and not self._closed:
                self._start_watching()

    def _start_watching(self) -> None:
        self._watch = Watch(self._watched, self.reload, settled=str(self._store.links))
        self.path.clock.start()
        self._toolsets.watch(self.reload)

    def _watched(self) -> tuple[list[str], list[str]]:
        """Files and folders whose own entries matter; and folders where all that lies beneath does."""
        sources = self._sources
        manuals = [source.location for source in sources if source.dialect == "markdown" and not source.stored]
        shallow = [*self.policy.files, *self.policy.plugins, *manuals, str(self._store.links)]
        return shallow, [path for source in sources for path in source.watched]


def _mark(path: str) -> tuple[int, int, int] | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns, status.st_size
