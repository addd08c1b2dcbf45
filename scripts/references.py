"""Rewrite the references in docs/policy.md and docs/cli.md from the code."""

import json
import re
from pathlib import Path
from typing import get_args, get_origin

import click

from skillward.cli import main
from skillward_policies.fields import Table
from skillward_policies.model import Example, Policy
from skillward_policies.rules import Defaults, SkillRules

DOCS = Path(__file__).parent.parent / "docs"


def rows(table, prefix="", skip=()):
    for name, field in table.model_fields.items():
        kind, named = field.annotation, get_origin(field.annotation) is dict
        inner = get_args(kind)[1] if named else kind
        if name in skip:
            continue
        if isinstance(inner, type) and issubclass(inner, Table) and name != "skills":
            yield from rows(inner, f"{prefix}{name}.{'NAME.' * named}")
        else:
            unset = field.is_required() or field.default in (None, "", (), {})
            default = "" if unset else f"`{json.dumps(field.default)}`"
            yield f"| `{prefix}{name}` | {default} | {field.description} |"


def keys():
    sections = {
        "At the top": rows(Policy, skip=("defaults", "skills", "tests", "editor_schema")),
        "In `[defaults]`, or in a skill's table": rows(Defaults),
        "In `[skills.NAME]`": rows(SkillRules, skip=Defaults.model_fields),
        "In `[[tests]]`": rows(Example),
    }
    head = "| Key | Default | Meaning |\n|---|---|---|"
    return "\n\n".join("\n".join([f"### {title}\n", head, *lines]) for title, lines in sections.items())


def commands(group=main, above=None):
    above = above or click.Context(group, info_name="skillward")
    for name, command in sorted(group.commands.items()):
        context = click.Context(command, above, name)
        usage = [piece for piece in command.collect_usage_pieces(context) if piece != "[OPTIONS]"]
        yield f"### `{' '.join([context.command_path.replace(' [OPTIONS]', ''), *usage])}`"
        yield " ".join(command.help.split())
        options = filter(
            None, (each.get_help_record(context) for each in command.params if isinstance(each, click.Option))
        )
        if lines := [f"- `{flag}` {' '.join(text.split())}".rstrip() for flag, text in options]:
            yield "\n".join(lines)
        if isinstance(command, click.Group):
            yield from commands(command, context)


def pages():
    for name, mark, text in (("policy.md", "keys", keys()), ("cli.md", "commands", "\n\n".join(commands()))):
        before, _, after = re.split(f"(?s)(?<=<!-- {mark} -->\n)(.*)(?=<!-- /{mark} -->)", (DOCS / name).read_text())
        yield DOCS / name, f"{before}{text}\n{after}"


if __name__ == "__main__":
    for file, page in pages():
        file.write_text(page)
