"""Rewrite the tables of keys in docs/policy.md from the policy's model."""

import json
import re
from pathlib import Path
from typing import get_args, get_origin

from skillward_policies.model import Defaults, Policy, SkillRules, Table

PAGE = Path(__file__).parent.parent / "docs/policy.md"


def rows(table, prefix="", skip=()):
    for name, field in table.model_fields.items():
        kind, named = field.annotation, get_origin(field.annotation) is dict
        inner = get_args(kind)[1] if named else kind
        if name in skip:
            continue
        if isinstance(inner, type) and issubclass(inner, Table):
            yield from rows(inner, f"{prefix}{name}.{'NAME.' * named}")
        else:
            default = f"`{json.dumps(field.default)}`" if field.default not in (None, (), {}) else ""
            yield f"| `{prefix}{name}` | {default} | {field.description} |"


def page():
    sections = {
        "At the top": rows(Policy, skip=("defaults", "skills")),
        "In `[defaults]`, or in a skill's table": rows(Defaults),
        "In `[skills.NAME]`": rows(SkillRules, skip=Defaults.model_fields),
    }
    head = "| Key | Default | Meaning |\n|---|---|---|"
    tables = "\n\n".join("\n".join([f"### {title}\n", head, *lines]) for title, lines in sections.items())
    return re.sub(r"(?s)(?<=<!-- keys -->\n).*(?=<!-- /keys -->)", lambda _: f"{tables}\n", PAGE.read_text())


if __name__ == "__main__":
    PAGE.write_text(page())
