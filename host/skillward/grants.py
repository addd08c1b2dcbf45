"""From a skill's table in the policy to its grant for one user, with the paths as they are on disk now."""

import glob
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from skillward.home import Home
from skillward_plugins.protocol import Source
from skillward_policies.grant import Grant, Limits, reaches
from skillward_policies.model import Policy, SkillRules
from skillward_policies.paths import anchor, within_any
from skillward_sandbox import system
from skillward_sandbox.handles import Unavailable


def limits_of(rules: SkillRules) -> Limits:
    longest = max(rules.timeout, rules.start_timeout, *(tool.timeout or 0 for tool in rules.tools.values()))
    values = {key: getattr(rules, key) for key in Limits.__dataclass_fields__}
    values["cpu_time"] = rules.cpu_time or longest * (os.cpu_count() or 1)
    return Limits(**values)


def make_grant(
    policy: Policy, key: str, user_folder: str, home: Home, sources: Sequence[Source], import_path: list[str]
) -> Grant:
    """Makes the user's own folders, if they have any. Raises `Unavailable` for an unsafe grant."""
    rules = policy.rules(key)
    real = {path: _resolve(path, user_folder, policy, home) for path in rules.granted}
    writable = [real[path] for path in rules.writable]

    trusted = [*policy.plugins, *([str(policy.file)] if policy.file else [])]
    for path in (*trusted, home.spelled, sys.prefix):
        _refuse_links(path, writable)
    code = system.resolved(
        [*filter(os.path.isfile, trusted), *(path for source in sources for path in source.code)]
        + [prefix for prefix in (sys.prefix, sys.base_prefix) if prefix not in ("/usr", "/usr/local")]
        + list(system.importable(import_path))
    )
    # A new file in one of these folders would be loaded as code. A folder beside that code is harmless.
    loaded_from = system.resolved([*policy.plugins, *import_path, *filter(None, (s.among for s in sources))])
    protected = code + [folder for folder in loaded_from if within_any(folder, writable)]
    git_writable = rules.git == "write"
    writable = [
        path
        for path in writable
        if not within_any(path, protected) and (git_writable or ".git" not in path.split("/"))
    ]

    roots = [*real.values(), os.path.realpath(policy.folder)]
    patterns = [
        form for pattern in rules.paths.deny for form in anchor(pattern.replace("{user}", user_folder), roots)
    ]
    may_execute = reaches(rules.level, "execute")
    return Grant(
        skill=key,
        policy=policy.label,
        limits=limits_of(rules),
        level=rules.level,
        base_path=real.get(rules.base_path or ""),
        read=tuple(path for path in real.values() if path not in writable),
        write=tuple(writable),
        deny=tuple(dict.fromkeys(form for pattern in patterns for form in _spellings(pattern))),
        hidden=(str(home.root),),
        protected=tuple(protected),
        git_writable=git_writable,
        allow_commands=rules.commands.allow if may_execute else (),
        deny_commands=rules.commands.deny,
    )


def _resolve(path: str, user_folder: str, policy: Policy, home: Home) -> str:
    spelled = path.replace("{user}", user_folder)
    _refuse_links(spelled, policy.writable_folders())
    real = os.path.realpath(spelled)
    if within_any(real, [str(home.root)]):
        raise Unavailable(
            f"{spelled} lies in Skillward's state folder, which no skill may reach: move one of them"
        )
    if spelled != path and not os.path.exists(real):
        os.makedirs(real, exist_ok=True)
    if not os.path.exists(real):
        raise Unavailable(f"{spelled}, which {policy.label} grants, no longer exists")
    return real


def _refuse_links(path: str, writable: Sequence[str]) -> None:
    for link in _links_on(Path(path)):
        if within_any(str(link.parent), writable):
            raise Unavailable(
                f"{path} is reached through the link {link}, which a skill could point elsewhere: "
                f"use the real path, {os.path.realpath(path)}"
            )


def _links_on(path: Path, hops: int = 40) -> Iterator[Path]:
    for step in (path, *path.parents):
        if hops and step.is_symlink():
            link = Path(os.path.realpath(step.parent), step.name)
            yield link
            yield from _links_on(link.parent / link.readlink(), hops - 1)


def _spellings(pattern: str) -> list[str]:
    """A pattern as written, and with links resolved in the part before its first wildcard."""
    parts = os.path.normpath(pattern).split("/")
    fixed = next((index for index, part in enumerate(parts) if glob.has_magic(part)), len(parts))
    real = glob.escape(os.path.realpath("/".join(parts[:fixed]) or "/")).rstrip("/")
    return ["/".join(parts), "/".join([real, *parts[fixed:]])]
