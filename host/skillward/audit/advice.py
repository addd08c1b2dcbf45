"""The likely fix for a failure, and whose it is to make. Only the record is known, and a plugin may have shaped it."""

import json
import re

from skillward.audit.records import Record
from skillward_policies.decision import table_of

_BY_CODE = {
    "not_found": "The caller asked for a tool that no enabled skill has. `skillward list` shows what there is.",
    "invalid_arguments": "The caller sent arguments that do not fit. If a model keeps doing so, the author should "
    "describe the tool's parameters better.",
    "denied": "If the refusal was right, nothing needs fixing. `skillward show {skill}` shows the grant.",
    "rate_limited": "The caller should slow down, or the operator can raise {rule}.",
    "timeout": "If the work is meant to take this long, the operator can raise the timeout that the message names. "
    "Otherwise the tool hangs, which is for its author.",
    "limit_exceeded": "The operator can raise the limit that the message names, or the caller can ask for less.",
    "crashed": "`skillward logs {skill}` shows what the worker printed last, for the skill's author.",
    "cancelled": "The caller stopped waiting. If that happens often, `skillward stats` shows whether the tool is slow.",
    "unavailable": "`skillward health {skill}` and `skillward policy check` say what the operator must set up.",
    "held_back": "It did not run, since a call before it in its batch had not ended. The caller can make it again.",
    "cut_off": "The host was killed, or could not write to the log. The call may have changed something: check "
    "before repeating it.",
}
_BY_EXCEPTION = {
    "ModuleNotFoundError|ImportError": "The skill lacks a package. Its author should declare it; meanwhile the "
    "operator can add it with `skillward install --with`.",
    r"\w*(Connect|Timeout|gaierror|URLError)\w*": "A service that the skill uses did not answer. "
    "`skillward health {skill}` tries it again.",
    "FileNotFoundError": "A file is missing. Relative paths start at {table}.base_path, if that is set.",
}


def likely_fix(record: Record) -> str:
    skill = record.skill or "SKILL"
    table = table_of(skill)
    rule = f"{table}.{record.rule}" if record.rule else "the limit that the message names"
    if record.want:
        key, value = record.want
        return (
            f"If this should be allowed, {table}.{key} needs {json.dumps(value, ensure_ascii=False)}. "
            "`skillward policy learn` offers that as a diff."
        )
    if record.rule == "scopes":
        return "If the refusal was right, nothing needs fixing. Otherwise the caller's `scopes` need that one."
    if record.outcome == "denied" and record.rule:
        return f"If the refusal was right, nothing needs fixing. Otherwise the operator can change {rule}."
    advice = _BY_CODE.get(record.outcome)
    if not advice and record.traceback:
        raised = (record.message or "").partition(":")[0].rpartition(".")[2]
        known = (text for names, text in _BY_EXCEPTION.items() if re.fullmatch(names, raised[:100]))
        advice = next(known, "The tool raised an exception. Its author should fix that line, or raise a SkillError.")
    advice = advice or "The tool reported this itself, so its message should say what the caller can do."
    return advice.format(skill=skill, table=table, rule=rule)
