"""Reading the MCP servers out of another client's JSON file, as tables for the policy.

Such a file holds secrets beside plain settings, unmarked. Where there is doubt, a value counts as a secret.
"""

import json
import os
import re
import shutil
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import json5
import msgspec

from skillward.installing.servers import wanted_by
from skillward_policies.hosts import spell
from skillward_policies.rules import SkillRules
from skillward_sandbox.programs import search_path

MAX_FILE_SIZE = 500_000
_LONGEST_SETTING = 1000
_SECRET_NAME = re.compile(
    r"key|token|secret|pass|pwd|auth|cred|cookie|session|bearer|header|dsn|conn|\b(pat|pin|pw)\b", re.I
)
_SECRET_SHAPE = re.compile(
    r"\w:[^/\s]*@|://[^/]*@|://.*[?#]|\b(Bearer|Basic)\s|\{\s*\"|(?=[a-z]*\d)(?=\d*[a-z])[a-z\d]{12}|[\w+]{32}", re.I
)
_PLAIN_NAME = re.compile(r"TZ|LANG|LC_\w+|NODE_ENV|\w*(LOG_LEVEL|REGION|HOST|PORT|TIMEOUT|ENCODING)")
_PLAIN_VALUE = re.compile(r"|true|false|[01]|https?://[\w.-]+(:\d+)?/?", re.I)
_PLAIN_HEADERS = ("accept", "content-type", "user-agent")
_REFERENCE = re.compile(r"\$\{(?:env:|input:)?([\w.-]+)\}")


class _Entry(msgspec.Struct):
    command: str | None = None
    args: list[str | int | float] | None = None
    env: dict[str, str | int | float | bool | None] | None = None
    url: str | None = None
    serverUrl: str | None = None
    headers: dict[str, str] | None = None
    type: str | None = None
    disabled: bool = False


@dataclass
class Imported:
    """`table` is by dotted key, and empty if the entry is left out. `steps` are what the operator has yet to do."""

    name: str
    table: dict[str, Any] = field(default_factory=dict)
    steps: list[str] = field(default_factory=list)


def read_servers(file: Path, taken: Container[str]) -> list[Imported]:
    """Raises ValueError or OSError."""
    found: dict[str, Imported] = {}
    for label, entry in _entries(file).items():
        name = stem = re.sub(r"^(?![A-Za-z_])|[^A-Za-z0-9_-]+", "_", label.strip())[:32]
        while name in found:
            name = f"{stem}_{len(found)}{name.removeprefix(stem)}"
        try:
            if name in taken:
                raise ValueError(f"the policy has a [skills.{name}] already")
            found[name] = _Conversion(name, file, entry).imported
        except ValueError as error:
            found[name] = Imported(name, steps=[f"left out: {error}"])
    return list(found.values())


def _entries(file: Path) -> dict[str, Any]:
    with file.open("rb") as stream:
        if len(data := stream.read(MAX_FILE_SIZE + 1)) > MAX_FILE_SIZE:
            raise ValueError(f"{file} is larger than 500kB; copy its servers to a file of their own")
    try:
        document = json5.loads(data.decode(json.detect_encoding(data)), allow_duplicate_keys=False)
    except UnicodeDecodeError:
        raise ValueError(f"{file} is not Unicode text; save it as UTF-8") from None
    except RecursionError:
        raise ValueError(f"{file} is nested too deeply") from None
    except ValueError as error:
        raise ValueError(f"{file} is not valid JSON: {str(error).replace('<string>:', 'line ')}") from None
    match document:
        case {"mcpServers": dict(entries)} | {"servers": dict(entries)} | {"mcp": {"servers": dict(entries)}} if (
            entries
        ):
            return entries
    raise ValueError(f'{file} has no server under "mcpServers" or "servers"')


