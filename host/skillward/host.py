"""`Host`: a policy, the skills that it enables, and the processes that run them."""

import os
import re
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any, TypeVar, Unpack, overload

import platformdirs
from msgspec.structs import replace

from skillward.application import Function, Options
from skillward.approvals import Approver
from skillward.bindings import Bindings
from skillward.conversation import Conversation
from skillward.conversations import NoSuchConversation
from skillward.events import CallEvent
from skillward.explaining import Verdict, explain
from skillward.home import Home
from skillward.installing.store import InstallError, Store
from skillward.live import Live, RolesCallback
from skillward.party import Audience, Identity, Party, names
from skillward.receipts import Receipt
from skillward.result import Result, failed
from skillward.servers import Server
from skillward.skills import Skill
from skillward.ticket import Ticket
from skillward.vault import SecretCallback
from skillward.waiting import IN_THREAD, finish
from skillward_policies.layering import overlay
from skillward_policies.loading import SUFFIXES, load_policy, nearest
from skillward_policies.model import Policy, Question
from skillward_policies.protections import Machine
from skillward_policies.rules import SkillRules
from skillward_sandbox.egress import Resolver, resolve

if TYPE_CHECKING:
    from skillward.checks import Finding
    from skillward.installing.installer import Installation, Installer

F = TypeVar("F", bound=Callable[..., Any])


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
        approve: Asked before each call that the policy says needs approval. Only `True` approves; see also `LATER`.
        secrets: Given a secret's `callback` name and the user, returns the secret or None.
        roles: Given a user, returns their roles as they are now, or None if they have lost their access. It is asked
            whenever something stored is taken up: a conversation, a waiting approval, a scheduled call.
        resolver: Given an allowed host's name, returns its addresses. The default asks the system.
        home: The state folder. The default is `SKILLWARD_HOME`, or else the user's data folder.
        installed: False leaves out the plugins that are installed as packages.
        watch: Whether to follow changes to the policy's file, plugins' source and installed packages, and to make
            scheduled calls.
        schedule: False leaves scheduled calls to other hosts, although this one watches.

    Raises:
        PolicyError: The policy is not valid, or names a skill or a tool that does not exist.
    """

    def __init__(
        self,
        policy: Policy | str | os.PathLike[str] | None = None,
        *,
        approve: Approver | None = None,
        secrets: SecretCallback | None = None,
        roles: RolesCallback | None = None,
        resolver: Resolver = resolve,
        home: str | os.PathLike[str] | None = None,
        installed: bool = True,
        watch: bool = True,
        schedule: bool = True,
    ) -> None:
        policy = policy if isinstance(policy, Policy) else find_policy(policy)
        live = Live(policy, Home(home), secrets, resolver, installed, watch, schedule, roles, approve)
        super().__init__(live, Party(Identity(), approve))
        self._shut_down = weakref.finalize(self, self._live.close)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=partial(_after_fork, weakref.ref(self)))

    @property
    def policy(self) -> Policy:
        return self._live.policy

    @property
    def policy_error(self) -> str | None:
        """Why the policy's file, as last edited, is not the one in force."""
        self._router()
        return self._live.error

    def conversation(
        self,
        user: str | None = None,
        roles: Iterable[str] = (),
        *,
        agent: str | None = None,
        attributes: Mapping[str, str] | None = None,
        approve: Approver | None = None,
        audience: Audience = "agent",
        scopes: Sequence[str] | None = None,
    ) -> Conversation:
        """A caller with workers of their own. Two users share no process, unless `isolation = "shared"`.

        Args:
            user: Must be unique over all who share this state folder, across tenants too.
            roles: Compared with the policy's `roles`.
            agent: One of the policy's profiles, which chooses the skills and narrows them.
            attributes: They fill placeholders such as `{tenant}` in the policy's paths.
            approve: In place of the host's.
            audience: Compared with the policy's `audience`.
            scopes: It gets only the tools that one of these covers. The default is no such limit.
        """
        party = self._newcomer(Identity(user, names(roles), agent, dict(attributes or {}), audience, scopes), approve)
        self._path.conversations.begin(party, self._router().toolset(party))
        return Conversation(self._live, party, self)

    def resume(
        self, id: str, user: str | None = None, roles: Iterable[str] | None = None, *, approve: Approver | None = None
    ) -> Conversation:
        """Take up a conversation of this user's, which any process on this state folder began.

        `roles` replaces those that it began with. Raises `NoSuchConversation`.
        """
        began, tools = self._path.conversations.find(id, user)
        who = self._live.as_of_now(began) if roles is None else replace(began, roles=names(roles))
        if who is None:
            raise NoSuchConversation("this user has lost their access")
        party = self._live.party(who, id, approve or self._party.approve)
        party.tools, party.is_resumable, party.renew_at = tools, True, monotonic() + 1
        return Conversation(self._live, party, self)

    def following(self, who: Identity, id: str | None = None, *, approve: Approver | None = None) -> Conversation:
        """A conversation whose tools follow the policy, for a client that is told of changes. `resume` cannot find it.

        Those with one `id` are one conversation, in any process. Whoever chooses it must keep callers apart.
        """
        if id is not None and not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", id):
            raise ValueError("a conversation's id is 1 to 64 letters, digits, _ and -")
        party = self._newcomer(who, approve)
        return Conversation(self._live, self._live.party(party.who, id, party.approve) if id else party, self)

    @overload
    def tool(self, name: F, /) -> F: ...
    @overload
    def tool(self, name: str | None = None, **options: Unpack[Options]) -> Callable[[F], F]: ...
    def tool(self, name: Any = None, **options: Unpack[Options]) -> Any:
        """Offer one of the application's own functions as a tool. It is trusted, and runs in this process.

        Args:
            name: Defaults to the function's.
            options: Those of `skillward.tool`, and these. `scope` is what a caller with scopes needs. `invalidates`
                names the data that it changes, for the result to report. `audience` is "agent", "mcp", "both", or
                "skills" for plugins alone. `roles`, `approve` and `rate_limit` hold unless the policy sets its own.
        """
        if callable(name):
            return self.tool()(name)

        def register(function: F) -> F:
            self._live.register(Function.of(function, name, options))
            return function

        return register

    def on_call(self, listener: Callable[[CallEvent], object]) -> None:
        """Call `listener` before and after every call, in the caller's thread. It must be quick."""
        self._path.listeners.append(listener)

    def skills(self) -> list[Skill]:
        """Every skill that was found, whether enabled, disabled or broken."""
        return list(self._router().skills)

    def skill(self, name: str) -> Skill:
        """By its name, its id, or one of its tools' names. Raises ValueError."""
        skills = sorted(self.skills(), key=lambda skill: (skill.status == "broken", skill.is_package))
        for skill in skills:
            if name in (skill.name, skill.key, *(tool.name for tool in skill.tools if not skill.is_package)):
                return skill
        raise ValueError(f"there is no skill {name!r}; {nearest(name, (skill.name for skill in skills))}")

    def health(self, name: str, user: str | None = None, **caller: Any) -> Result:
        """Start an enabled skill in a worker of its own, and run its `health` hook. Raises ValueError for no skill.

        `caller` may have the `roles`, `agent` and `attributes` that `conversation` takes.
        """
        skill = self.skill(name)
        if skill.status != "enabled":
            return failed("unavailable", f"{skill.name} is {skill.status}" + f": {skill.error}" * bool(skill.error))
        who, router = Identity(user, **caller), self._router()
        forms = [form for form in router.enabled(who.agent) if form.load == skill.load and form.name == skill.name]
        if not forms:
            return failed("unavailable", f"the profile {who.agent} does not have {skill.name}")
        route = router.checkup(forms[0])
        with self.following(who) as chat:
            ticket = Ticket(route.tool.name, {}, chat._party, IN_THREAD)
            ticket.route = route
            return finish(self._path.call(ticket))

    def machine(self) -> Machine:
        """What the wall is built from here."""
        return self._live.services.planner.machine()

    def check(self) -> "list[Finding]":
        """What would stop an enabled skill from running here, and rules that may not do what they seem to."""
        from skillward.checks import Finding, check

        findings = check(self.policy, self.skills(), self._live.services.planner, self._live.services.vault)
        if self.policy.cluster.address:
            from skillward.cluster.placement import remarks

            findings += remarks(self.skills(), self.policy.cluster, self._live.home)
        mistake = self._path.application.functions and self._path.application.mistake()
        return [*findings, Finding("error", "application", mistake)] if mistake else findings

    def explain(self, **question: Any) -> Verdict:
        """What the policy says, and by which rule. The keywords are the keys of a `[[tests]]` table."""
        return explain(Question(**question), self._router(), self._live.services.planner)

    def reload(self) -> None:
        """Take up changes now. A host that watches does so by itself."""
        self._live.reload()

    def on_change(self, listener: Callable[[], object]) -> None:
        """Call `listener`, from some thread, whenever a reload may have changed the tools or the catalog."""
        self._live.listeners.append(listener)

    def install(
        self,
        source: str | os.PathLike[str] | bytes,
        *,
        folder: str | None = None,
        requirements: Sequence[str] = (),
        replace: bool = False,
        on_progress: Callable[[str], object] = len,
    ) -> "Installation":
        """As `skillward install`. It grants nothing, and turns nothing on. Raises `InstallError`."""
        outcome = self._installer(on_progress).install(
            source, folder=folder, requirements=requirements, replace=replace
        )
        self.reload()
        return outcome

    def enable(self, name: str) -> None:
        """Turn a skill on, in the policy's file if there is one. It gets what its table grants, or nothing."""
        skill = self.skill(name)
        self._set_enabled({skill.key or skill.name: True})

    def disable(self, name: str) -> None:
        self._set_enabled(dict.fromkeys(filter(None, [self.skill(name).key]), False))

    def remove(self, name: str) -> str:
        """Delete an installed package, given its name or a skill's, and turn its skills off. Returns its name."""
        skills = self.skills()
        package = name if name in Store(self._live.home).names() else self._installed(name)
        keys = [s.key for s in skills if s.key and s.source and s.source.name == package and s.status == "enabled"]
        keys += Bindings(self.policy, self._live.home).tables_of(package)
        self._set_enabled(dict.fromkeys(keys, False))
        self._installer().remove(package)
        self.reload()
        return package

    def edit(self, name: str, fields: Mapping[str, object]) -> None:
        """Set fields in the frontmatter of an installed SKILL.md, or remove them with None."""
        self._installer().edit(self._installed(name), fields)
        self.reload()

    def export(self, name: str, file: str | os.PathLike[str]) -> None:
        """Write a SKILL.md package as a new zip file that installs again."""
        from skillward.installing.unpacking import export

        if (named := self.skill(name)).error and not named.details:
            raise InstallError(f"{name} is broken: {named.error}")
        name = named.name
        for skill in self.skills():
            if skill.name == name and skill.is_package and skill.source:
                return export(skill.source.location, name, Path(file))
        raise InstallError(f"{name} is not a SKILL.md package; share a Python plugin as its wheel")

    def close(self) -> None:
        """Stop every skill. Returns when all of their processes have ended."""
        self._party.closed = True
        self._shut_down()

    def _newcomer(self, who: Identity, approve: Approver | None) -> Party:
        self._router().enabled(who.agent)  # which refuses an unknown profile
        return Party(self._live.marked(who), approve or self._party.approve)

    def _owns(self, receipt: Receipt) -> bool:
        return True

    def _caller_of(self, receipt: Receipt) -> Identity:
        return receipt.deferred.who

    def _installer(self, progress: Callable[[str], object] = len) -> "Installer":
        from skillward.installing.installer import Installer

        return Installer(self.policy, self._live.home, progress)

    def _installed(self, name: str) -> str:
        source = self.skill(name).source
        if isinstance(source, Server):
            raise InstallError(f"{name} is an MCP server that the policy names; remove its table there")
        if source and source.kind == "builtin":
            raise InstallError(f"{name} is built in, so it can only be turned off")
        if not source or not (source.stored or source.problem):
            raise InstallError(f"{name} was not installed with `skillward install`; change it where it comes from")
        return source.name

    def _set_enabled(self, switches: Mapping[str, bool]) -> None:
        from skillward.revision import Revision

        policy = self.policy
        changes = {key: {"enabled": enabled} for key, enabled in switches.items()}
        if changes and policy.file:
            Revision(policy.file, changes).save()
        tables = {key: SkillRules(**change) for key, change in changes.items()}  # type: ignore[arg-type]
        self._live.reload(None if policy.file else overlay(policy, Policy(skills=tables)))


def _after_fork(reference: "weakref.ref[Host]") -> None:
    if (host := reference()) is not None and not host._party.closed:
        host._live.after_fork()
