"""`install`, `upgrade`, `remove`, `edit` and `export`."""

import json
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click
import msgspec

from skillward.cli.completion import skill_names
from skillward.cli.revising import agrees, yes_option
from skillward.cli.terminal import json_option, open_host, plain_errors, say, say_json
from skillward_sandbox.text import as_text

if TYPE_CHECKING:
    from skillward.installing.installer import Candidate, Installation, Installer


@contextmanager
def _refusals() -> Iterator[None]:
    from skillward.installing.store import InstallError

    with plain_errors():
        try:
            yield
        except InstallError as error:
            raise click.ClickException(as_text(str(error))) from None


def _installer() -> "Installer":
    """It loads no other plugin, so it works even if the policy names the one that is yet to come."""
    from skillward.home import Home
    from skillward.host import find_policy
    from skillward.installing.installer import Installer

    return Installer(find_policy(click.get_current_context().obj), Home(), lambda step: say(f"{step}...", err=True))


def _shown(candidate: "Candidate") -> Iterator[str]:
    from skillward_policies.wants import requested

    record, before = candidate.record, candidate.before
    versions = {name.lower().replace("_", "-"): version for name, version in record.packages.items()}
    yield f"\n{record.name} {versions.get(record.name, '')}".rstrip()
    if before:
        yield f"  replaces the one from {before.origin or 'bytes'}, and keeps its grant"
        yield from (
            f"  {name}: {before.packages.get(name, 'new')} -> {version}"
            for name, version in record.packages.items()
            if before.packages.get(name) != version
        )
        more = f" and {len(candidate.changed) - 10} more" * (len(candidate.changed) > 10)
        yield f"  changed: {', '.join(candidate.changed[:10]) or 'no file'}{more}"
        yield from [f"  your edits of {', '.join(before.edits)} are dropped"] * bool(before.edits and not record.edits)
        yield from ["  its tools, or what they tell a model, have changed"] * (before.described != record.described)
    for skill in candidate.skills:
        if skill.manual is not None:
            yield f"  instructions {skill.about.name}: {skill.about.description:.300}"
        else:
            for tool in skill.tools:
                text = " ".join(tool.docstring.split())
                yield f"  tool {skill.about.name}_{tool.about.name} ({tool.level}): {text:.200}"
        yield from (
            f"  requests {json.dumps(key)[1:-1]} = {json.dumps(value)}" for key, value in requested(skill.needs)
        )
    yield from (f"  note: {note}" for note in candidate.notes)


def _confirmer(yes: bool, as_json: bool) -> Callable[["Candidate"], bool]:
    def confirm(candidate: "Candidate") -> bool:
        say("\n".join(_shown(candidate)), err=as_json)
        return agrees("Install it?", yes)

    return confirm


def _report(outcome: "Installation", as_json: bool) -> None:
    skills = {c.record.name: list(dict.fromkeys(skill.about.name for skill in c.skills)) for c in outcome.installed}
    if as_json:
        installed = [
            msgspec.to_builtins(c.record) | {"skills": skills[c.record.name], "notes": c.notes}
            for c in outcome.installed
        ]
        say_json({"installed": installed, "refused": outcome.refused})
    else:
        for label, problem in outcome.refused.items():
            say(f"{label} was refused: {problem}", err=True)
        new = [name for c in outcome.installed if not c.before for name in skills[c.record.name]]
        say(f"\nInstalled {', '.join(skills)}." + f" Turn it on with `skillward enable {' '.join(new)}`." * bool(new))
    raise SystemExit(1 if outcome.refused else 0)


@click.command()
@click.argument("source")
@click.option("--folder", metavar="PATH", help="Install only what is in this folder of the source.")
@click.option("--with", "requirements", multiple=True, metavar="PACKAGE", help="A further Python package for it.")
@click.option("--replace", is_flag=True, help="Replace a package of the same name that came from elsewhere.")
@yes_option
@json_option
def install(
    source: str, folder: str | None, requirements: tuple[str, ...], replace: bool, yes: bool, as_json: bool
) -> None:
    """Install a plugin or SKILL.md package. This grants nothing, and turns nothing on.

    SOURCE is a package's name, a wheel, a folder, an archive, a Markdown file, a URL or a git URL.
    """
    with _refusals():
        confirm = _confirmer(yes, as_json)
        outcome = _installer().install(
            source, folder=folder, requirements=requirements, replace=replace, confirm=confirm
        )
    _report(outcome, as_json)


@click.command()
@click.argument("name", metavar="PACKAGE")
@yes_option
@json_option
def upgrade(name: str, yes: bool, as_json: bool) -> None:
    """Install a package again from where it came."""
    with _refusals():
        outcome = _installer().upgrade(name, _confirmer(yes, as_json))
    _report(outcome, as_json)


@click.command()
@click.argument("name", metavar="SKILL|PACKAGE", shell_complete=skill_names)
@yes_option
@json_option
def remove(name: str, yes: bool, as_json: bool) -> None:
    """Delete an installed package, and turn its skills off. What they stored in their state folders stays."""
    if not yes and sys.stdin.isatty():
        click.confirm(f"Delete {name}?", abort=True, err=True)
    with open_host() as host, _refusals():
        package = host.remove(name)
    say_json({"removed": package}) if as_json else say(f"Removed {package}.")


@click.command()
@click.argument("name", metavar="SKILL", shell_complete=skill_names)
@click.argument("pairs", nargs=-1, required=True, metavar="FIELD=VALUE...")
def edit(name: str, pairs: tuple[str, ...]) -> None:
    """Set fields in the frontmatter of an installed SKILL.md. An empty VALUE removes the field."""
    if wrong := [pair for pair in pairs if "=" not in pair]:
        raise click.UsageError(f"write {wrong[0]!r} as FIELD=VALUE")
    with open_host() as host, _refusals():
        host.edit(name, {field: value or None for field, _, value in (pair.partition("=") for pair in pairs)})


@click.command()
@click.argument("name", metavar="SKILL", shell_complete=skill_names)
@click.argument("file", required=False, type=click.Path(path_type=Path))
@json_option
def export(name: str, file: Path | None, as_json: bool) -> None:
    """Write a SKILL.md package as a zip that installs again. FILE defaults to SKILL.zip."""
    from skillward.home import Home
    from skillward.installing.store import Store

    with open_host() as host, _refusals():
        file = file or Path(f"{host.skill(name).name}.zip")
        host.export(name, file)
        source = host.skill(name).source
        entry = Store(Home()).get(source.name) if source and source.stored else None
    added = entry.record.requirements if entry else ()
    advice = f" Install it with {shlex.join(f'--with={wanted}' for wanted in added)}." * bool(added)
    say_json({"file": str(file), "requirements": added}) if as_json else say(f"Wrote {file}.{advice}")
