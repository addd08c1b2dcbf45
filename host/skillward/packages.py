"""SKILL.md packages as skills. They share four tools, whose `skill` argument says which package runs."""

import os
import shlex
import shutil
import sys
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from skillward.manual import MAX_DESCRIPTION, Manual, manual_in, read_manual
from skillward.skills import Skill
from skillward_plugins.description import About, PluginDescription, SkillDescription
from skillward_plugins.protocol import Source
from skillward_policies.layering import overlay
from skillward_policies.rules import SkillRules
from skillward_sandbox.programs import search_path

TOOLS = ("use_skill", "list_skill_files", "read_skill_file", "run_skill_script")


def describe_package(source: Source, reader: SkillDescription) -> PluginDescription:
    file = manual_in(source.location) or ""
    try:
        if os.path.dirname(os.path.realpath(file)) != source.location:
            raise ValueError("it is a link to somewhere else")
        manual = read_manual(file, source.title)
    except (OSError, ValueError) as error:
        return PluginDescription(error=f"{os.path.basename(file)} cannot be used: {error}")
    programs = manual.prerequisites()["programs"]
    has_scripts = os.path.isdir(os.path.join(source.location, "scripts"))
    needs = {"level": "execute", "commands": {"allow": programs}} if has_scripts else {}
    about = About(name=manual.name, label=manual.fields.get("name"), description=manual.description)
    return PluginDescription(
        skills=(
            replace(
                reader,
                about=about,
                settings_schema=None,
                needs=needs,
                manual=manual.body,
                fields=manual.fields,
                notes=manual.notes,
            ),
        )
    )


def missing_prerequisites(details: SkillDescription, rules: SkillRules) -> Iterator[str]:
    declared = Manual("", "", "", details.fields).prerequisites()
    for program in declared["programs"]:
        if not shutil.which(program, path=search_path()):
            yield f"it needs the program {program}, which is not installed"
    for variable in declared["variables"]:
        if variable not in rules.env:
            yield f"it needs the variable {variable}, which its `env` does not set"


def reader_rules(source: Source, details: SkillDescription, rules: SkillRules) -> SkillRules:
    """The package's own grant, with the interpreters that its scripts need at level `execute`."""
    libraries = source.code[1] if len(source.code) > 1 else None
    config = {
        "folder": source.location,
        "body": details.manual,
        "libraries": libraries,
        "has_workspace": bool(rules.base_path),
    }
    interpreters = SkillRules.model_validate(
        {"commands": {"allow": [shlex.quote(sys.executable), "bash", "sh", "node"]}}
    )
    return overlay(rules, interpreters).model_copy(update={"config": config})


def catalog_text(skills: Iterable[Skill], *, inline: bool) -> str:
    """For a prompt: a line for each package, or with `inline` its whole text."""
    packages = [(skill.name, skill.details) for skill in skills if skill.details and skill.is_package]
    if inline:
        return "\n\n".join(
            f"## Skill: {name}\n{details.about.description}\n\n{details.manual}" for name, details in packages
        )
    lines = [f"- {name}: {details.about.description:.{MAX_DESCRIPTION}}" for name, details in packages]
    heading = ["## Skills", "When a task fits one of these, call use_skill with its name first."]
    return "\n".join(heading + lines) if lines else ""