class _Conversion:
    def __init__(self, name: str, file: Path, given: object) -> None:
        entry = msgspec.convert(given, _Entry, strict=False)
        self.imported = Imported(name)
        self._workspace = file.absolute().parents[file.absolute().parent.name in (".vscode", ".cursor")]
        self._hidden: list[str] = []
        table, url = self.imported.table, entry.url or entry.serverUrl
        if (entry.type or "").lower() in ("sse", "ws") or (url or "").endswith("/sse"):
            raise ValueError("only stdio and streamable HTTP are spoken; most servers have the latter at /mcp")
        if bool(entry.command) == bool(url):
            raise ValueError('it needs either "command" or "url"')
        table |= self._remote(url.strip(), entry) if url else self._local(entry)
        table |= {"enabled": False} if entry.disabled else {}
        assert isinstance(given, dict)
        if ignored := [key for key in given if key not in _Entry.__struct_fields__ and given[key]]:
            self.imported.steps.append(f"not carried over: {', '.join(ignored)}")

    def _remote(self, url: str, entry: _Entry) -> dict[str, Any]:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or "$" in parts.netloc.rpartition("@")[2]:
            raise ValueError("its url must start with https:// or http://, and spell out its host")
        host = spell(parts.hostname, parts.port or (443 if parts.scheme == "https" else 80))
        is_plain = re.fullmatch(r"(/(v\d+|[a-z._-]{0,15}))*", parts.path) and not self._looks_secret(url)
        table: dict[str, Any] = {"hosts.allow": [host]}
        for header, value in (entry.headers or {}).items():
            if header.lower() in _PLAIN_HEADERS:
                table.setdefault("mcp.headers", {})[header] = value
                continue
            prefix, label = (
                re.match(r"(?i)((Bearer|Basic|Token) )?", value := " ".join(value.split())),
                re.sub(r"\W", "_", header.lower()),
            )
            assert prefix
            source = self._secret(
                value[prefix.end() :], label, f"its {header} header" + f' after "{prefix[0]}"' * bool(prefix[0])
            )
            table[f"secrets.{label}"] = (
                source | {"host": host, "header": header} | ({"prefix": prefix[0]} if prefix[0] else {})
            )
        self.imported.steps.append(f"it is granted connections to {host}")
        return {"mcp.url": url if is_plain else self._secret(url, "url", "its url"), **table}

    def _local(self, entry: _Entry) -> dict[str, Any]:
        command, *words = (self._expanded(str(word)) for word in [(entry.command or "").strip(), *(entry.args or ())])
        if re.fullmatch(r"cmd(\.exe)?", command) and words[:1] == ["/c"] and words[1:]:
            _, command, *words = words
        command = re.sub(r"(?i)^(\w+)\.(cmd|exe)$", r"\1", command)
        if " " in command and not os.path.exists(command):
            raise ValueError('its "command" holds more than a program; move the rest to "args"')
        environment = dict(self._environment(entry))
        args = [
            self._argument(word, before, n)
            for n, (before, word) in enumerate(zip(["", *words], words, strict=False), 1)
        ]
        server = SkillRules.model_validate({"mcp": {"command": command, "args": args}}).mcp
        if wanted_by(server):
            self.imported.steps.append(f"run `skillward mcp install {self.imported.name}`")
        elif not shutil.which(server.command or "", path=search_path()):
            self.imported.steps.append(f'its command "{command}" is not installed here')
        paths = [word for word in args if isinstance(word, str) and os.path.isabs(word) and word != server.script]
        grant = (
            f"to let it use {', '.join(paths)}, set base_path or paths"
            if paths
            else "add the paths or hosts that it needs"
        )
        self.imported.steps.append(f"it is granted nothing; {grant}")
        return {"mcp.command": command, **({"mcp.args": args} if args else {}), **environment}

    def _environment(self, entry: _Entry) -> Iterator[tuple[str, object]]:
        for name, given in (entry.env or {}).items():
            try:
                SkillRules.model_validate({"env": {name: ""}})
            except ValueError:
                self.imported.steps.append(f"not carried over: the variable {name}")
                continue
            if given is not None:
                value = self._expanded(given if isinstance(given, str) else json.dumps(given))
                is_path = os.path.isabs(value) and os.path.isdir(os.path.dirname(value)) and value.count("/") > 1
                is_ordinary = _PLAIN_NAME.fullmatch(name) or is_path
                is_plain = _PLAIN_VALUE.fullmatch(value) or (is_ordinary and not self._looks_secret(value, name))
                yield (
                    f"env.{name}",
                    value if is_plain else self._secret(value, name, f"the value that the file gives {name}"),
                )

    def _argument(self, word: str, before: str, number: int) -> object:
        follows = before.startswith("-") and "=" not in before and not word.startswith("--")
        option = word.partition("=")[0] if "=" in word else before if follows else ""
        is_secret = self._looks_secret(word, "key" if option in ("-H", "-k", "-t", "-P") else option) or re.search(
            r"(?i)password=", word
        )
        return self._secret(word, f"arg{number}", f"its argument {number}") if is_secret else word

    def _looks_secret(self, value: str, name: str = "") -> bool:
        repeats = any(secret in value for secret in self._hidden if len(secret) > 7)
        shaped = (len(value) > _LONGEST_SETTING or _SECRET_SHAPE.search(value)) and not os.path.exists(value)
        return bool(repeats or shaped or "${" in value or _SECRET_NAME.search(name.replace("_", " ")))

    def _secret(self, value: str, label: str, what: str) -> dict[str, str]:
        """Where the policy will look for it. The skill's name keeps two servers' `API_KEY` apart."""
        reference = _REFERENCE.fullmatch(value)
        variable = re.sub(r"\W", "_", reference[1] if reference else f"{self.imported.name}_{label}")
        variable = variable if reference and "input:" not in value else variable.upper()
        self._hidden.append(value)
        self.imported.steps.append(f"set the environment variable {variable} to {what}")
        return {"env": variable}

    def _expanded(self, text: str) -> str:
        return text.replace("${workspaceFolder}", str(self._workspace)).replace("${userHome}", str(Path.home()))
