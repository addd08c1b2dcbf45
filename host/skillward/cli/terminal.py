"""What the commands share: opening the host, and printing text that may come from a plugin."""

import functools
import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from skillward_sandbox.text import as_text

if TYPE_CHECKING:
    from skillward.approvals import Approver
    from skillward.host import Host

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def caller_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the options that say who calls. The command gets them as `caller`, for `Host.conversation`."""

    @click.option("--user", help="Act as this user.")
    @click.option("--role", "roles", multiple=True, help="Act with this role. May be repeated.")
    @click.option("--agent", help="Act under this agent profile.")
    @click.option(
        "--attribute", "pairs_", multiple=True, metavar="NAME=VALUE", help="Fills {NAME} in the policy's paths."
    )
    @functools.wraps(command)
    def with_caller(
        user: str | None, roles: tuple[str, ...], agent: str | None, pairs_: tuple[str, ...], **rest: object
    ) -> None:
        attributes = {name: value for name, _, value in (pair.partition("=") for pair in pairs_)}
        command(caller={"user": user, "roles": roles, "agent": agent, "attributes": attributes}, **rest)

    return with_caller


class Refusal(click.ClickException):
    exit_code = 2


@contextmanager
def plain_errors() -> Iterator[None]:
    from skillward_policies.model import PolicyError

    try:
        yield
    except (PolicyError, OSError, ValueError) as error:
        raise Refusal(as_text(str(error))) from None


def open_host(*, watch: bool = False, approve: "Approver | None" = None) -> "Host":
    from skillward.host import Host

    with plain_errors():
        return Host(click.get_current_context().obj, watch=watch, approve=approve)


def say(text: str = "", *, err: bool = False) -> None:
    click.echo(as_text(text), err=err, nl=not text.endswith("\n"))


def say_json(value: object) -> None:
    click.echo(json.dumps(value, default=repr))  # all ASCII, so nothing in it can be a terminal escape


def say_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    if not sys.stdout.isatty():  # with no width to fold to, rich would add only its time
        lines = [headings, *([as_text(cell).replace("\n", " ") for cell in row] for row in rows)]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        return click.echo("\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines))
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(*(Column(heading, overflow="fold") for heading in headings), box=None, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(as_text(cell)) for cell in row))
    return Console().print(table)
