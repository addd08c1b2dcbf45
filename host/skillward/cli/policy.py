"""`policy`: checking a policy, and asking what it says."""

from dataclasses import asdict
from typing import Any

import click

from skillward.cli.revising import learn
from skillward.cli.terminal import caller_options, json_option, open_host, plain_errors, say, say_json


@click.group()
def policy() -> None:
    """Check, question and extend the policy."""


policy.add_command(learn)


@policy.command()
@json_option
def check(as_json: bool) -> None:
    """Check the policy, and whether each skill that it enables can run on this machine."""
    with open_host() as host:
        findings, label = host.check(), host.policy.label
    ok = not any(finding.severity == "error" for finding in findings)
    if as_json:
        say_json({"ok": ok, "findings": [asdict(finding) for finding in findings]})
    else:
        for finding in findings:
            say(f"{finding.severity}: {finding.skill}: {finding.message}")
        say(f"{label} is valid." if ok else f"Not every skill in {label} can run.")
    raise SystemExit(0 if ok else 1)


@policy.command()
@click.argument("name", metavar="TOOL|SKILL")
@click.option("--command", metavar="LINE", help="May the skill run this shell line?")
@click.option("--read", "--path", metavar="PATH", help="May it read this path?")
@click.option("--write", metavar="PATH", help="May it write this path?")
@click.option("--host", metavar="HOST[:PORT]", help="May it connect here? The port defaults to 443.")
@caller_options
@json_option
def explain(name: str, caller: dict[str, Any], as_json: bool, **subjects: str | None) -> None:
    """Say whether a tool may be called, or what a skill may reach, and which rule decides.

    Nothing runs, and no name is looked up. The exit status is 1 for a denial.
    """
    asked = {subject: text for subject, text in subjects.items() if text is not None}
    if len(asked) > 1:
        raise click.UsageError("ask about one of --command, --read, --write and --host at a time")
    with open_host() as host, plain_errors():
        verdict = host.explain(**{"skill" if asked else "call": name}, **asked, **caller)
    say_json(asdict(verdict)) if as_json else say(verdict.message)
    raise SystemExit(0 if verdict.allowed else 1)


@policy.command()
@json_option
def test(as_json: bool) -> None:
    """Check the examples that the policy keeps under [[tests]]."""
    outcomes = []
    with open_host() as host:
        for index, example in enumerate(host.policy.tests):
            try:
                verdict = host.explain(**example.model_dump(exclude={"expect"}))
                passed, message = verdict.allowed == (example.expect == "allow"), verdict.message
            except ValueError as error:
                passed, message = False, str(error)
            outcomes.append({"index": index, "expect": example.expect, "passed": passed, "message": message})
    failures = [outcome for outcome in outcomes if not outcome["passed"]]
    if as_json:
        say_json({"ok": not failures, "tests": outcomes})
    else:
        for outcome in failures:
            say(f"tests[{outcome['index']}] expects {outcome['expect']}, but {outcome['message']}")
        say(f"{len(outcomes) - len(failures)} of {len(outcomes)} examples hold.")
    raise SystemExit(1 if failures else 0)


@policy.command()
def schema() -> None:
    """Print the policy's JSON Schema, for editors."""
    from skillward_policies.model import Policy

    say_json(Policy.model_json_schema())
