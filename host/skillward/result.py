"""What a call gives back. A failure is a result too, because a model must read it."""

from dataclasses import dataclass
from typing import Any

from pydantic_core import from_json

from skillward_plugins.protocol import Binary, Failure, Json, Text


@dataclass(frozen=True, slots=True)
class Error:
    """`traceback` is for the author, when the tool raised. It is never part of the model's text."""

    code: str
    message: str
    traceback: str = ""


@dataclass(slots=True)
class Result:
    """`value` is JSON data, or bytes with a `mime_type`. `text` is for the model, whatever the outcome."""

    value: Any
    text: str
    error: Error | None = None
    no_data: bool = False
    mime_type: str | None = None

    @property
    def ok(self) -> bool:
        return self.error is None


def failed(code: str, message: str, detail: bytes = b"null", traceback: str = "") -> Result:
    value = from_json(detail, allow_inf_nan=False)
    text = message if value is None else f"{message}\n{detail.decode()}"
    return Result(value, text, Error(code, message, traceback))


def from_answer(answer: object) -> Result:
    """Raises ValueError if a worker's answer is not a result. The JSON parser bounds the nesting."""
    if type(answer) is Json:
        value = from_json(answer.value, allow_inf_nan=False)
        text = answer.text or (value if type(value) is str else answer.value.decode())
        return Result(value, text, None, answer.empty)
    if type(answer) is Text:
        return Result(answer.value, answer.value)
    if type(answer) is Binary:
        text = answer.text or f"[{len(answer.value)} bytes of {answer.mime_type}]"
        return Result(answer.value, text, mime_type=answer.mime_type)
    if type(answer) is Failure:
        return failed(answer.code, answer.message, answer.detail, answer.traceback)
    raise ValueError("an answer of the wrong kind")
