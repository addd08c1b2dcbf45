"""`call`."""

import base64
import json
import sys
from typing import TYPE_CHECKING, Any

import click

from skillward.approvals import ask_terminal
from skillward.cli.completion import tool_names
from skillward.cli.terminal import caller_options, json_option, open_host, plain_errors, say, say_json

if TYPE_CHECKING:
    from skillward.result import Result


@click.command()
@click.argument("tool", shell_complete=tool_names)
@click.argument("pairs", nargs=-1, metavar="[KEY=VALUE]...")
@click.option("--args", "document", metavar="JSON", help="The arguments as one JSON object; - reads standard input.")
@caller_options
@json_option
def call(tool: str, pairs: tuple[str, ...], document: str | None, caller: dict[str, Any], as_json: bool) -> None:
    """Call a tool.

    Each VALUE is read as the type that the tool declares: text stays text, and a list or an object is JSON.
    """
    from skillward.party import Identity

    arguments = _arguments(pairs, document)
    with open_host() as host:
        with plain_errors():
            chat = host.following(Identity(**caller), approve=ask_terminal if sys.stdin.isatty() else None)
        result = chat.call(tool, arguments)
    report(result, as_json)


def report(result: "Result", as_json: bool) -> None:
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
        arguments = {} if document is None else json.loads(sys.stdin.buffer.read() if document == "-" else document)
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
