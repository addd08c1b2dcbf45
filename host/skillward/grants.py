"""From a skill's rules to its grant for one caller, with the paths as they are on disk now."""

import glob
import os
import sys
from collections.abc import Mapping, Sequence

from skillward.home import Home
from skillward_plugins.protocol import Source
from skillward_policies.grant import Grant, Limits, reaches
from skillward_policies.hosts import UNIX
from skillward_policies.model import Policy
from skillward_policies.paths import PLACEHOLDER, anchor, fixed_part, within_any
from skillward_policies.rules import SkillRules
from skillward_sandbox import system
from skillward_sandbox.handles import Unavailable
from skillward_sandbox.plan import Greeting
from skillward_sandbox.resolving import links_on


def limits_of(rules: SkillRules) -> Limits:
    longest = max(rules.timeout, rules.start_timeout, *(tool.timeout or 0 for tool in rules.tools.values()))
    values = {key: getattr(rules, key) for key in Limits.__dataclass_fields__}
    values["cpu_time"] = rules.cpu_time or longest * (os.cpu_count() or 1)
    return Limits(**values)


class Granter:
    def __init__(self, policy: Policy, home: Home, sources: Sequence[Source]) -> None:
        self._policy, self._home, self._sources = policy, home, sources
        self.untrusted = policy.writable_folders()
        self._secret_files, self._rays = policy.secret_files(), policy.cluster.private_paths()

    def hidden(self) -> frozenset[str]:
        return frozenset(map(os.path.realpath, [str(self._home.root), *self._secret_files, *self._rays]))

    def grant(self, key: str, rules: SkillRules, folders: Mapping[str, str], python: Greeting) -> Grant:
        """`folders` fills the placeholders. Raises `Unavailable` for a grant that would not be safe."""
        if lacking := [name for name in rules.placeholders if name not in folders]:
            raise Unavailable(f"its paths hold {{{lacking[0]}}}, and this conversation has no such attribute")

        def fill(path: str) -> str:
            return PLACEHOLDER.sub(lambda match: folders[match[1]], path)

        real = {path: self._resolve(fill(path)) for path in rules.granted}
        writable = [real[path] for path in rules.writable]
        protected, git_writable = self._protected(writable, python), rules.git == "write"
        write = frozenset(
            path
            for path in writable
            if not within_any(path, protected) and (git_writable or ".git" not in path.split("/"))
        )
        roots = [*real.values(), os.path.realpath(self._policy.folder)]
        patterns = [form for pattern in rules.paths.deny for form in anchor(fill(pattern), roots)]
        for pattern in patterns:  # or a skill could remove the link, and the pattern would then miss
            _refuse_links(os.path.dirname(_fixed(pattern)[0] + "/" * glob.has_magic(pattern)), self.untrusted)
        base, runs = real.get(rules.base_path or ""), reaches(rules.level, "execute")
        program_folders = [os.path.normpath(os.path.join(base or "/", folder)) for folder in rules.commands.folders]
        return Grant(
            skill=key,
            policy=self._policy.label,
            limits=limits_of(rules),
            level=rules.level,
            base_path=base,
            read=frozenset(real.values()) - write,
            write=write,
            deny=tuple(dict.fromkeys(form for pattern in patterns for form in _spellings(pattern))),
            hidden=self.hidden(),
            protected=protected,
            personal=frozenset(
                os.path.realpath(fixed_part(path)) for path in rules.granted if PLACEHOLDER.search(path)
            ),
            git_writable=git_writable,
            allow_commands=rules.commands.allow if runs else (),
            deny_commands=rules.commands.deny,
            program_folders=tuple(program_folders) if runs else (),
            allow_hosts=tuple(map(self._resolve_socket, rules.hosts.allow)),
            deny_hosts=tuple(map(self._resolve_socket, rules.hosts.deny)),
            secret_ports=self._policy.secret_ports(),
            listen=rules.hosts.listen,
            secret_hosts=tuple(secret.host for secret in rules.secrets.values()),
        )

    def _protected(self, writable: Sequence[str], python: Greeting) -> frozenset[str]:
        policy = self._policy
        for path in (*policy.plugins, *policy.files, *self._secret_files, self._home.spelled, sys.prefix):
            _refuse_links(path, writable)
        codes = {id(source.code): source.code for source in self._sources}  # a folder's plugins share theirs
        code = [
            *policy.files,
            *(path for paths in codes.values() for path in paths),
            *(prefix for prefix in (sys.prefix, sys.base_prefix) if prefix not in ("/usr", "/usr/local")),
            *system.importable(python),
        ]
        # A new file in one of these folders would be loaded as code. A folder beside that code is harmless.
        among = [*policy.plugins, *python.import_path, *filter(None, (source.among for source in self._sources))]
        return frozenset(
            system.resolved(code) + [path for path in system.resolved(among) if within_any(path, writable)]
        )

    def _resolve_socket(self, rule: str) -> str:
        return UNIX + self._resolve(rule.removeprefix(UNIX)) if rule.startswith(UNIX) else rule

    def _resolve(self, spelled: str) -> str:
        _refuse_links(spelled, self.untrusted)
        real = os.path.realpath(spelled)
        if within_any(real, [str(self._home.root)]):
            raise Unavailable(f"{spelled} lies in Skillward's state folder, which no skill may reach: move one of them")
        if within_any(real, self._rays):
            raise Unavailable(f"{spelled} is Ray's own, which no skill may reach: remove it from the grant")
        return real


def _refuse_links(path: str, writable: Sequence[str]) -> None:
    for link in links_on(path):
        if within_any(os.path.dirname(link), writable):
            raise Unavailable(
                f"{path} is reached through the link {link}, which a skill could point elsewhere: "
                f"use the real path, {os.path.realpath(path)}"
            )


def _fixed(pattern: str) -> tuple[str, list[str]]:
    """The part of a pattern before its first wildcard, and the names after it."""
    parts = os.path.normpath(pattern).split("/")
    end = next((index for index, part in enumerate(parts) if glob.has_magic(part)), len(parts))
    return "/".join(parts[:end]) or "/", parts[end:]


def _spellings(pattern: str) -> list[str]:
    """A pattern as written, and with links resolved in its fixed part."""
    fixed, rest = _fixed(pattern)
    return [os.path.normpath(pattern), "/".join([glob.escape(os.path.realpath(fixed)).rstrip("/"), *rest])]
