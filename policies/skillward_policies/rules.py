"""The tables that say what one skill may do."""

import os
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, model_validator

from skillward_policies.fields import CommandRule, Count, Folder, GrantedPath, HostRule, Pattern, Table, Variable, key
from skillward_policies.grant import Level, reaches
from skillward_policies.paths import PLACEHOLDER
from skillward_policies.secrets import BrokeredSecret, SecretSource, Setting, fill_in
from skillward_policies.units import Duration, Rate, Size


def _text_or_secret(value: object) -> object:
    if not isinstance(value, str | SecretSource):
        raise ValueError(f'expected text in quotes, or a secret such as {{ env = "NAME" }}, not {value!r:.80}')
    return value


class Paths(Table):
    read: tuple[GrantedPath, ...] = key((), "Files and folders to read, beside the base path.")
    write: tuple[GrantedPath, ...] = key((), "Files and folders to write, from level `write`.")
    deny: tuple[Pattern, ...] = key((), "Glob patterns that stay hidden inside every granted folder.")


class Commands(Table):
    allow: tuple[CommandRule, ...] = key((), "Commands that may run, from level `execute`.")
    deny: tuple[CommandRule, ...] = key((), "Commands that may not run. Deny beats allow.")
    folders: tuple[Folder, ...] = key(
        (), "Folders, from the base path, that lead `PATH`. Allowed commands may start any program in them."
    )


class Hosts(Table):
    allow: tuple[HostRule, ...] = key((), "Hosts, addresses and Unix sockets to connect to.")
    deny: tuple[HostRule, ...] = key((), "Those that stay closed. Deny beats allow.")
    listen: bool = key(False, "Whether it may listen on loopback, and connect to what it serves there.")


class Quota(Table):
    rate_limit: Rate | None = key(None, 'How often it may be called, such as `"60/minute"`.')
    max_concurrent: Count | None = key(None, "How many calls may run at once.")


class Access(Quota):
    """Who may call, and how much. A skill and each of its tools have these."""

    per_user: Quota = key({})
    roles: tuple[str, ...] | None = key(None, "A caller needs one of these roles.")
    approve: bool = key(False, "Each call must first be approved.")


class ToolRules(Access):
    enabled: bool = key(True, "`false` hides the tool and refuses calls to it.")
    timeout: Duration | None = key(None, "Replaces the skill's timeout for this tool.")


class Defaults(Access):
    """The keys that `[defaults]` sets for every skill. None of them opens the wall."""

    timeout: Duration = key("30s", "Wall-clock time for one call.")
    start_timeout: Duration = key("10s", "Time to import the plugin and start the skill.")
    idle_timeout: Duration = key("10m", "A worker stops after this long without a call.")
    memory: Size = key("512MB", "Memory of one worker and all that it starts.")
    cpu_time: Duration | None = key(None, "Processor time for one call. Unset: the timeout on every core.")
    max_processes: Count = key(64, "Processes of one worker, itself included.")
    max_threads: Count = key(1024, "Threads over all of those processes.")
    max_open_files: Count = key(1024, "Open files in each process.")
    max_file_size: Size = key("100MB", "Size of any file that the skill writes.")
    max_written: Size = key("1GB", "Bytes written to files and pipes in one call.")
    max_input: Size = key("16MB", "Size of one call's arguments.")
    max_output: Size = key("16MB", "Size of one result.")
    isolation: Literal["call", "conversation", "shared"] = key(
        "conversation", "Who shares a worker: one `call`, one `conversation`, or all (`shared`)."
    )
    restricted_python: bool = key(False, "Compile the plugin's source with RestrictedPython too.")
    imports: tuple[str, ...] = key((), "Further modules that restricted code may import.")


class SkillRules(Defaults):
    enabled: bool = key(True, "`false` turns the skill off and keeps its table.")
    preset: Literal["pure", "read-only", "coding"] | None = key(None, "Rules to start from.")
    source: str | None = key(None, "The distribution or plugin file that this grant is for.")
    audience: Literal["both", "agent", "mcp"] = key(
        "both", "Who is offered it: the application's agent, MCP clients, or both."
    )
    level: Level = key("read", "The ceiling: `read` < `write` < `execute` < `admin`.")
    base_path: GrantedPath | None = key(None, "The skill's folder and working directory.")
    read_only: bool = key(False, "Keeps the base path read-only at any level.")
    git: Literal["read", "write"] = key("read", "Whether `.git` folders may be written.")
    paths: Paths = key({})
    commands: Commands = key({})
    hosts: Hosts = key({})
    env: dict[Variable, Annotated[Setting, AfterValidator(_text_or_secret)]] = key(
        {}, "Environment variables. A value may be a secret."
    )
    config: dict[str, Setting] = key({}, "Settings for the skill's constructor. A value may be a secret.")
    calls: tuple[str, ...] = key((), "The application's tools that it may call, as its own caller.")
    secrets: dict[str, BrokeredSecret] = key({})
    tools: dict[str, ToolRules] = key({})

    @property
    def granted(self) -> tuple[str, ...]:
        return (*filter(None, [self.base_path]), *self.paths.read, *self.paths.write)

    @property
    def writable(self) -> tuple[str, ...]:
        base = [self.base_path] if self.base_path and not self.read_only else []
        return (*base, *self.paths.write) if reaches(self.level, "write") else ()

    @property
    def placeholders(self) -> tuple[str, ...]:
        """The attributes of a conversation that its paths depend on."""
        return tuple(sorted({name for path in self.granted + self.paths.deny for name in PLACEHOLDER.findall(path)}))

    @property
    def secret_sources(self) -> list[SecretSource]:
        found: list[SecretSource] = []
        fill_in([self.config, self.env, self.secrets], found.append)
        return found

    @model_validator(mode="after")
    def _base_is_folder(self) -> Self:
        if self.base_path and os.path.isfile(self.base_path):
            raise ValueError(f"base_path must be a folder, and {self.base_path} is a file; use paths.read")
        return self
