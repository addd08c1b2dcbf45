"""Skills and tools, as the host knows them."""

from dataclasses import dataclass, field
from typing import Literal

from skillward_plugins.description import Execution, Schema, SkillDescription, ToolDescription
from skillward_plugins.protocol import Load, Source
from skillward_policies.grant import Level
from skillward_policies.rules import SkillRules
from skillward_policies.units import parse_duration


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    input_schema: Schema
    output_schema: Schema | None
    skill: str
    level: Level
    label: str | None
    timeout: float
    timeout_key: str = field(repr=False)  # the key of the skill's table that would change that
    method: str = field(repr=False)  # its name within the skill
    key: str = field(repr=False)  # its name in the policy: that, or its id
    execution: Execution = "parallel"
    changes: bool = False  # it is above level read, or says so
    scope: str = ""
    invalidates: tuple[str, ...] = ()
    is_applications: bool = field(default=False, repr=False)

    def describe(self, catalog: str) -> str:
        """Its description, for a model that may never see the instructions, and so the catalog."""
        return f"{self.description}\n\n{catalog}" if self.name == "use_skill" and catalog else self.description


@dataclass(frozen=True, eq=False)
class Skill:
    """A plugin that could not be loaded stands here as one broken skill, under the plugin's own name."""

    name: str
    status: Literal["enabled", "disabled", "broken"]
    error: str | None = None
    tools: tuple[Tool, ...] = ()
    details: SkillDescription | None = field(default=None, repr=False)
    load: Load | None = field(default=None, repr=False)
    key: str | None = None  # its table in the policy: its name, or its id
    rules: SkillRules | None = field(default=None, repr=False)
    notes: tuple[str, ...] = ()  # remarks for the operator
    identity: str = field(default="", repr=False)  # changes whenever its running processes would be out of date

    @property
    def is_package(self) -> bool:
        """Whether it is a SKILL.md. A class of the same name, from the same source, shares its table."""
        return bool(self.details and self.details.manual is not None)

    @property
    def source(self) -> Source | None:
        return self.load.source if self.load else None


def tool_under(skill: str, prefix: str, tool: ToolDescription, rules: SkillRules) -> Tool:
    about = tool.about
    key = about.id if about.id and about.id in rules.tools else about.name
    own = rules.tools.get(key)
    changes = tool.changes or tool.level != "read"
    asked = parse_duration(tool.timeout) if tool.timeout else rules.timeout
    return Tool(
        name=prefix + about.name,
        description="\n\n".join(filter(None, [tool.docstring, "\n".join(about.guidance())])),
        input_schema=tool.input_schema,
        output_schema=tool.output_schema,
        skill=skill,
        level=tool.level,
        label=about.label,
        timeout=(own and own.timeout) or min(asked, rules.timeout),
        timeout_key="timeout" if rules.timeout <= asked and not (own and own.timeout) else f"tools.{key}.timeout",
        method=about.name,
        key=key,
        execution=tool.execution or ("sequential" if changes else "parallel"),
        changes=changes,
        scope=f"{skill}:{'write' if changes and tool.level == 'read' else tool.level}",
    )
