"""MCP resources: the files of SKILL.md packages, and tools that the application gives an address.

Every read is a call, so it meets that call's rules and leaves its record.
"""

import asyncio
import hashlib
import json
import logging
import os
import re
import stat
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from urllib.parse import quote, unquote

import mcp_types as types
from mcp.extensions.skills import types as skills
from mcp.extensions.skills.catalog import SkillCatalog, SkillDefinition
from mcp.server.context import ServerRequestContext
from mcp.server.lowlevel import Server
from mcp.shared.exceptions import MCPError
from mcp.shared.uri_template import UriTemplate

from skillward.conversation import Conversation
from skillward.manual import MAX_DESCRIPTION
from skillward.mcp.shapes import contents
from skillward.result import Result
from skillward.skills import Skill
from skillward_plugins.file import File

Request = ServerRequestContext[Any]

_PLAIN = "/!$&'()*+,;=:@"  # what a path in a URI holds unescaped
_log = logging.getLogger("skillward")


@dataclass(frozen=True)
class _Package:
    skill: Skill
    text: str  # its SKILL.md, with frontmatter that every client reads alike
    entry: skills.Skill


class Resources:
    def __init__(self, chat: Callable[[Request | None], Conversation], addresses: Mapping[str, str]) -> None:
        self._chat = chat
        self._addresses = [(UriTemplate.parse(address), address, tool) for address, tool in addresses.items()]

    def serve_on(self, server: Server[Any]) -> None:
        server.add_request_handler("resources/list", types.PaginatedRequestParams, self._list)
        server.add_request_handler("resources/templates/list", types.PaginatedRequestParams, self._list_templates)
        server.add_request_handler("resources/read", types.ReadResourceRequestParams, self._read)
        server.add_method(skills.LIST_SKILLS, self._list_skills)
        server.add_method(skills.GET_SKILL, self._get_skill)
        server.extensions[skills.EXTENSION_ID] = {}

    async def _list(self, ctx: Request, params: object) -> types.ListResourcesResult:
        packages = await asyncio.to_thread(_packages, self._chat(ctx))
        entries = [package.entry for package in packages.values()]
        found = [
            types.Resource(uri=e.uri, name=e.name, description=e.description, mime_type="text/markdown")
            for e in entries
        ]
        found += [types.Resource(uri=uri, **about) for uri, about in self._offered(ctx) if "{" not in uri]
        return types.ListResourcesResult(resources=found)

    async def _list_templates(self, ctx: Request, params: object) -> types.ListResourceTemplatesResult:
        found = [types.ResourceTemplate(uri_template=uri, **about) for uri, about in self._offered(ctx) if "{" in uri]
        return types.ListResourceTemplatesResult(resource_templates=found)

    def _offered(self, ctx: Request) -> list[tuple[str, dict[str, Any]]]:
        tools = [(address, self._chat(ctx).find(name)) for _, address, name in self._addresses]
        return [(address, {"name": tool.name, "description": tool.description}) for address, tool in tools if tool]

    async def _read(self, ctx: Request, params: types.ReadResourceRequestParams) -> types.ReadResourceResult:
        chat, uri = self._chat(ctx), params.uri
        for template, _, tool in self._addresses:
            if (arguments := template.match(uri)) is not None:
                result = _worked(await chat.acall(tool, arguments), uri)
                kind = result.mime_type or ("text/plain" if isinstance(result.value, str) else "application/json")
                data = result.value if isinstance(result.value, str | bytes) else json.dumps(result.value)
                return types.ReadResourceResult(contents=[contents(uri, data, kind)])
        name, _, path = uri.removeprefix("skill://").partition("/")
        if not uri.startswith("skill://") or not (package := (await asyncio.to_thread(_packages, chat)).get(name)):
            raise _unknown(uri)
        if (path := unquote(path)) == "SKILL.md":
            _worked(await chat.acall("use_skill", {"skill": package.skill.name}), uri)
            return types.ReadResourceResult(contents=[contents(uri, package.text, "text/markdown")])
        result = _worked(await chat.acall("read_skill_file", {"skill": package.skill.name, "path": path}), uri)
        return types.ReadResourceResult(contents=[contents(uri, result.value, File(path, b"").mime_type)])

    async def _list_skills(self, ctx: Request, params: object) -> skills.ListSkillsResult:
        chat = self._chat(ctx)
        entries = await asyncio.to_thread(lambda: [_entry(chat, package) for package in _packages(chat).values()])
        return skills.ListSkillsResult(skills=entries)

    async def _get_skill(self, ctx: Request, params: skills.GetSkillRequestParams) -> skills.GetSkillResult:
        chat = self._chat(ctx)
        for package in (await asyncio.to_thread(_packages, chat)).values():
            if package.entry.uri == params.uri:
                return skills.GetSkillResult(skill=await asyncio.to_thread(_entry, chat, package))
        raise _unknown(params.uri)


