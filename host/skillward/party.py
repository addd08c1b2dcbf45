"""Who is calling: all that the call path knows of a conversation."""

import secrets
import weakref
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Literal

from msgspec import Struct
from msgspec.structs import force_setattr

from skillward.approvals import Approver
from skillward.home import folder_name
from skillward.skills import Tool
from skillward_plugins.protocol import Caller
from skillward_policies.model import Policy

if TYPE_CHECKING:
    from skillward.ticket import Ticket

MAX_NAME = 256

Audience = Literal["agent", "mcp"]


class Identity(Struct, frozen=True):
    """What decides a caller's rights. It is stored with whatever may run for them later."""

    user: str | None = None
    roles: Sequence[str] = ()
    agent: str | None = None
    attributes: dict[str, str] = {}
    audience: Audience = "agent"
    scopes: Sequence[str] | None = None
    token: str | None = None  # the policy's token that all the rest came from
    asks_roles: bool = False  # its host has a callback that says what its roles are now

    def __post_init__(self) -> None:
        if "user" in self.attributes:
            raise ValueError("give the user as `user`, and not as an attribute")
        for name, value in {**self.attributes, **({} if self.user is None else {"user": self.user})}.items():
            if not (isinstance(value, str) and 0 < len(value) <= MAX_NAME and value.isprintable()):
                raise ValueError(f"{name} must be 1 to {MAX_NAME} printable characters, not {value!r:.100}")
        force_setattr(self, "roles", names(self.roles))
        force_setattr(self, "scopes", None if self.scopes is None else names(self.scopes))


def token_identity(policy: Policy, name: str) -> Identity | None:
    if (token := policy.tokens.get(name)) is None:
        return None
    return Identity(token.user, token.roles, token.agent, token.attributes, "mcp", token.scopes, name)


def names(given: Iterable[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(sorted(set(given)))


class Presence:
    """One conversation in this process, however many times it was resumed."""

    def __init__(self) -> None:
        self.parties: weakref.WeakSet[Party] = weakref.WeakSet()
        self.running: set[Ticket] = set()

    def is_over(self) -> bool:
        return all(party.closed for party in list(self.parties))


class Party:
    tools: dict[str, Tool] | None = None  # by route, those that it began with. None follows the policy
    is_stored = False  # whether other processes can take it up,
    is_resumable = False  # and whether by `Host.resume`
    renew_at = float("inf")  # when to tell the ledger again that it is in use
    closed = False

    def __init__(
        self,
        who: Identity,
        approve: Approver | None = None,
        conversation: str | None = None,
        presence: Presence | None = None,
    ) -> None:
        self.who, self.approve = who, approve
        self.folders = {name: folder_name(value) for name, value in {"user": who.user, **who.attributes}.items()}
        self.caller = Caller(who.user, tuple(who.roles), conversation or secrets.token_hex(16), self.folders["user"])
        self.view = who.agent, who.roles, who.audience, who.scopes  # all that decides which tools it sees
        self.met: dict[str, object] = {}  # by skill, the `Memory` of the worker that last served it
        self.presence = presence or Presence()
        self.presence.parties.add(self)

    @property
    def stranger(self) -> str | None:
        """Conversations that were begun with no user share nothing that goes by user. This tells them apart."""
        return self.caller.conversation if self.who.user is None and self.is_resumable else None
