"""`mcp import` and `mcp install`: third-party MCP servers."""

from pathlib import Path

import click

from skillward.cli.completion import skill_names
from skillward.cli.revising import agrees, revise, yes_option
from skillward.cli.terminal import Refusal, json_option, plain_errors, say, say_json
from skillward_sandbox.text import as_text


@click.group()
def mcp() -> None:
    """Use third-party MCP servers as skills."""


@mcp.command("import")
@click.argument("file", type=click.Path(path_type=Path))
@yes_option
@json_option
@click.pass_obj
def import_servers(path: str | None, file: Path, yes: bool, as_json: bool) -> None:
    """Add the servers of a Claude Desktop, Cursor or VS Code JSON file to the policy, as a diff to accept.

    No secret is copied, and no folder is granted.
    """
    from skillward.host import find_policy
    from skillward.importing import read_servers

    with plain_errors():
        policy = find_policy(path)
        servers = read_servers(file, policy.skills)
        changes = {server.name: server.table for server in servers if server.table}
        revision = revise(policy, changes)
        steps = [f"{server.name}: {step}" for server in servers for step in server.steps]
        say("\n".join([*[revision.diff(), ""] * bool(changes), *steps]), err=as_json)
        if written := bool(changes) and agrees("Write these tables?", yes):
            revision.save()
    if as_json:
        todo = {server.name: server.steps for server in servers}
        say_json({"changes": changes, "steps": todo, "diff": revision.diff(), "written": written})
    elif changes:
        say(f"\nWritten to {revision.file}." if written else "\nNothing was written; pass --yes to accept.")
    raise SystemExit(0 if changes else 1)


@mcp.command()
@click.argument("names", nargs=-1, metavar="[SKILL]...", shell_complete=skill_names)
@json_option
@click.pass_obj
def install(path: str | None, names: tuple[str, ...], as_json: bool) -> None:
    """Fetch the packages of servers whose command is npx or uvx. None of their code runs.

    With no SKILL, those that are missing. A named one is fetched anew, which upgrades it.
    """
    from skillward.home import Home
    from skillward.host import find_policy
    from skillward.installing.servers import wanted_by
    from skillward.installing.store import InstallError
    from skillward_policies.loading import nearest

    home, installed, refused = Home(), [], {}
    with plain_errors():
        servers = {key: rules for key, rules in find_policy(path).skills.items() if rules.mcp}
    for name in sorted(set(names) - servers.keys()):
        raise Refusal(as_text(f"the policy has no MCP server {name!r}; {nearest(name, servers)}"))
    for name in names or [name for name, rules in servers.items() if rules.enabled]:
        try:
            if (wanted := wanted_by(servers[name].mcp)) and (names or not wanted.folder(home).exists()):
                say(f"Installing {', '.join(wanted.packages)}...", err=True)
                wanted.install(home)
                installed.append(name)
        except (InstallError, ValueError, OSError) as error:
            refused[name] = str(error)
            say(f"{name}: {error}", err=True)
    if as_json:
        say_json({"installed": installed, "refused": refused})
    else:
        say(f"Installed {', '.join(installed) or 'nothing'}.")
    raise SystemExit(1 if refused else 0)
