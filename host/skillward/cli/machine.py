"""`doctor`."""

from dataclasses import asdict

import click

from skillward.cli.terminal import json_option, plain_errors, say, say_json, say_table


@click.command()
@json_option
@click.pass_obj
def doctor(path: str | None, as_json: bool) -> None:
    """Show what this machine enforces, prove it with confined probes, and say how to get the rest."""
    from skillward.doctor import examine
    from skillward.host import find_policy

    with plain_errors():
        report = examine(find_policy(path).wall)
    if as_json:
        say_json(asdict(report))
    else:
        machine = report.machine
        say(f"Landlock ABI {machine.landlock_abi}, {'with' if machine.namespaces else 'without'} namespaces\n")
        rows = [
            (line.protection, "proved" if line.proved else "MISSING", line.mechanism or "-", line.promise)
            for line in report.protections
        ]
        say_table(("Protection", "Status", "Supplied by", "Promise"), rows)
        for name, problem in machine.problems:
            say(f"\nThe probe of {name} failed: {problem}")
        for fix in dict.fromkeys(line.fix for line in report.protections if line.fix):
            say(f"\nFor {', '.join(line.protection for line in report.protections if line.fix == fix)}: {fix}")
        say("\nSkills can run here." if report.ok else "\nSkills cannot run here.")
    raise SystemExit(0 if report.ok else 1)