def _unknown(uri: str) -> MCPError:
    return MCPError(types.INVALID_PARAMS, f"there is no resource {uri!r:.200}", {"uri": uri})


def _worked(result: Result, uri: str) -> Result:
    if result.error:
        raise MCPError(types.INVALID_PARAMS, result.message, {"uri": uri})
    return result


def _packages(chat: Conversation) -> dict[str, _Package]:
    """By their names in MCP, whose rule is narrower. Where two would share one, it goes to its exact owner."""
    found = filter(None, (_package(skill) for skill in chat.offered_skills() if skill.is_package))
    return {p.entry.name: p for p in sorted(found, key=lambda package: package.entry.name == package.skill.name)}


@lru_cache(4096)
def _package(skill: Skill) -> _Package | None:
    assert skill.details
    name, details = re.sub(r"[^a-z0-9]+", "-", skill.name.lower()).strip("-"), skill.details
    fields = {key: value for key, value in details.fields.items() if key not in ("name", "description")}
    description = details.about.description[:MAX_DESCRIPTION]
    for frontmatter in (fields, {}):
        with suppress(ValueError):
            catalog = SkillCatalog(
                SkillDefinition(
                    name=name, description=description, instructions=details.manual or "", frontmatter=frontmatter
                )
            )
            (text,), (entry,) = catalog.files.values(), catalog.skills.values()
            return _Package(skill, text if isinstance(text, str) else text.decode(), entry)
    _log.warning("%s cannot be offered as an MCP skill; its tools still work", skill.name)
    return None


def _entry(chat: Conversation, package: _Package) -> skills.Skill:
    """With a digest of each file that this caller can read."""
    skill, entry = package.skill, package.entry
    assert skill.source and skill.rules
    if not chat.find("read_skill_file", {"skill": skill.name}):
        return entry
    files = dict(_files(skill.source.location))
    too_large = (
        len(files) >= skills.MAX_RESOURCES_PER_SKILL or sum(s.st_size for s in files.values()) > skills.MAX_TOTAL_SIZE
    )
    with suppress(OSError, ValueError):
        if not too_large and not skill.rules.paths.deny:
            more = [
                skills.SkillResource(
                    uri=f"skill://{entry.name}/{quote(path, safe=_PLAIN)}",
                    digest=_digest(os.path.join(skill.source.location, path), status.st_ctime_ns),
                    size=status.st_size,
                )
                for path, status in sorted(files.items())
            ]
            return skills.Skill(uri=entry.uri, frontmatter=entry.frontmatter, resources=[*entry.resources, *more])
    return entry.model_copy(update={"resources": "dynamic"})


def _files(folder: str) -> Iterator[tuple[str, os.stat_result]]:
    """Regular files alone: the host must not read what a package's link points at."""
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".") and name != "__pycache__"]
        for path in (os.path.join(parent, name) for name in names if not name.startswith(".")):
            with suppress(FileNotFoundError):
                relative, status = os.path.relpath(path, folder), os.lstat(path)
                if stat.S_ISREG(status.st_mode) and relative.lower() != "skill.md":
                    yield relative, status


@lru_cache(65536)
def _digest(path: str, changed: int) -> str:
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        return f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"
