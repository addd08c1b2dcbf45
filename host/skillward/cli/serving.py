"""`serve`, and `config`, which tells MCP clients how to reach it."""

import json
import os
import shlex
import sys
from typing import TYPE_CHECKING, Any

import click

from skillward.cli.terminal import Refusal, caller_options, json_option, open_host, plain_errors, say, say_json

if TYPE_CHECKING:
    from skillward.host import Host
    from skillward.party import Identity

_PLACES = {
    "claude-desktop": "claude_desktop_config.json (Settings, Developer, Edit Config)",
    "claude-code": ".mcp.json in your project",
    "cursor": "~/.cursor/mcp.json, or .cursor/mcp.json in your project",
    "vscode": ".vscode/mcp.json in your workspace",
}


@click.command()
@click.option("--http", is_flag=True, help="Serve streamable HTTP, in place of standard input and output.")
@click.option("--host", "address", default="127.0.0.1", show_default=True, help="With --http: where to listen.")
@click.option("--port", type=click.IntRange(0, 65535), default=8765, show_default=True, help="0 takes any free one.")
@click.option("--allow-host", "hosts", multiple=True, metavar="NAME", help="A further name that clients reach it by.")
@click.option("--allow-origin", "origins", multiple=True, metavar="URL", help="A web page that may call it.")
@click.option("--max-request", default="32MB", show_default=True, metavar="SIZE")
@click.option("--defer-approvals", is_flag=True, help="Leave approvals to an operator, and do not ask the client.")
@caller_options
def serve(http: bool, defer_approvals: bool, caller: dict[str, Any], **options: Any) -> None:
    """Serve the tools over MCP."""
    from skillward.approvals import LATER
    from skillward.party import Identity

    with open_host(watch=True, approve=LATER if defer_approvals else None) as host:
        for skill in host.skills():
            if skill.error and skill.status == "broken":
                say(f"{skill.name} is broken: {skill.error}", err=True)
        with plain_errors():
            who = Identity(**caller, audience="mcp")
            host.following(who)  # which refuses an unknown profile
        if http:
            return _serve_http(host, who, **options)
        from skillward.mcp import serve_stdio

        return serve_stdio(host, who)


def _serve_http(
    host: "Host",
    who: "Identity",
    address: str,
    port: int,
    hosts: tuple[str, ...],
    origins: tuple[str, ...],
    max_request: str,
) -> None:
    from skillward import listening
    from skillward.home import Home
    from skillward.mcp.http import LOOPBACK, HttpApp
    from skillward.party import Identity
    from skillward.tokens import fingerprint, own_token
    from skillward_policies.units import parse_size

    if host.policy.tokens and who != Identity(audience="mcp"):
        raise Refusal(f"the tokens in {host.policy.label} say who calls; leave out --user and its like")

    async def authenticate(token: str) -> Identity | None:
        return who if fingerprint(token) == own else None

    with plain_errors():
        own = None if host.policy.tokens else fingerprint(own_token(Home()))
        server, place = listening.listen(address, port)
        name, _, bound = place.rpartition(":")
        app = HttpApp(
            host,
            authenticate=authenticate if own else None,
            hosts=[*LOOPBACK, name, *hosts],
            origins=[*(f"http://{name}:{bound}" for name in LOOPBACK), *(origin.rstrip("/") for origin in origins)],
            max_request=parse_size(max_request),
        )
    say(f"Serving MCP at http://{place}/mcp", err=True)
    if own:
        say(f"`skillward config --url http://{place}/mcp` prints a client's settings, with the token.", err=True)
    if name not in LOOPBACK:
        say("Other machines can reach it, and tokens travel unencrypted: put a TLS proxy in front.", err=True)
    listening.run(app, server)


@click.command()
@click.argument("client", type=click.Choice(list(_PLACES)), required=False)
@click.option("--url", help="Reach `serve --http` here, in place of starting `serve`.")
@json_option
@click.pass_obj
def config(path: str | None, client: str | None, url: str | None, as_json: bool) -> None:
    """Print the settings that connect an MCP client. With CLIENT, print only its file."""
    from skillward.home import Home
    from skillward.host import find_policy
    from skillward.tokens import own_token

    with plain_errors():
        policy = find_policy(path)
        entry: dict[str, Any]
        if url:
            token = "YOUR_TOKEN" if policy.tokens else own_token(Home())
            entry = {"type": "http", "url": url, "headers": {"Authorization": f"Bearer {token}"}}
        else:
            # Clients start it in another folder, and with few of our variables.
            chosen = ["--policy", str(policy.file)] if policy.file else []
            entry = {"type": "stdio", "command": sys.executable, "args": ["-P", "-m", "skillward", *chosen, "serve"]}
            entry |= {"env": {"SKILLWARD_HOME": Home().spelled}} if os.environ.get("SKILLWARD_HOME") else {}
    files = {name: {"servers" if name == "vscode" else "mcpServers": {"skillward": entry}} for name in _PLACES}
    if url:
        del files["claude-desktop"]
        if client == "claude-desktop":
            raise Refusal("Claude Desktop's file takes only servers that it starts; leave out --url")
    elif needed := sorted({source.env for source in policy.secret_sources() if source.env}):
        say(f"The client must also give it these variables, for the policy's secrets: {', '.join(needed)}", err=True)
    if client or as_json:
        return (
            say_json(files[client] if client else files) if as_json else say(json.dumps(files[client or ""], indent=2))
        )
    for name, settings in files.items():
        say(f"# {name}: {_PLACES[name]}\n{json.dumps(settings, indent=2)}\n\n")
    return say(f"# Claude Code also takes\nclaude mcp add-json skillward {shlex.quote(json.dumps(entry))}")
