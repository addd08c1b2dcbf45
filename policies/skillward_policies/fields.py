"""The kinds of value in a policy, each with its check. An error here says what to write instead."""

import fnmatch
import os
import re
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo, model_validator

from skillward_policies.hosts import UNIX, parse_rule
from skillward_policies.paths import PLACEHOLDER

# Skillward sets these for every skill, and the wall depends on some of them.
_RESERVED = ("PATH", "HOME", "TMPDIR", "RES_OPTIONS", "LOCALDOMAIN")


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, validate_default=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _empty(cls, value: object) -> object:
        """YAML reads a key with nothing under it as null. For these, null would mean no limit at all."""
        for name in ("roles", "scopes", "rate_limit", "max_concurrent"):
            if isinstance(value, dict) and name in cls.model_fields and value.get(name, "") is None:
                raise ValueError(f"{name} has no value; give it one, or remove the key")
        return {} if value is None else value


def key(default: object, description: str | None = None) -> Any:
    """A key with its default as the file would spell it, which passes through the key's own check."""
    return Field(default=default, description=description)


def absolute(path: str, info: ValidationInfo) -> str:
    if not path.strip() or "\0" in path:
        raise ValueError('is empty; write "." for the folder of the policy')
    folder = info.context["folder"] if info.context else os.getcwd()
    return os.path.normpath(os.path.join(folder, os.path.expanduser(path)))


def _existing(path: str) -> str:
    if any(len(PLACEHOLDER.findall(name)) > 1 for name in path.split("/")):
        raise ValueError("two placeholders in one name could spell another caller's; put a / between them")
    if not PLACEHOLDER.search(path) and not os.path.exists(path):
        raise ValueError(f"{path} does not exist")
    return path


def _pattern(pattern: str) -> str:
    impossible = "(?!)" in fnmatch.translate(pattern) or re.search(r"^!|\\|\{[^}]*,", pattern)
    if impossible or pattern != pattern.strip() or not pattern.strip("/. "):
        raise ValueError(f'{pattern!r} can never match; write a pattern such as "**/.env" or "secrets/*.pem"')
    tidy = os.path.normpath(os.path.expanduser(pattern))
    return f"./{tidy}" if pattern.startswith("./") else tidy


def _command(rule: str) -> str:
    from skillward_policies.commands import check_rule

    check_rule(rule)
    return rule


def _host(rule: str, info: ValidationInfo) -> str:
    if rule.startswith(UNIX):
        if "*" in rule:
            raise ValueError(f"{rule!r} can never match: a socket's path takes no wildcard")
        return UNIX + absolute(rule.removeprefix(UNIX), info)
    parse_rule(rule)
    return rule.strip()


def _variable(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
        raise ValueError(f"{name!r} is not the name of an environment variable")
    if name in _RESERVED:
        raise ValueError(f"{name} is set by Skillward" + "; use commands.folders" * (name == "PATH"))
    return name


_text = BeforeValidator(lambda value: os.fspath(value) if isinstance(value, os.PathLike) else value)

AnyPath = Annotated[str, _text, AfterValidator(absolute)]
GrantedPath = Annotated[AnyPath, AfterValidator(_existing)]
Folder = Annotated[str, _text, AfterValidator(os.path.expanduser)]
Pattern = Annotated[str, AfterValidator(_pattern)]
CommandRule = Annotated[str, AfterValidator(_command)]
HostRule = Annotated[str, AfterValidator(_host)]
Variable = Annotated[str, AfterValidator(_variable)]
Count = Annotated[int, Field(gt=0, strict=True)]
