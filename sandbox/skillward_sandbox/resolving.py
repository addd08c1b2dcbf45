"""Following the links in a path, so that the pure rules can judge it."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from skillward_policies.decision import Decision
from skillward_policies.grant import Grant


def links_on(path: str, hops: int = 40) -> Iterator[str]:
    """Where each link lies that is followed on the way to `path`."""
    for step in (Path(path), *Path(path).parents):
        if hops and os.path.islink(step):
            folder = os.path.realpath(step.parent)
            yield os.path.join(folder, step.name)
            yield from links_on(os.path.join(folder, os.readlink(step)), hops - 1)


def judge_spelled(grant: Grant, spelled: str, *, write: bool, follow: bool = True) -> tuple[str, Decision]:
    """The real path that a spelling means, from the base path, and the decision on it."""
    if not grant.base_path and not os.path.isabs(spelled):
        return spelled, Decision(False, "base_path", "use a relative path", "{rule} is not set")
    parent, name = os.path.split(os.path.join(grant.base_path or "/", spelled).rstrip("/") or "/")
    named = os.path.normpath(os.path.join(os.path.realpath(parent), name))
    real = os.path.realpath(named) if follow else named
    # A rule that denies a name also binds a link that carries the name, and what lies behind the link.
    for alias in {named, os.path.normpath(os.path.join(parent, name))} - {real}:
        if (decision := grant.judge_path(alias, write=write)).rule in ("paths.deny", "git"):
            return real, decision
    return real, grantable(grant.judge_path(real, write=write), by_folder=write)


def grantable(decision: Decision, *, by_folder: bool = False) -> Decision:
    """A policy can name only what exists. To make a file, or to replace one whole, takes its folder."""
    if not decision.want or not decision.want[0].startswith("paths."):
        return decision
    key, path = decision.want
    if key == "paths.read":
        return decision if os.path.exists(path) else replace(decision, want=None)
    path = os.path.dirname(path) if by_folder else path
    while not os.path.exists(path):
        path = os.path.dirname(path)
    return replace(decision, want=(key, path))
