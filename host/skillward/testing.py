"""Help for testing skills. pytest finds these fixtures by itself, wherever Skillward is installed."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from skillward.fake import FakeContext
    from skillward.host import Host


@pytest.fixture
def fake_context(tmp_path: Path) -> "FakeContext":
    """A `Context` for calling a tool as a plain method. It works on any system, and confines nothing."""
    from skillward.fake import FakeContext

    return FakeContext(tmp_path)


@pytest.fixture
def confined(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Callable[..., "Host"]]:
    """`confined(SkillClass, **rules)` gives a `Host` that runs the skill behind the real wall.

    The keywords are the keys of the skill's table in a policy. What the skill logs shows with a failed test.
    """
    if sys.platform != "linux":
        pytest.skip("the wall needs Linux; use the dev container")
    from skillward.host import Host
    from skillward_plugins.marks import skill_mark
    from skillward_policies.model import Policy

    home = tmp_path_factory.mktemp("skillward")
    with ExitStack() as stack:

        def start(cls: type, **rules: Any) -> Host:
            if (mark := skill_mark(cls)) is None:
                raise TypeError(f"{cls.__name__} is not marked with @skill")
            file = Path(sys.modules[cls.__module__.partition(".")[0]].__file__ or "")
            plugins = [file.parent if file.name == "__init__.py" else file]
            policy = Policy.model_validate({"plugins": plugins, "skills": {mark.about.name: rules}})
            host = stack.enter_context(Host(policy, home=home, installed=False, watch=False))
            if error := host.skill(mark.about.name).error:
                pytest.fail("\n".join(skill.error for skill in host.skills() if skill.error) or error)
            return host

        yield start
    for log in sorted(home.glob("logs/*.log")):
        print(log.read_text("utf-8"), end="")


def __getattr__(name: str) -> object:
    """`FakeContext` loads pydantic, which a test run that does not use it should not wait for."""
    if name != "FakeContext":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from skillward.fake import FakeContext

    return FakeContext
