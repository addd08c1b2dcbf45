"""Bearer tokens: those that the policy names, and the one that Skillward makes where it names none."""

import asyncio
import hashlib
import logging
import os
import secrets
import tempfile
from contextlib import suppress
from time import monotonic
from typing import TYPE_CHECKING

from skillward.home import Home
from skillward.party import Identity, token_identity
from skillward_policies.model import PolicyError
from skillward_sandbox.handles import Unavailable

if TYPE_CHECKING:
    from skillward.host import Host

MIN_LENGTH = 16
_FRESH = 1.0  # seconds before a token's file or keyring entry is read again

_log = logging.getLogger("skillward")


def own_token(home: Home) -> str:
    """`SKILLWARD_TOKEN`; or else one that is made once, and kept in the state folder."""
    if (token := os.environ.get("SKILLWARD_TOKEN")) is None:
        if not (path := home.folder() / "token").exists():
            with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):
                print(secrets.token_urlsafe(32), file=draft, flush=True)
                os.link(draft.name, path)
        token = path.read_text("utf-8-sig")
    return _checked(token, "SKILLWARD_TOKEN" if "SKILLWARD_TOKEN" in os.environ else str(home.root / "token"))


def fingerprint(token: str) -> bytes:
    """Tokens are compared by this, so the time that it takes says nothing of them."""
    return hashlib.sha256(token.encode(errors="replace")).digest()


def _checked(token: str, place: str) -> str:
    if len(token := token.strip()) < MIN_LENGTH or not (token.isascii() and token.isprintable()):
        raise PolicyError(f"{place}: a token needs {MIN_LENGTH} ASCII characters or more, and should be random")
    return token


class Tokens:
    """Raises `PolicyError` if one is unusable now. One that becomes so later is only refused."""

    def __init__(self, host: "Host") -> None:
        self._live = host._live
        self._problems: list[str] = []
        self._load()
        if self._problems:
            raise PolicyError("\n".join(self._problems))

    async def identify(self, token: str) -> Identity | None:
        if self._live.path.outdated() or self._policy is not self._live.policy or monotonic() > self._expires:
            told = self._problems
            await asyncio.to_thread(self._load)
            for problem in set(self._problems).difference(told):
                _log.error("%s", problem)
        return self._callers.get(fingerprint(token))

    def _load(self) -> None:
        if self._live.path.outdated():
            self._live.path.refresh()
        policy, problems = self._live.policy, []
        callers: dict[bytes, Identity | None] = {}
        for name, source in policy.tokens.items():
            place = f"{policy.label}: tokens.{name}"
            try:
                key = fingerprint(_checked(self._live.services.vault.reveal(source, source.user), place))
                if key in callers:
                    callers[key] = None
                    raise ValueError("another has the same value, so nobody could tell them apart")
                callers[key] = token_identity(policy, name)
            except PolicyError as error:
                problems.append(str(error))
            except (Unavailable, ValueError) as error:
                problems.append(f"{place}: {error}")
        self._callers, self._problems, self._policy, self._expires = callers, problems, policy, monotonic() + _FRESH
