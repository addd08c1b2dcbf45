"""How a plugin describes its skills to the host, which never sees the classes themselves."""

import re
from typing import Any, Literal

from msgspec import Struct

from skillward_sandbox.rules import Level

Schema = dict[str, Any]
Execution = Literal["parallel", "sequential"]

TOOLSET = "(toolset)"  # in place of a tool's name: a request for the skill's `Offer`
ID = re.compile(r"\w[\w.:-]{0,127}", re.ASCII)
MAX_TOOLS = 1000  # from a toolset
MAX_NAME = 64  # with the rule for names, this is what every model API accepts for a tool
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]*")


def is_name(name: str) -> bool:
    return len(name) <= MAX_NAME and bool(_NAME.fullmatch(name))


def check_name(name: str, what: str) -> str:
    if not is_name(name):
        raise ValueError(
            f"{what} {name!r:.100} must hold only letters, digits, _ and -, start with a letter or _, "
            f"and have at most {MAX_NAME} characters"
        )
    return name


class About(Struct, frozen=True, kw_only=True):
    """What `@skill` and `@tool` both take. `description` is for operators; the lists are for the model."""

    name: str
    id: str | None = None
    label: str | None = None
    description: str = ""
    purposes: tuple[str, ...] = ()
    usage: tuple[str, ...] = ()
    guardrails: tuple[str, ...] = ()

    def guidance(self) -> list[str]:
        sections = (("Purpose", self.purposes), ("Usage", self.usage), ("Guardrail", self.guardrails))
        return [f"{heading}: {line}" for heading, lines in sections for line in lines]


class ToolDescription(Struct, frozen=True, kw_only=True):
    about: About
    level: Level
    timeout: str | None
    docstring: str
    input_schema: Schema
    output_schema: Schema | None
    execution: Execution | None = None
    changes: bool = False


class Offer(Struct, frozen=True, kw_only=True):
    """What a `@toolset` method gave, once its skill was configured and started."""

    tools: tuple[ToolDescription, ...] = ()
    rejected: dict[str, str] = {}


class SkillDescription(Struct, frozen=True, kw_only=True):
    about: About
    tools: tuple[ToolDescription, ...]
    rejected: dict[str, str]  # tools that cannot be offered, each with the reason
    settings_schema: Schema | None
    needs: dict[str, Any]
    toolset: tuple[str, ...] | None = None  # if it has one: the settings that name the files which it reads
    # Only the host sets these, for a SKILL.md package: its text and frontmatter, and remarks for the operator.
    manual: str | None = None
    fields: dict[str, Any] = {}
    notes: tuple[str, ...] = ()


class PluginDescription(Struct, frozen=True, kw_only=True):
    skills: tuple[SkillDescription, ...] = ()
    fork_safe: bool = True
    error: str | None = None
