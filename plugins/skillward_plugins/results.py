"""What a tool can return or raise, beside plain values and models."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, Field

from skillward_plugins.file import File

T = TypeVar("T")

CODE_PATTERN = r"\A[A-Za-z0-9_.-]{1,64}\Z"


class SkillError(Exception):
    """A failure that the model should read. `code` becomes the result's error code."""

    def __init__(self, message: str, code: str = "tool_error", *, detail: object = None) -> None:
        if not re.match(CODE_PATTERN, code):
            raise ValueError(f"an error code is one word, such as 'out_of_stock', not {code!r}")
        super().__init__(message)
        self.message, self.code, self.detail = message, code, detail


class Misfit(SkillError):
    """The arguments were refused before the tool began."""

    def __init__(self, message: str) -> None:
        super().__init__(message, "invalid_arguments")


@dataclass(frozen=True)
class Image:
    data: bytes
    mime_type: str = "image/png"

    @property
    def name(self) -> str:
        return f"image.{re.split('[/+]', self.mime_type)[:2][-1]}"


@dataclass(frozen=True)
class ToolResult(Generic[T]):
    """Text for the model beside structured detail. Annotate `ToolResult[T]` to give the detail a schema."""

    value: T | None = None
    text: str | None = None
    empty: bool = False
    failure: SkillError | None = None
    files: tuple[File | Image, ...] = ()

    @staticmethod
    def success(value: T, text: str | None = None, *, files: Iterable[File | Image] = ()) -> "ToolResult[T]":
        return ToolResult(value, text, files=tuple(files))

    @staticmethod
    def no_data(text: str = "No data.") -> "ToolResult[Any]":
        """The call worked and found nothing, which is not a failure."""
        return ToolResult(text=text, empty=True)

    @staticmethod
    def error(message: str, code: str = "tool_error", *, detail: object = None) -> "ToolResult[Any]":
        return ToolResult(failure=SkillError(message, code, detail=detail))


class Page(BaseModel, Generic[T]):
    """One page of a listing."""

    items: list[T]
    next_cursor: str | None = Field(None, description="Pass this as `cursor` for the next page. Null on the last.")

    @classmethod
    def of(cls, items: Iterable[T], cursor: str | None = None, size: int = 100) -> "Page[T]":
        """The page of `items` that starts at `cursor`, for a tool that takes `cursor: str | None = None`."""
        if cursor and not re.fullmatch(r"[0-9]{1,15}", cursor):
            raise SkillError("cursor: pass the next_cursor of the page before, or none", "invalid_arguments")
        start = int(cursor or 0)
        window = list(islice(items, start, start + size + 1))
        return cls(items=window[:size], next_cursor=str(start + size) if len(window) > size else None)
