"""The tables that say what one skill may do."""

import os
import re
from itertools import takewhile
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, ValidationInfo, field_validator, model_validator

from skillward_policies.fields import (
    CommandRule,
    Count,
    Folder,
    GrantedPath,
    HostRule,
    Pattern,
    Table,
    Variable,
    absolute,
    key,
)
from skillward_policies.grant import Level, reaches
from skillward_policies.paths import PLACEHOLDER
from skillward_policies.secrets import BrokeredSecret, SecretSource, Setting, fill_in
from skillward_policies.units import Duration, Rate, Size


def _text_or_secret(value: object) -> object:
    if not isinstance(value, str | SecretSource):
        raise ValueError(f'expected text in quotes, or a secret such as {{ env = "NAME" }}, not {value!r:.80}')
    return value


Text = Annotated[Setting, AfterValidator(_text_or_secret)]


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


class McpServer(Table):
    """False unless the table names a server."""

    command: str | None = key(None, "The skill is the MCP server that this program starts: a name, or a path.")
    args: list[Text] = key([], "Its arguments. Each may be a secret.")
    url: Text | None = key(None, "Or it is the streamable-HTTP server here. This may be a secret.")
    headers: dict[str, Text] = key({}, "Headers for that server. Each may be a secret.")
    read_tools: tuple[str, ...] = key((), "Those of its tools that you know to be of level `read`.")
    trust_hints: bool = key(False, "Believe it wherever it says that a tool only reads.")

    def __bool__(self) -> bool:
        return bool(self.command or self.url)

    @property
    def script(self) -> str | None:
        """The file that it runs, if the command is an interpreter."""
        return None if (place := _script_place(self.command or "", self.args)) is None else self.args[place]

    @field_validator("command")
    @classmethod
    def _placed(cls, command: str | None, info: ValidationInfo) -> str | None:
        return absolute(command, info) if command and "/" in command else command

    @field_validator("args")
    @classmethod
    def _script_placed(cls, args: list[Text], info: ValidationInfo) -> list[Text]:
        place = _script_place(info.data.get("command") or "", args)
        return [absolute(word, info) if index == place else word for index, word in enumerate(args)]

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if self.model_fields_set and bool(self.command) == bool(self.url):
            raise ValueError("give either command or url")
        if (self.url and self.args) or (self.command and self.headers):
            raise ValueError("args go with command, and headers with url")
        if isinstance(self.url, str) and not re.match(r"https?://[^/\s]", self.url):
            raise ValueError("url must start with https:// or http://")
        in_clear = isinstance(self.url, str) and not re.match(
            r"https:|http://(localhost|127\.0\.0\.1|\[::1])(:\d+)?(/|$)", self.url
        )
        if in_clear and any(isinstance(value, SecretSource) for value in self.headers.values()):
            raise ValueError("a secret is not sent in the clear: use https://")
        return self


def _script_place(command: str, args: list[object]) -> int | None:
    if re.fullmatch(r"python[\d.]*|node(js)?", os.path.basename(command)):
        for place, word in enumerate(takewhile(lambda word: word not in ("-m", "-c", "-e"), args)):
            if isinstance(word, str) and re.fullmatch(r"[^-].*\.(py|[cm]?[jt]s)", word):
                return place
    return None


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


class Placement(Table):
    """These count only on a cluster."""

    stateless: bool = key(False, "It keeps nothing in `ctx.state_dir`, so it may run on a node that lacks that folder.")
    labels: dict[str, str] = key({}, "It runs only on nodes that have these Ray labels.")
    resources: dict[str, Annotated[float, Field(ge=0.0001, allow_inf_nan=False, strict=True)]] = key(
        {}, "Ray resources that it holds on each node that runs it, such as `{ CPU = 2 }`."
    )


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
    placement: Placement = key({})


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
    env: dict[Variable, Text] = key({}, "Environment variables. A value may be a secret.")
    config: dict[str, Setting] = key({}, "Settings for the skill's constructor. A value may be a secret.")
    mcp: McpServer = key({})
    refresh_tools: Duration | None = key(
        None, "Ask again after this long for tools that depend on settings. Unset: 5m for `mcp.url`, or else never."
    )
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
        fill_in([self.config, self.env, self.secrets, self.mcp.args, self.mcp.url, self.mcp.headers], found.append)
        return found

    @model_validator(mode="after")
    def _base_is_folder(self) -> Self:
        if self.base_path and os.path.isfile(self.base_path):
            raise ValueError(f"base_path must be a folder, and {self.base_path} is a file; use paths.read")
        if self.mcp and (self.config or self.source):
            raise ValueError("an MCP server takes no config or source; its settings go in mcp.args or env")
        return self
