"""`Host`: a policy, the skills that it enables, and the processes that run them."""

import os
import weakref
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import platformdirs

from skillward.approvals import Approver
from skillward.audit import AuditLog
from skillward.bindings import Bindings
from skillward.calls import CallPath
from skillward.catalog import build_catalog
from skillward.cell import Services
from skillward.checks import Finding, check
from skillward.conversation import Conversation
from skillward.discovery import Discovery
from skillward.explaining import Verdict, explain
from skillward.home import Home
from skillward.party import Party
from skillward.plans import Planner
from skillward.routes import Router
from skillward.runner import LocalRunner
from skillward.skills import Skill
from skillward.sources import find_sources
from skillward.vault import SecretCallback, Vault
from skillward_policies.loading import SUFFIXES, load_policy
from skillward_policies.model import Policy, Question
from skillward_policies.protections import Machine
from skillward_sandbox.egress import Resolver, resolve
from skillward_sandbox.handles import Launcher

_ENTRY = "skillward_plugins.runtime.entry:prepare"


def config_folder() -> Path:
    return platformdirs.user_config_path("skillward")


def find_policy(path: str | os.PathLike[str] | None = None) -> Policy:
    """The policy at `path`, in `SKILLWARD_POLICY` or in the user's config folder; else an empty one.

    The working directory is never searched: whoever can write there would choose the policy.
    """
    if path is not None or (path := os.environ.get("SKILLWARD_POLICY")):
        return load_policy(path)
    candidates = (config_folder() / f"policy{suffix}" for suffix in SUFFIXES)
    return next((load_policy(file) for file in candidates if os.path.lexists(file)), None) or Policy()


class Host(Conversation):
    """Runs the skills that a policy enables. It is itself a conversation, with no user and no roles.

    Args:
        policy: A file or a `Policy`. See `find_policy` for the default.
        approve: Asked before each call that the policy says needs approval. Only `True` approves.
        secrets: Given a secret's `callback` name and the user, returns the secret or None.
        resolver: Given an allowed host's name, returns its addresses. The default asks the system.
        home: The state folder. The default is `SKILLWARD_HOME`, or else the user's data folder.
        installed: False leaves out the plugins that are installed as packages.

    Raises:
        PolicyError: The policy is not valid, or names a skill or a tool that does not exist.
    """

    def __init__(
        self,
        policy: Policy | str | os.PathLike[str] | None = None,
        *,
        approve: Approver | None = None,
        secrets: SecretCallback | None = None,
        resolver: Resolver = resolve,
        home: str | os.PathLike[str] | None = None,
        installed: bool = True,
    ) -> None:
        policy = self.policy = policy if isinstance(policy, Policy) else find_policy(policy)
        state, vault = Home(home), Vault(policy, secrets)
        sources = find_sources(policy, installed=installed)
        self._new_planner = partial(Planner, policy, state, sources)
        planner = self._new_planner(Launcher(_ENTRY))
        with ExitStack() as on_failure:
            audit = AuditLog(state, str(policy.file) if policy.file else None, vault)
            on_failure.callback(audit.close)
            on_failure.callback(planner.launcher.close)
            router = Router(policy, build_catalog(policy, sources, Discovery(planner, state), Bindings(policy, state)))
            on_failure.pop_all()
        self._services = Services(state, planner, vault, audit, resolver)
        path = CallPath(router, LocalRunner(self._services), audit, vault)
        super().__init__(path, Party(approve=approve))
        self._shut_down = weakref.finalize(self, _shut_down, path, audit)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=partial(_after_fork, weakref.ref(self)))

    def conversation(
        self,
        user: str | None = None,
        roles: Iterable[str] = (),
        *,
        agent: str | None = None,
        attributes: Mapping[str, str] | None = None,
        approve: Approver | None = None,
    ) -> Conversation:
        """A caller with workers of their own. Two users share no process, unless `isolation = "shared"`.

        Args:
            user: Must be unique over all who share this state folder, across tenants too.
            roles: Compared with the policy's `roles`.
            agent: One of the policy's profiles, which chooses the skills and narrows them.
            attributes: They fill placeholders such as `{tenant}` in the policy's paths.
            approve: In place of the host's.
        """
        return Conversation(self._path, Party(user, roles, agent, attributes, approve or self._party.approve), self)

    def skills(self) -> list[Skill]:
        """Every skill that was found, whether enabled, disabled or broken."""
        return list(self._path.router.skills)

    def machine(self) -> Machine:
        """What the wall is built from here."""
        return self._services.planner.machine()

    def check(self) -> list[Finding]:
        """What would stop an enabled skill from running here, and rules that may not do what they seem to."""
        return check(self.policy, self.skills(), self._services.planner, self._services.vault)

    def explain(self, **question: Any) -> Verdict:
        """What the policy says, and by which rule. The keywords are the keys of a `[[tests]]` table."""
        return explain(Question(**question), self._path.router, self._services.planner)

    def close(self) -> None:
        """Stop every skill. Returns when all of their processes have ended."""
        self._party.closed = True
        self._shut_down()


def _shut_down(path: CallPath, audit: AuditLog) -> None:
    path.runner.close()
    audit.close()


def _after_fork(reference: "weakref.ref[Host]") -> None:
    """A child that used its parent's channels would take the parent's answers. It starts its own workers."""
    if (host := reference()) is not None and not host._party.closed:
        host._services = replace(host._services, planner=host._new_planner(Launcher(_ENTRY)))
        host._path.runner = LocalRunner(host._services)
