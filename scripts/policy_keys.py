"""Rewrite the tables of keys in docs/policy.md from the policy's model."""

import json
import re
from pathlib import Path
from typing import get_args, get_origin

from skillward_policies.fields import Table
from skillward_policies.model import Example, Policy
from skillward_policies.rules import Defaults, SkillRules

PAGE = Path(__file__).parent.parent / "docs/policy.md"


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


def page():
    sections = {
        "At the top": rows(Policy, skip=("defaults", "skills", "tests", "editor_schema")),
        "In `[defaults]`, or in a skill's table": rows(Defaults),
        "In `[skills.NAME]`": rows(SkillRules, skip=Defaults.model_fields),
        "In `[[tests]]`": rows(Example),
    }
    head = "| Key | Default | Meaning |\n|---|---|---|"
    tables = "\n\n".join("\n".join([f"### {title}\n", head, *lines]) for title, lines in sections.items())
    return re.sub(r"(?s)(?<=<!-- keys -->\n).*(?=<!-- /keys -->)", lambda _: f"{tables}\n", PAGE.read_text())


if __name__ == "__main__":
    PAGE.write_text(page())
