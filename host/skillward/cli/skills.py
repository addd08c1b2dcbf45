"""`list` and `show`."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from skillward.cli.completion import skill_names
from skillward.cli.terminal import json_option, open_host, plain_errors, say, say_json, say_table

if TYPE_CHECKING:
    from skillward.skills import Skill


@click.command("list")
@click.option(
    "--refresh", is_flag=True, help="Ask again for the tools of MCP servers, and others that depend on settings."
)
@json_option
def list_skills(refresh: bool, as_json: bool) -> None:
    """List the skills that were found, and the tools that each offers."""
    from skillward.reports import BUILT_IN, grouped, summary

    if refresh:
        from skillward.home import Home

        with plain_errors():
            for file in Home().folder("cache", "toolsets").glob("*.json"):
                file.unlink(missing_ok=True)
    with open_host() as host:
        summaries = [summary(*parts) for parts in grouped(host.skills())]
    if as_json:
        return say_json(summaries)
    rows = [(s["name"], s["status"], s["source"] or "", ", ".join(s["tools"])) for s in summaries]
    say_table(("Skill", "Status", "Source", "Tools"), rows)
    for row in summaries:
        if row["error"]:
            say(f"\n{row['name']} is broken: {row['error']}")
        for note in row["notes"] if row["status"] == "enabled" or row["source"] == BUILT_IN else ():
            say(f"\n{row['name']}: {note}")
        for name, reason in row["rejected"].items():
            say(f"\n{row['name']}_{name} cannot be offered: {reason}")
    return None


@click.command()
@click.argument("name", metavar="SKILL", shell_complete=skill_names)
@json_option
def show(name: str, as_json: bool) -> None:
    """Show a skill's tools and the settings that it takes."""
    from skillward.reports import describe

    with open_host() as host, plain_errors():
        skill = host.skill(name)
    report = describe(skill, host.policy)
    say_json(report) if as_json else say("\n".join(_prose(skill, report)))
    raise SystemExit(1 if skill.error else 0)


def request_lines(rows: list[dict[str, Any]]) -> list[str]:
    states = {True: "granted    ", False: "not granted"}
    return [f"  {states[row['granted']]}  {json.dumps(row['key'])[1:-1]} = {json.dumps(row['value'])}" for row in rows]


def _prose(skill: "Skill", report: dict[str, Any]) -> Iterator[str]:
    yield f"{skill.name}: {skill.status}" + (f" ({report['source']})" if report["source"] else "")
    yield from filter(None, [report.get("label"), report.get("description"), skill.error, *skill.notes])
    if not skill.details:
        return
    yield from skill.details.about.guidance()
    yield from [f"Id: {report['id']}"] * bool(report["id"])
    yield from ["\nRequests", *request_lines(report["requests"])] * bool(report["requests"])
    yield "\nGrant"
    yield from [f"  {key} = {json.dumps(value)}" for key, value in report["grant"].items()] or ["  nothing"]
    yield f"\nSettings (skills.{skill.key or skill.name}.config)"
    yield from list(_fields(report["settings_schema"] or {}, "  ")) or ["  none"]
    yield "\nTools"
    for tool in report["tools"]:
        notes = f"level {tool['level']}" + ("" if tool["offered"] else "; hidden by the policy")
        yield f"  {tool['name']} -> {_type(tool['output_schema'])}  ({notes})"
        text = "\n".join(filter(None, [tool["label"], tool["operator_description"], tool["description"]]))
        yield from (f"    {line}" for line in text.splitlines() if line)
        yield from _fields(tool["input_schema"], "    - ")
    yield from (f"  {skill.name}_{name} cannot be offered: {reason}" for name, reason in report["rejected"].items())


def _fields(schema: dict[str, Any], indent: str) -> Iterator[str]:
    for name, field in schema.get("properties", {}).items():
        field = field if isinstance(field, dict) else {}
        default = f" = {json.dumps(field['default'])}" if "default" in field else ""
        yield f"{indent}{name}: {_type(field)}{default}  {field.get('description', '')}".rstrip()


def _type(schema: Any) -> str:
    match schema:
        case {"enum": [*values]}:
            return " | ".join(map(json.dumps, values))
        case {"anyOf": [*options]}:
            return " | ".join(map(_type, options))
        case {"type": "array", "items": items}:
            return f"list of {_type(items)}"
        case {"type": kind}:
            return str(kind)
    return "any"
