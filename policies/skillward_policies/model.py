"""The policy file as one model. TOML, JSON and YAML all load into it."""

import os
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PrivateAttr, model_validator

from skillward_policies.fields import Count, GrantedPath, Table, key
from skillward_policies.hosts import parse_rule
from skillward_policies.layering import narrow, overlay, preset
from skillward_policies.paths import fixed_part
from skillward_policies.rules import Defaults, Quota, SkillRules
from skillward_policies.secrets import SecretSource
from skillward_policies.serving import Application, Attachments, Audit, Cluster, Console, Conversations, Token

SUBJECTS = ("call", "command", "read", "write", "host")
_no_rules = cache(SkillRules)


class PolicyError(Exception):
    """The policy cannot be used. The message names the file, the key and the fix."""


class Agent(Table):
    skills: Annotated[
        dict[str, SkillRules],
        BeforeValidator(
            lambda value: {str(name): {} for name in value} if isinstance(value, list) else value,
            json_schema_input_type=list[str] | dict[str, SkillRules],
        ),
    ] = key({}, "The profile's skills: a list of names, or tables that narrow and configure them.")
    application: tuple[str, ...] = key((), "The application's own tools that it has.")


class Question(Table):
    """Something that a policy allows or denies."""

    call: str | None = key(None, "A tool to call.")
    skill: str | None = key(None, "Or a skill, with one of the next four.")
    command: str | None = key(None, "A shell line.")
    read: str | None = key(None, "A path to read, from the base path.")
    write: str | None = key(None, "A path to write.")
    host: str | None = key(None, "`HOST:PORT`, or `unix:PATH`.")
    user: str | None = key(None, "The caller's user.")
    roles: tuple[str, ...] = key((), "The caller's roles.")
    agent: str | None = key(None, "The caller's profile.")
    attributes: dict[str, str] = key({}, "The caller's other attributes.")

    @model_validator(mode="after")
    def _one_subject(self) -> Self:
        if sum(getattr(self, name) is not None for name in SUBJECTS) != 1 or (self.call is None) == (
            self.skill is None
        ):
            raise ValueError("give either call, or skill with one of command, read, write and host")
        return self


class Example(Question):
    expect: Literal["allow", "deny"] = key(..., "`allow` or `deny`.")


class WallRules(Table):
    """Use less than this machine offers, to see how a policy behaves on another. It never weakens a grant."""

    namespaces: bool = key(True, "`false` runs as on a machine that refuses namespaces.")
    landlock_abi: Count | None = key(None, "Use no Landlock feature newer than this ABI.")


