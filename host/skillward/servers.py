"""Third-party MCP servers as skills: what one needs in order to load, and what its claims are worth."""

import glob
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from skillward.home import Home, digest
from skillward.installing.servers import wanted_by
from skillward.vetting import MAX_DESCRIPTION
from skillward_plugins.description import About, PluginDescription, SkillDescription, ToolDescription, check_name
from skillward_plugins.protocol import Source
from skillward_policies.grant import reaches
from skillward_policies.loading import nearest
from skillward_policies.model import Policy
from skillward_policies.paths import within_any
from skillward_policies.rules import McpServer, SkillRules
from skillward_sandbox.programs import search_path
from skillward_sandbox.resolving import links_on
from skillward_sandbox.system import modules_in, resolved

_BRIDGES = "skillward_plugins.builtin._mcp"
_NODE_SUFFIXES = (".js", ".cjs", ".mjs", ".ts", ".cts", ".mts")
_CODE_FOLDERS = ("dist", "build", "lib", "out", "src")


class Server(Source, frozen=True):
    """Its `code` is the server's own files. Ours is the bridge, which starts the server or connects to it."""

    argv: tuple[str, ...] = ()  # stands for the command, and for the first `used` of its arguments
    used: int = 0
    programs: tuple[str, ...] = ()

    def describe(self) -> PluginDescription:
        about = About(name=self.title, description="A third-party MCP server.")
        skill = SkillDescription(about=about, tools=(), rejected={}, settings_schema=None, needs={}, toolset=())
        return PluginDescription(skills=(skill,))

    def configured(self, rules: SkillRules) -> SkillRules:
        """The rules, with the bridge's settings. A message may hold its result twice, as text and as data."""
        server, room = rules.mcp, {"max_message": 2 * rules.max_output + MAX_DESCRIPTION}
        if server.url:
            return rules.model_copy(update={"config": {"url": server.url, "headers": server.headers, **room}})
        return rules.model_copy(update={"config": {"argv": [*self.argv, *server.args[self.used :]], **room}})


def find_servers(policy: Policy, home: Home) -> Iterator[Server]:
    for key, rules in policy.skills.items():
        if rules.mcp:
            bridge = "remote:Remote" if rules.mcp.url else "stdio:Stdio"
            source = Server("builtin", "MCP server", f"{_BRIDGES}.{bridge}", key, key)
            try:
                check_name(key, "its name")
                is_local = rules.enabled and not rules.mcp.url
                yield _located(source, rules.mcp, home, policy.writable_folders()) if is_local else source
            except (ValueError, OSError) as error:
                yield replace(source, problem=str(error))


def weighed(tool: ToolDescription, rules: SkillRules) -> ToolDescription:
    """That a tool only reads is the server's claim. It is believed where the wall makes it true, or on request."""
    server = rules.mcp
    harmless = not (rules.hosts.allow or rules.hosts.listen or rules.writable)
    vouched = tool.about.name in server.read_tools or tool.about.id in server.read_tools
    reads = vouched or (tool.level == "read" and (harmless or server.trust_hints))
    return replace(tool, level="read" if reads else "write")


def remarks(tools: Sequence[ToolDescription], rules: SkillRules) -> Iterator[str]:
    names = {name for tool in tools for name in (tool.about.name, tool.about.id) if name}
    for name in sorted(set(rules.mcp.read_tools) - names):
        yield f'mcp.read_tools names "{name}", which it does not have; {nearest(name, names)}'
    if rules.mcp and tools and not any(reaches(rules.level, weighed(tool, rules).level) for tool in tools):
        yield (
            'none of its tools is known to only read, so all are hidden: set level = "write", '
            "list some in mcp.read_tools, or set mcp.trust_hints = true"
        )


def _located(source: Server, server: McpServer, home: Home, writable: Sequence[str]) -> Server:
    assert server.command
    if wanted := wanted_by(server):
        argv, used, code = wanted.argv(home, source.title), wanted.used, [str(wanted.folder(home))]
    else:
        if (program := shutil.which(server.command, path=search_path())) is None:
            words = "; give its arguments in mcp.args" * (" " in server.command)
            raise ValueError(f'its command "{server.command}" is not an installed program{words}')
        if server.script and not os.path.isfile(server.script):
            raise ValueError(f"its script {server.script} does not exist")
        argv, used, code = (program,), 0, [*_files_of(program), *(_files_of(server.script) if server.script else ())]
        for path in code:
            if any(within_any(step, writable) for step in (os.path.realpath(path), *links_on(path))):
                raise ValueError(f"{path} lies where a skill may write, and so could be replaced; move the server")
    python = [os.path.join(folder, "bin/python") for folder in _environment(argv[0])]  # which a script may `exec`
    script = server.script or ""
    among = os.path.dirname(os.path.realpath(script)) if script.endswith(".py") else None
    files = tuple(resolved(code))
    return replace(
        source, argv=argv, used=used, programs=(argv[0], *python), code=files, among=among, stamp=digest(argv, files)
    )


def _environment(program: str) -> list[str]:
    """The virtual environment in whose `bin` it lies, if any. A link to a script there counts."""
    folders = (os.path.dirname(os.path.dirname(path)) for path in (program, os.path.realpath(program)))
    return [folder for folder in folders if os.path.isfile(os.path.join(folder, "pyvenv.cfg"))][:1]


def _files_of(spelled: str) -> Iterator[str]:
    """A program or a script, with its packages. Of a project's folder only code counts: it may also hold keys."""
    yield spelled
    real = Path(spelled).resolve()
    for folder in _environment(spelled):
        yield from glob.glob(f"{glob.escape(folder)}/lib/python3*/site-packages")
    if packages := re.match(r".*?/node_modules(?=/)", str(real)):
        yield packages[0]
    elif real.suffix == ".py":
        yield from _beside(real, modules_in(str(real.parent)))
    elif real.suffix in _NODE_SUFFIXES:
        yield from _beside(real, [str(file) for file in real.parent.iterdir() if file.suffix in _NODE_SUFFIXES])
        if root := next((folder for folder in real.parents if (folder / "package.json").is_file()), None):
            own = [name for name in _CODE_FOLDERS if real.is_relative_to(root / name)]
            yield from _beside(root / "package.json", [str(root / name) for name in (*own, "node_modules")])


def _beside(file: Path, paths: Sequence[str]) -> list[str]:
    """A link among a server's files may lead anywhere, so it brings nothing."""
    return [path for path in (str(file), *sorted(paths)) if os.path.exists(path) and not os.path.islink(path)]
