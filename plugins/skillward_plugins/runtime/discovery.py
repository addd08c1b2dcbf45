"""Describing a plugin, in a worker that has been granted nothing."""

import signal
from collections.abc import Callable

import msgspec

from skillward_plugins.description import PluginDescription
from skillward_plugins.protocol import Load
from skillward_plugins.runtime import footprint, loader
from skillward_plugins.runtime.failures import format_traceback
from skillward_plugins.runtime.skill import LoadedSkill

Skills = Callable[[], dict[str, LoadedSkill] | BaseException]


class ImportTimeout(BaseException):
    """Raised inside a hanging import, so that its traceback shows where."""


def describe(order: Load, seconds: float) -> bytes:
    def interrupt(*_: object) -> None:
        raise ImportTimeout(f"still importing after {seconds:g}s; a slow plugin needs a longer start_timeout")

    signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    before = footprint.descriptors()
    try:
        described = tuple(skill.describe() for skill in loader.load(order).values())
        return msgspec.json.encode(PluginDescription(skills=described, fork_safe=footprint.fork_safe(before)))
    except BaseException as error:
        return msgspec.json.encode(PluginDescription(error=format_traceback(error)))
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
