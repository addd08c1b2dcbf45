"""The policy file as one model. TOML, JSON and YAML all load into it."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    ValidationInfo,
    model_validator,
)

from skillward_policies.commands import check_rule
from skillward_policies.grant import Level, reaches
from skillward_policies.paths import compile_patterns
from skillward_policies.units import Duration, Rate, Size


class PolicyError(Exception):
    """The policy cannot be used. The message names the file, the key and the fix."""


def _text(value: object) -> object:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _absolute(path: str, info: ValidationInfo) -> str:
    if not path.strip():
        raise ValueError('is empty; write "." for the folder of the policy')
    folder = info.context["folder"] if info.context else os.getcwd()
    path = os.path.normpath(os.path.join(folder, os.path.expanduser(path)))
    fixed, placeholder, _ = path.partition("{user}")
    if not placeholder and not os.path.exists(fixed):
        raise ValueError(f"{fixed} does not exist")
    return path


def _pattern(pattern: str) -> str:
    if not pattern.strip("/. ") or pattern.startswith("!") or "\\" in pattern:
        raise ValueError(f'{pattern!r} can never match; write a pattern such as "**/.env" or "secrets/*.pem"')
    try:
        compile_patterns([pattern])
    except re.error as error:
        raise ValueError(f"{pattern!r} is not a valid pattern: {error.msg}") from None
    tidy = os.path.normpath(os.path.expanduser(pattern))
    return f"./{tidy}" if pattern.startswith("./") else tidy


def _command(rule: str) -> str:
    check_rule(rule)
    return rule


def _default(written: object, description: str | None = None) -> Any:
    """A default as the file would spell it. It passes through the field's own validation."""
    return Field(written, description=description)


GrantedPath = Annotated[str, BeforeValidator(_text), AfterValidator(_absolute)]
Count = Annotated[int, Field(gt=0, strict=True)]
CommandRule = Annotated[str, AfterValidator(_command)]


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, validate_default=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _empty(cls, value: object) -> object:
        """YAML reads a key with nothing under it as null."""
        return {} if value is None else value


class Paths(Table):
    read: tuple[GrantedPath, ...] = Field(
        default=(), description="Files and folders to read, beside the base path."
    )
    write: tuple[GrantedPath, ...] = Field(
        default=(), description="Files and folders to write, from level `write`."
    )
    deny: tuple[Annotated[str, AfterValidator(_pattern)], ...] = Field(
        default=(), description="Glob patterns that stay hidden inside every granted folder."
    )


class Commands(Table):
    allow: tuple[CommandRule, ...] = Field(
        default=(), description="Commands that may run, from level `execute`."
    )
    deny: tuple[CommandRule, ...] = Field(
        default=(), description="Commands that may not run. Deny beats allow."
    )


class ToolRules(Table):
    enabled: bool = Field(default=True, description="`false` hides the tool and refuses calls to it.")
    timeout: Duration | None = Field(default=None, description="Replaces the skill's timeout for this tool.")
    rate_limit: Rate | None = Field(default=None, description="Calls to this tool, from all users together.")
    roles: tuple[str, ...] | None = Field(default=None, description="A caller also needs one of these roles.")


class Defaults(Table):
    """The keys that `[defaults]` sets for every skill. None of them opens the wall."""

    timeout: Duration = _default("30s", description="Wall-clock time for one call.")
    start_timeout: Duration = _default("10s", description="Time to import the plugin and start the skill.")
    idle_timeout: Duration = _default("10m", description="A worker stops after this long without a call.")
    memory: Size = _default("512MB", description="Memory of one worker and all that it starts.")
    cpu_time: Duration | None = Field(
        default=None,
        description="Processor time for one call, over all processes. Unset: the timeout on every core.",
    )
    max_processes: Count = Field(default=64, description="Processes of one worker, itself included.")
    max_threads: Count = Field(default=1024, description="Threads over all of those processes.")
    max_open_files: Count = Field(default=1024, description="Open files in each process.")
    max_file_size: Size = _default("100MB", description="Size of any file that the skill writes.")
    max_written: Size = _default("1GB", description="Bytes written to files and pipes in one call.")
    max_input: Size = _default("16MB", description="Size of one call's arguments.")
    max_output: Size = _default("16MB", description="Size of one result.")
    rate_limit: Rate | None = Field(default=None, description="Calls to the skill, from all users together.")
    isolation: Literal["call", "conversation", "shared"] = Field(
        default="conversation",
        description="Who shares a worker: one `call`, one `conversation`, or all (`shared`).",
    )
    restricted_python: bool = Field(
        default=False, description="Compile the plugin's source with RestrictedPython too."
    )
    imports: tuple[str, ...] = Field(
        default=(), description="Further modules that restricted code may import."
    )


