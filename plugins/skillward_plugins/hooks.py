"""The pluggy hook for plugins that make their skills at run time."""

from collections.abc import Iterable

import pluggy

PROJECT = "skillward"
hookspec = pluggy.HookspecMarker(PROJECT)
hookimpl = pluggy.HookimplMarker(PROJECT)


@hookspec
def skillward_skills() -> Iterable[type]:  # type: ignore[empty-body]
    """Return classes marked with `@skill`. It runs inside the wall, each time the plugin is loaded."""
