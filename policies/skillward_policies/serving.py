"""The tables that concern the host as a whole: its application, conversations, tokens, log, console and cluster."""

import os
import re
from typing import Annotated

from pydantic import AfterValidator, Field

from skillward_policies.fields import AnyPath, Count, GrantedPath, HostRule, Table, key
from skillward_policies.rules import Access, ToolRules
from skillward_policies.secrets import SecretSource
from skillward_policies.units import Duration, Size


def _extension(text: str) -> str:
    if not (bare := text.strip().lstrip("*").lstrip(".")) or set(bare) & set("*?/\\, "):
        raise ValueError(f'{text!r} can never match; write one extension, such as ".txt"')
    return f".{bare.casefold()}"


def _address(text: str) -> str:
    match = re.fullmatch(r"(?:[\w.-]+|\[[\da-fA-F:.]+]):(\d{1,5})", text.strip(), re.ASCII)
    if not match or not 0 < int(match[1]) < 65536:
        raise ValueError(f'{text!r} is not the address of a Ray head; write HOST:PORT, such as "10.0.0.1:6379"')
    return match[0]


def _folder(path: str) -> str:
    if not os.path.isdir(path):
        raise ValueError(f"{path} is not a folder")
    return path


class Application(Access):
    """The rules for the application's own tools. They run in its process, so there is no wall to describe."""

    timeout: Duration = key("30s", "Wall-clock time for one call.")
    max_input: Size = key("16MB", "Size of one call's arguments.")
    max_output: Size = key("16MB", "Size of one result.")
    tools: dict[str, ToolRules] = key({})


class Conversations(Table):
    retention: Duration = key("30d", "How long an unused conversation, its files, and a call's receipt are kept.")
    approval_timeout: Duration = key("1d", "How long an approval can wait.")
    max_waiting: Count = key(100, "Approvals that can wait for one user.")
    max_idle_workers: Count = key(256, "Past this many in one host, the longest idle are stopped.")


class Attachments(Table):
    extensions: tuple[Annotated[str, AfterValidator(_extension)], ...] = key(
        (".txt", ".md", ".csv", ".tsv", ".json", ".yaml", ".yml", ".toml", ".xml", ".log"),
        "The endings of text files that may be attached, in any letter case.",
    )
    names: tuple[Annotated[str, AfterValidator(str.casefold)], ...] = key(
        ("README", "LICENSE", "Makefile", "Dockerfile"), "Whole names that may be, too."
    )
    max_count: Annotated[int, Field(ge=0, strict=True)] = key(20, "Attachments in one conversation.")
    max_characters: Count = key(1_000_000, "Their characters, all together.")
    max_returned: Size = key("100MB", "Files and images from tools that one conversation keeps. The oldest go first.")


class Token(SecretSource):
    """A bearer token for MCP over HTTP, and the caller that it stands for."""

    user: str = key(..., "The user that this bearer token stands for.")
    roles: tuple[str, ...] = key((), "Their roles.")
    scopes: tuple[str, ...] | None = key(None, "Only tools with one of these scopes. Unset: any.")
    agent: str | None = key(None, "Their profile.")
    attributes: dict[str, str] = key({}, "Their other attributes.")


class Audit(Table):
    max_size: Size = key("1GB", "Size of the whole audit log. The oldest records go first.")
    retention: Duration | None = key(None, "Records older than this go too.")


class Console(Table):
    edit: GrantedPath | None = key(None, "A folder among `plugins` where the console may save and delete tools.")


class Cluster(Table):
    address: Annotated[str, AfterValidator(_address)] | None = key(
        None, "`HOST:PORT` of a Ray cluster's head. Skills that may leave this machine then run on its nodes."
    )
    shared_paths: tuple[Annotated[GrantedPath, AfterValidator(_folder)], ...] = key(
        (), "Folders that every node mounts, at the same path."
    )
    shared_hosts: tuple[HostRule, ...] = key((), "Loopback services and Unix sockets that are the same on every node.")
    temp_dir: AnyPath = key("/tmp/ray", "Ray's `--temp-dir`, which is hidden from every skill.")

    @property
    def head(self) -> tuple[str, int]:
        host, _, port = (self.address or "").rpartition(":")
        return host.strip("[]"), int(port)

    def private_paths(self) -> list[str]:
        """Ray's sockets, logs and keys on this machine."""
        keys = [os.path.expanduser("~/.ray"), *map(os.environ.get, ("RAY_AUTH_TOKEN_PATH", "RAY_TLS_SERVER_KEY"))]
        paths = [self.temp_dir, *(path for path in keys if path and os.path.exists(path))] if self.address else []
        return list(map(os.path.realpath, paths))
