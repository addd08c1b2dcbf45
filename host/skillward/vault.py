"""Fetching secrets from where the policy says they are, and remembering them so that they can be masked."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from skillward_policies.masking import Mask
from skillward_policies.model import Policy
from skillward_policies.paths import within_any
from skillward_policies.secrets import SecretSource
from skillward_sandbox.handles import Unavailable
from skillward_sandbox.resolving import links_on

SecretCallback = Callable[[str, str | None], str | None]

MAX_SECRET = 32_000
_KEPT = 64  # for each user, so that a token which changes often does not pile up


class Vault:
    def __init__(self, policy: Policy, callback: SecretCallback | None) -> None:
        self._callback = callback
        self._lock = threading.Lock()
        self._shared: set[str] = set()
        self._personal: dict[str | None, list[str]] = {}
        self._masks: dict[str | None, Mask] = {}
        self._mask = Mask()
        self.learn(policy)

    def learn(self, policy: Policy) -> None:
        self._untrusted = policy.writable_folders()
        for source in policy.secret_sources():
            if source.env or source.file:  # known from the start, in case another skill comes upon one
                with suppress(Unavailable):
                    self.reveal(source, None)

    def after_fork(self) -> None:
        self._lock = threading.Lock()

    def mask(self, user: str | None) -> Mask:
        """Hides the policy's secrets, and those that the callback has given for this user."""
        return self._masks.get(user, self._mask)

    def reveal(self, source: SecretSource, user: str | None) -> str:
        """Fetched afresh each time. Raises `Unavailable`, in words that hold no part of a secret."""
        value = self._fetch(source, user)
        if len(value) > MAX_SECRET or "\0" in value or value != value.encode(errors="replace").decode():
            raise Unavailable(f"a secret must be text of at most {MAX_SECRET} characters")
        with self._lock:
            if source.callback and value not in (known := self._personal.get(user, [])):
                self._personal[user] = [*known[-_KEPT:], value]
                self._masks[user] = Mask([*self._shared, *self._personal[user]])
            elif not source.callback and value not in self._shared:
                self._shared.add(value)
                self._mask = Mask(self._shared)
                self._masks = {name: Mask([*self._shared, *own]) for name, own in self._personal.items()}
        return value

    def _fetch(self, source: SecretSource, user: str | None) -> str:
        if source.env:
            value, problem = os.environ.get(source.env), f"the environment variable {source.env} is not set"
        elif source.file:
            if any(within_any(os.path.dirname(link), self._untrusted) for link in links_on(source.file)):
                raise Unavailable(f"the secret's file {source.file} is behind a link that a skill could change")
            value, problem = _read(source.file), f"the secret's file {source.file} is empty"
        elif source.keyring:
            value, problem = _from_keyring(source.keyring), f"the keyring has nothing for {source.keyring}"
        elif self._callback is None:
            value, problem = None, f'the secret "{source.callback}" needs a callback: Host(secrets=...)'
        else:
            try:
                value = self._callback(source.callback or "", user)
            except Exception as error:
                raise Unavailable(f"the application's secret callback raised {type(error).__name__}") from error
            problem = f'the application has no secret "{source.callback}" for this user'
        if not value or not isinstance(value, str):
            raise Unavailable(problem)
        return value


def _read(path: str) -> str:
    try:
        with Path(path).open(encoding="utf-8-sig") as file:
            return file.read(MAX_SECRET + 2).rstrip("\n")
    except (OSError, UnicodeDecodeError) as error:
        raise Unavailable(f"the secret's file {path} cannot be read as text ({type(error).__name__})") from None


def _from_keyring(entry: str) -> str | None:
    try:
        import keyring
    except ImportError:
        raise Unavailable("a secret in the keyring needs Skillward's `keyring` extra") from None
    service, _, name = entry.rpartition("/")
    try:
        return keyring.get_password(service, name)
    except keyring.errors.KeyringError as error:
        raise Unavailable(f"the keyring cannot be read: {error}") from None
