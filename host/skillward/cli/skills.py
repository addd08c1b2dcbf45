"""`list` and `show`."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click
import msgspec

from skillward.cli.terminal import json_option, open_host, plain_errors, say, say_json, say_table

if TYPE_CHECKING:
    from skillward.skills import Skill, Tool
    from skillward_policies.model import Policy

_BUILT_IN = "built in"
_GRANT = {"level", "base_path", "read_only", "git", "paths", "commands", "hosts", "secrets", "mcp"}


@click.command("list")
@click.option(
    "--refresh", is_flag=True, help="Ask again for the tools of MCP servers, and others that depend on settings."
)
@json_option
def list_skills(refresh: bool, as_json: bool) -> None:
    """List the skills that were found, and the tools that each offers."""
    if refresh:
        from skillward.home import Home

        with plain_errors():
            for file in Home().folder("cache", "toolsets").glob("*.json"):
                file.unlink(missing_ok=True)
    with open_host() as host:
        merged: dict[object, dict[str, Any]] = {}  # a SKILL.md and a class can be one skill
        for summary in map(_summary, host.skills()):
            if (
                first := merged.setdefault((summary["name"], summary["source"], summary["error"]), summary)
            ) is not summary:
                first.update(tools=first["tools"] + summary["tools"], notes=first["notes"] + summary["notes"])
    summaries = list(merged.values())
    if as_json:
        return say_json(summaries)
    rows = [(s["name"], s["status"], s["source"] or "", ", ".join(s["tools"])) for s in summaries]
    say_table(("Skill", "Status", "Source", "Tools"), rows)
    for summary in summaries:
        if summary["error"]:
            say(f"\n{summary['name']} is broken: {summary['error']}")
        for note in summary["notes"] if summary["status"] == "enabled" or summary["source"] == _BUILT_IN else ():
            say(f"\n{summary['name']}: {note}")
        for name, reason in summary["rejected"].items():
            say(f"\n{summary['name']}_{name} cannot be offered: {reason}")
    return None


@click.command()
@click.argument("name", metavar="SKILL")
@json_option
def show(name: str, as_json: bool) -> None:
    """Show a skill's tools and the settings that it takes."""
    with open_host() as host, plain_errors():
        skill = host.skill(name)
    report = _summary(skill)
    if details := skill.details:
        report |= msgspec.to_builtins(details.about) | {
            "settings_schema": details.settings_schema,
            "frontmatter": details.fields,
            "requests": requests(skill, host.policy),
        }
        report["grant"] = (
            skill.rules.model_dump(mode="json", include=_GRANT, exclude_defaults=True) if skill.rules else {}
        )
        report["grant"] = {key: value for key, value in report["grant"].items() if value}
        report["tools"] = [
            {
                **msgspec.to_builtins(described.about),
                "name": tool.name,
                "description": tool.description,
                "operator_description": described.about.description,
                "level": tool.level,
                "offered": _offered(skill, tool),
                "input_schema": tool.input_schema,
                "output_schema": tool.output_schema,
            }
            for tool, described in zip(skill.tools, details.tools, strict=True)
        ]
    say_json(report) if as_json else say("\n".join(_prose(skill, report)))
    raise SystemExit(1 if skill.error else 0)


def requests(skill: "Skill", policy: "Policy") -> list[dict[str, Any]]:
    """What a skill asks for, each beside whether the policy grants it."""
    from skillward_policies.wants import is_granted, requested

    assert skill.details and skill.rules
    wants = requested(skill.details.needs)
    return [
        {"key": want[0], "value": want[1], "granted": is_granted(skill.rules, want, policy.folder)} for want in wants
    ]


def request_lines(rows: list[dict[str, Any]]) -> list[str]:
    states = {True: "granted    ", False: "not granted"}
    return [f"  {states[row['granted']]}  {json.dumps(row['key'])[1:-1]} = {json.dumps(row['value'])}" for row in rows]


def _offered(skill: "Skill", tool: "Tool") -> bool:
    """Whether anyone may call it, given the right roles."""
    from skillward_policies.access import judge_call

    return not (skill.key and skill.rules) or judge_call(skill.rules, tool.key, tool.level, None).allowed


def _summary(skill: "Skill") -> dict[str, Any]:
    from skillward.bundled import is_bundled

    return {
        "name": skill.name,
        "status": skill.status,
        "tools": [tool.name for tool in skill.tools if _offered(skill, tool) and not skill.error],
        "error": skill.error,
        "source": skill.source and (_BUILT_IN if is_bundled(skill.source) else skill.source.name),
        "notes": list(skill.notes),
        "rejected": skill.details.rejected if skill.details else {},
    }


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
