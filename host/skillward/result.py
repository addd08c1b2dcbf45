"""What a call gives back. A failure is a result too, because a model must read it."""

from dataclasses import dataclass, replace
from typing import Any

from pydantic_core import from_json

from skillward_plugins.file import File
from skillward_plugins.protocol import Binary, Failure, Json, Text
from skillward_policies.decision import Want
from skillward_policies.masking import Mask

CODES = (
    *("not_found", "invalid_arguments", "denied", "rate_limited", "timeout", "limit_exceeded", "crashed"),
    *("cancelled", "unavailable", "approval_required", "interrupted", "in_progress", "held_back", "tool_error"),
)


@dataclass(frozen=True, slots=True)
class Error:
    """`traceback` is for the author, and never part of the model's text.

    For a refusal, `rule` is the policy key that decided, and `want` what would allow it.
    """

    code: str
    message: str
    traceback: str = ""
    rule: str = ""
    want: Want | None = None
    approval: str | None = None


class EarlyError(Error):
    """The arguments were refused before the tool began."""


@dataclass(slots=True)
class Result:
    """`value` is JSON data, or bytes with a `mime_type`. `text` is for the model, whatever the outcome."""

    value: Any
    text: str
    error: Error | None = None
    no_data: bool = False
    mime_type: str | None = None
    files: tuple[File, ...] = ()  # the files and images that it returned, each with its id
    invalidates: tuple[str, ...] = ()
    notice: str | None = None
    replayed: bool = False  # this is the result of an earlier call, and nothing ran

    @property
    def ok(self) -> bool:
        return self.error is None

    @property
    def message(self) -> str:
        """`text`, led by the error's code if there is one."""
        return f"{self.error.code}: {self.text}" if self.error else self.text

    @property
    def approval(self) -> str | None:
        """The id to approve or reject, if the call waits. No skill can make this up."""
        return self.error.approval if self.error else None


class Refused(Exception):
    """The call ends with this result, and its tool has surely not begun."""

    def __init__(self, result: Result) -> None:
        self.result = result


def failed(
    code: str, message: str, detail: bytes = b"null", traceback: str = "", rule: str = "", want: Want | None = None
) -> Result:
    value = from_json(detail, allow_inf_nan=False)
    text = message if value is None else f"{message}\n{detail.decode()}"
    return Result(value, text, Error(code, message, traceback, rule, want))


def cancelled_early(tool: str) -> Refused:
    return Refused(failed("cancelled", f"{tool} was cancelled before it began"))


def misfit(message: str) -> Result:
    return Result(None, message, EarlyError("invalid_arguments", message))


def masked(result: Result, mask: Mask) -> Result:
    if error := result.error:
        error = replace(
            error, code=mask.text(error.code), message=mask.text(error.message), traceback=mask.text(error.traceback)
        )
    text = mask.text(result.text)
    files = tuple(
        File(mask.text(file.name), mask.data(file.data), mask.text(file.mime_type), file.id) for file in result.files
    )
    return replace(
        result,
        value=text if result.value is result.text else mask.value(result.value),
        text=text,
        error=error,
        files=files,
        mime_type=result.mime_type and mask.text(result.mime_type),
    )


def size(answer: object) -> int:
    own = len(getattr(answer, "value", ""))
    return own + sum(len(file[1]) for file in answer.files) if type(answer) is Json and answer.files else own


def from_answer(answer: object) -> Result:
    """Raises ValueError if a worker's answer is not a result. The JSON parser bounds the nesting."""
    if type(answer) is Json:
        value = from_json(answer.value, allow_inf_nan=False)
        text = answer.text or (value if type(value) is str else answer.value.decode())
        return Result(
            value, text, None, answer.empty, None, tuple(File(*file) for file in answer.files) if answer.files else ()
        )
    if type(answer) is Text:
        return Result(answer.value, answer.value)
    if type(answer) is Binary:
        text = answer.text or f"[{len(answer.value)} bytes of {answer.mime_type}]"
        files = (File(answer.name, answer.value, answer.mime_type),) if answer.name else ()
        return Result(answer.value, text, mime_type=answer.mime_type, files=files)
    if type(answer) is Failure and not answer.began:
        return misfit(answer.message)
    if type(answer) is Failure:
        return failed(answer.code, answer.message, answer.detail, answer.traceback, answer.rule, answer.want)
    raise ValueError("an answer of the wrong kind")
