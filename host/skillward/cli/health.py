"""`health`."""

import textwrap
from dataclasses import asdict
from typing import Any

import click

from skillward.cli.audit import one_line
from skillward.cli.completion import skill_names
from skillward.cli.terminal import caller_options, json_option, open_host, plain_errors, say, say_json


@click.command()
@click.argument("name", required=False, metavar="[SKILL]", shell_complete=skill_names)
@caller_options
@json_option
def health(name: str | None, caller: dict[str, Any], as_json: bool) -> None:
    """Start each enabled skill, or the one named, and check what it needs and its own hook."""
    from skillward.health import examine

    with open_host() as host, plain_errors():
        checkups = examine(host, name, caller)
    if as_json:
        say_json([asdict(checkup) for checkup in checkups])
    else:
        width = max((len(checkup.skill) for checkup in checkups), default=0)
        for checkup in checkups:
            say(one_line(f"{checkup.skill:{width}}  {checkup.status:9}  {checkup.message:.200}").rstrip())
            for problem in checkup.problems:  # behind a bar, so that a plugin's text cannot pose as another's row
                say(textwrap.indent("\n".join(map(one_line, problem.split("\n"))), "  | ", lambda _: True))
        if not checkups:
            say("No skill is enabled.")
    failures = {"unhealthy", "unchecked"} if name else {"unhealthy"}
    raise SystemExit(1 if any(checkup.status in failures for checkup in checkups) else 0)
