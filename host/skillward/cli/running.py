"""`call` and `serve`."""

import base64
import json
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from skillward.cli.terminal import json_option, open_host, say, say_json

if TYPE_CHECKING:
    from skillward.conversation import Conversation
    from skillward.host import Host


def _caller_options(command: Callable[..., None]) -> Callable[..., None]:
    user = click.option("--user", help="Act as this user.")
    return user(
        click.option("--role", "roles", multiple=True, help="Act with this role. May be repeated.")(command)
    )


def _conversation(host: "Host", user: str | None, roles: tuple[str, ...]) -> "Conversation":
    try:
        return host.conversation(user, roles)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--user") from None


@click.command()
@click.argument("tool")
@click.argument("pairs", nargs=-1, metavar="[KEY=VALUE]...")
@click.option(
    "--args", "document", metavar="JSON", help="The arguments as one JSON object; - reads standard input."
)
@_caller_options
@json_option
def call(
    tool: str,
    pairs: tuple[str, ...],
    document: str | None,
    user: str | None,
    roles: tuple[str, ...],
    as_json: bool,
) -> None:
    """Call a tool.

    Each VALUE is read as the type that the tool declares: text stays text, and a list or an object is JSON.
    """
    arguments = _arguments(pairs, document)
    with open_host() as host:
        result = _conversation(host, user, roles).call(tool, arguments)
    if as_json:
        value = base64.b64encode(result.value).decode() if result.mime_type else result.value
        error = result.error and {"code": result.error.code, "message": result.error.message}
        binary = {"mime_type": result.mime_type} if result.mime_type else {}
        say_json({"ok": result.ok, "value": value, "text": result.text, "error": error, **binary})
    elif result.error:
        if result.error.code in ("tool_error", "unavailable") and result.error.traceback:
            say(result.error.traceback, err=True)
        say(f"{result.error.code}: {result.text}", err=True)
    elif result.mime_type and not sys.stdout.isatty():
        click.echo(result.value, nl=False)
    else:
        say(result.text)
    sys.exit(0 if result.ok else 1)


def _arguments(pairs: tuple[str, ...], document: str | None) -> dict[str, Any]:
    try:
        arguments = (
            {} if document is None else json.loads(sys.stdin.buffer.read() if document == "-" else document)
        )
    except (ValueError, RecursionError) as error:
        raise click.BadParameter(f"not valid JSON: {error}", param_hint="--args") from None
    if not isinstance(arguments, dict):
        raise click.BadParameter('give an object, such as {"path": "notes.txt"}', param_hint="--args")
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals or key in arguments:
            raise click.UsageError(f"{key!r} is given twice" if equals else f"write {pair!r} as KEY=VALUE")
        arguments[key] = value
    return arguments


@click.command()
@_caller_options
def serve(user: str | None, roles: tuple[str, ...]) -> None:
    """Serve the tools over MCP, on standard input and output."""
    import asyncio

    with open_host() as host:
        from skillward.mcp import stdio

        for skill in host.skills():
            if skill.error:
                say(f"{skill.name} is broken: {skill.error}", err=True)
        asyncio.run(stdio.serve(_conversation(host, user, roles)))