class Policy(Table):
    """What each skill may do. Built in code, its relative paths start at the working directory."""

    version: Literal[1] = key(1, "The version of this file format.")
    editor_schema: str | None = Field(default=None, alias="$schema", description="For editors; otherwise unused.")
    extends: Annotated[
        tuple[GrantedPath, ...],
        BeforeValidator(
            lambda value: [value] if isinstance(value, str) else value, json_schema_input_type=str | list[str]
        ),
    ] = key((), "Policy files to start from.")
    plugins: tuple[GrantedPath, ...] = key((), "Plugin files, packages, SKILL.md folders, or folders of these.")
    defaults: Defaults = key({})
    skills: dict[str, SkillRules] = key({})
    per_user: Quota = key({})
    agents: dict[str, Agent] = key({})
    application: Application = key({})
    conversations: Conversations = key({})
    attachments: Attachments = key({})
    tokens: dict[str, Token] = key({})
    audit: Audit = key({})
    console: Console = key({})
    cluster: Cluster = key({})
    tests: tuple[Example, ...] = key(())
    wall: WallRules = key({})

    _file: Path | None = PrivateAttr(None)
    _folder: str = PrivateAttr(default_factory=os.getcwd)

    def model_post_init(self, context: Any) -> None:
        if context:
            self._file, self._folder = context["file"], context["folder"]
            return
        if self.extends:
            raise ValueError("extends works only in a file; use load_policy")
        self.check()

    @property
    def file(self) -> Path | None:
        return self._file

    @property
    def files(self) -> list[str]:
        """The policy's file, and all that it extends."""
        return [str(self._file), *self.extends] if self._file else []

    @property
    def folder(self) -> str:
        return self._folder

    @property
    def label(self) -> str:
        """How messages name this policy."""
        return self._file.name if self._file else "the policy"

    def rules(self, skill: str | None = None, agent: str | None = None) -> SkillRules:
        """A skill's table, over its preset, over the defaults. With no name: the defaults alone."""
        rules = overlay(_no_rules(), self.defaults)
        if skill is not None:
            own = self.skills[skill]
            rules = overlay(overlay(rules, preset(own.preset)) if own.preset else rules, own)
        return narrow(rules, self.agents[agent].skills[skill]) if skill and agent else rules

    def writable_folders(self) -> list[str]:
        """Wherever any skill may write, for any caller, with links resolved."""
        return [os.path.realpath(fixed_part(path)) for name in self.skills for path in self.rules(name).writable]

    def secret_ports(self) -> frozenset[int]:
        rules = [parse_rule(secret.host) for table in self.skills.values() for secret in table.secrets.values()]
        return frozenset(rule.ports[0] for rule in rules if len(rule.ports) == 1)

    def secret_sources(self) -> list[SecretSource]:
        tables = [*self.skills.values(), *(rules for agent in self.agents.values() for rules in agent.skills.values())]
        return [*(source for rules in tables for source in rules.secret_sources), *self.tokens.values()]

    def secret_files(self) -> list[str]:
        return [source.file for source in self.secret_sources() if source.file]

    def check(self) -> None:
        """Raise ValueError for rules that are each valid, and do not go together."""
        tables = {name: self.rules(name) for name in self.skills}
        listens = any(rules.hosts.listen for rules in tables.values())
        for name, rules in tables.items():
            _check_skill(f"skills.{name}", rules)
            for label, secret in rules.secrets.items() if listens else ():
                rule = parse_rule(secret.host)
                if len(rule.ports) > 1 and (rule.host == "localhost" or getattr(rule.host, "is_loopback", False)):
                    raise ValueError(
                        f"skills.{name}.secrets.{label}.host: give its one port, since a skill may listen on others"
                    )
        for agent, profile in self.agents.items():
            for name in profile.skills:
                place = f"agents.{agent}.skills.{name}"
                if name not in self.skills:
                    raise ValueError(f"{place}: a profile chooses among the policy's skills; add [skills.{name}]")
                try:
                    rules = self.rules(name, agent)
                except ValueError as error:
                    raise ValueError(f"{place}.{error}") from None
                _check_skill(place, rules)
        for name, token in self.tokens.items():
            if token.agent is not None and token.agent not in self.agents:
                raise ValueError(f"tokens.{name}.agent: there is no such profile; add [agents.{token.agent}]")
        if self.console.edit and not (self.console.edit in self.plugins and os.path.isdir(self.console.edit)):
            raise ValueError("console.edit: name a folder that `plugins` lists")


def _check_skill(place: str, rules: SkillRules) -> None:
    if rules.isolation == "shared":
        personal = [f"a path with {{{name}}}" for name in rules.placeholders]
        personal += ["a secret from a callback" for source in rules.secret_sources if source.callback]
        if personal:
            raise ValueError(f'{place}: {personal[0]} cannot go with isolation = "shared"')
    if rules.preset in ("read-only", "coding") and not rules.base_path:
        raise ValueError(f'{place}: preset "{rules.preset}" needs a base_path')
    if not rules.base_path and not all(map(os.path.isabs, rules.commands.folders)):
        raise ValueError(f"{place}.commands.folders: a relative folder starts at base_path, which is not set")