class SkillRules(Defaults):
    enabled: bool = Field(default=True, description="`false` turns the skill off and keeps its table.")
    source: str | None = Field(
        default=None, description="The distribution or plugin file that this grant is for."
    )
    level: Level = Field(default="read", description="The ceiling: `read` < `write` < `execute` < `admin`.")
    base_path: GrantedPath | None = Field(
        default=None,
        description="The skill's folder and working directory. `{user}` gives each user their own.",
    )
    read_only: bool = Field(default=False, description="Keeps the base path read-only at any level.")
    git: Literal["read", "write"] = Field(
        default="read", description="Whether `.git` folders may be written."
    )
    paths: Paths = _default({})
    commands: Commands = _default({})
    roles: tuple[str, ...] | None = Field(default=None, description="A caller needs one of these roles.")
    tools: dict[str, ToolRules] = Field(default={})
    config: dict[str, Any] = Field(default={}, description="Settings for the skill's constructor.")

    @property
    def granted(self) -> tuple[str, ...]:
        return (*filter(None, [self.base_path]), *self.paths.read, *self.paths.write)

    @property
    def writable(self) -> tuple[str, ...]:
        base = [self.base_path] if self.base_path and not self.read_only else []
        return (*base, *self.paths.write) if reaches(self.level, "write") else ()

    @model_validator(mode="after")
    def _base_is_folder(self) -> Self:
        if self.base_path and os.path.isfile(self.base_path):
            raise ValueError(f"base_path must be a folder, and {self.base_path} is a file; use paths.read")
        return self


class WallRules(Table):
    """Use less than this machine offers, to see how a policy behaves on another. It never weakens a grant."""

    namespaces: bool = Field(
        default=True, description="`false` runs as on a machine that refuses namespaces."
    )
    landlock_abi: Count | None = Field(
        default=None, description="Use no Landlock feature newer than this ABI."
    )


class Policy(Table):
    """What each skill may do. Built in code, its relative paths start at the working directory."""

    version: Literal[1] = Field(default=1, description="The version of this file format.")
    plugins: tuple[GrantedPath, ...] = Field(
        default=(), description="Plugin files, packages, or folders of these."
    )
    defaults: Defaults = _default({})
    skills: dict[str, SkillRules] = Field(default={})
    wall: WallRules = _default({})

    _file: Path | None = PrivateAttr(None)
    _folder: str = PrivateAttr(default_factory=os.getcwd)

    def model_post_init(self, context: Any) -> None:
        if context:
            self._file, self._folder = context["file"], context["folder"]

    @property
    def file(self) -> Path | None:
        return self._file

    @property
    def folder(self) -> str:
        return self._folder

    @property
    def label(self) -> str:
        """How messages name this policy."""
        return self._file.name if self._file else "the policy"

    def rules(self, skill: str | None = None) -> SkillRules:
        """A skill's table over the defaults. With no name: the defaults alone, which grant nothing."""
        own = SkillRules() if skill is None else self.skills[skill]
        inherited = self.defaults.model_fields_set - own.model_fields_set
        return own.model_copy(update={key: getattr(self.defaults, key) for key in inherited})

    def writable_folders(self) -> list[str]:
        """Wherever any skill may write, for any user, with links resolved."""
        paths = [path for rules in self.skills.values() for path in rules.writable]
        fixed = [os.path.dirname(path.partition("{user}")[0]) if "{user}" in path else path for path in paths]
        return list(map(os.path.realpath, fixed))

    @model_validator(mode="after")
    def _users_stay_apart(self) -> Self:
        for name in self.skills:
            rules = self.rules(name)
            if rules.isolation == "shared" and any("{user}" in path for path in rules.granted):
                raise ValueError(f'skills.{name}: a path with {{user}} cannot go with isolation = "shared"')
        return self
