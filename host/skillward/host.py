"""`Host`: a policy, the skills that it enables, and the processes that run them."""

import os
import weakref
from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial

import platformdirs

from skillward.audit import AuditLog
from skillward.bindings import Bindings
from skillward.calls import CallPath
from skillward.catalog import build_catalog
from skillward.checks import Finding, check
from skillward.conversation import Conversation
from skillward.discovery import Discovery
from skillward.home import Home
from skillward.plans import Planner
from skillward.runner import LocalRunner
from skillward.skills import Skill
from skillward.sources import find_sources
from skillward_policies.loading import SUFFIXES, load_policy
from skillward_policies.model import Policy
from skillward_policies.protections import Machine
from skillward_sandbox.handles import Launcher

_ENTRY = "skillward_plugins.runtime.entry:prepare"


def find_policy(path: str | os.PathLike[str] | None = None) -> Policy:
    """The policy at `path`, in `SKILLWARD_POLICY` or in the user's config folder; else an empty one.

    The working directory is never searched: whoever can write there would choose the policy.
    """
    if path is not None or (path := os.environ.get("SKILLWARD_POLICY")):
        return load_policy(path)
    candidates = (platformdirs.user_config_path("skillward") / f"policy{suffix}" for suffix in SUFFIXES)
    return next((load_policy(file) for file in candidates if os.path.lexists(file)), None) or Policy()


class Host(Conversation):
    """Runs the skills that a policy enables. It is itself a conversation, with no user and no roles.

    Args:
        policy: A file or a `Policy`. See `find_policy` for the default.
        home: The state folder. The default is `SKILLWARD_HOME`, or else the user's data folder.
        installed: False leaves out the plugins that are installed as packages.

    Raises:
        PolicyError: The policy is not valid, or names a skill or a tool that does not exist.
    """

    def __init__(
        self,
        policy: Policy | str | os.PathLike[str] | None = None,
        *,
        home: str | os.PathLike[str] | None = None,
        installed: bool = True,
    ) -> None:
        self.policy = policy if isinstance(policy, Policy) else find_policy(policy)
        self._home = Home(home)
        self._sources = find_sources(self.policy, installed=installed)
        with ExitStack() as stack:
            launcher = self._new_launcher()
            audit = AuditLog(self._home)
            stack.callback(audit.close)
            stack.callback(launcher.close)
            discovery = Discovery(launcher, self._planner, self._home, self.policy.defaults.start_timeout)
            skills = build_catalog(self.policy, self._sources, discovery, Bindings(self.policy, self._home))
            path = CallPath(
                skills, self.policy.label, LocalRunner(launcher, self._planner, self._home), audit
            )
            stack.pop_all()
        super().__init__(path)
        self._shut_down = weakref.finalize(self, _shut_down, path, audit)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=partial(_after_fork, weakref.ref(self)))

    def skills(self) -> list[Skill]:
        """Every skill that was found, whether enabled, disabled or broken."""
        return list(self._path.skills)

    def machine(self) -> Machine:
        """What the wall is built from here."""
        return self._planner.machine()

    def check(self) -> list[Finding]:
        """What would stop an enabled skill from running here, and rules that may not do what they seem to."""
        return check(self.policy, self._path.skills, self._planner)

    def conversation(self, user: str | None = None, roles: Iterable[str] = ()) -> Conversation:
        """A caller with workers of their own. Two users share no process, unless `isolation = "shared"`."""
        return Conversation(self._path, user, roles, self)

    def close(self) -> None:
        """Stop every skill. Returns when all of their processes have ended."""
        self._closed = True
        self._shut_down()

    def _new_launcher(self) -> Launcher:
        launcher = Launcher(_ENTRY)
        self._planner = Planner(self.policy, self._home, self._sources, launcher)
        return launcher


def _shut_down(path: CallPath, audit: AuditLog) -> None:
    path.runner.close()
    audit.close()


def _after_fork(reference: "weakref.ref[Host]") -> None:
    """A child that used its parent's channels would take the parent's answers. It starts its own workers."""
    if (host := reference()) is not None and not host._closed:
        host._path.runner = LocalRunner(host._new_launcher(), host._planner, host._home)
