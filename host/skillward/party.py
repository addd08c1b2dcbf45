"""Who is calling: all that the call path knows of a conversation."""

import secrets
from collections.abc import Iterable, Mapping
from typing import Literal

from skillward.approvals import Approver
from skillward.home import folder_name
from skillward_plugins.protocol import Caller

MAX_NAME = 256


class Party:
    __slots__ = ("agent", "approve", "audience", "caller", "closed", "folders", "view")

    def __init__(
        self,
        user: str | None = None,
        roles: Iterable[str] = (),
        agent: str | None = None,
        attributes: Mapping[str, str] | None = None,
        approve: Approver | None = None,
        audience: Literal["agent", "mcp"] = "agent",
    ) -> None:
        if attributes and "user" in attributes:
            raise ValueError("give the user as `user`, and not as an attribute")
        named = {**(attributes or {}), **({} if user is None else {"user": user})}
        for name, value in named.items():
            if not (isinstance(value, str) and 0 < len(value) <= MAX_NAME and value.isprintable()):
                raise ValueError(f"{name} must be 1 to {MAX_NAME} printable characters, not {value!r:.100}")
        held = (roles,) if isinstance(roles, str) else tuple(sorted(set(roles)))
        self.folders = {name: folder_name(value) for name, value in {"user": None, **named}.items()}
        self.caller = Caller(user, held, secrets.token_hex(8), self.folders["user"])
        self.agent, self.approve, self.audience = agent, approve, audience
        self.view = agent, held, audience  # all that decides which tools it sees
        self.closed = False
