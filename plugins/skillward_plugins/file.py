"""`File`: an attachment that a tool is given, or a file that it returns."""

import mimetypes
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic_core import core_schema

FILE_ID = "file_[0-9a-f]{32}"


@dataclass(frozen=True)
class File:
    """As a parameter's type it takes the id of a file in the conversation. The tool gets a copy of that one."""

    name: str
    data: bytes = field(repr=False)
    mime_type: str = ""  # by default, as its name suggests
    id: str | None = None  # among the conversation's files

    def __post_init__(self) -> None:
        if not self.mime_type:
            guess, encoding = mimetypes.guess_type(self.name)
            object.__setattr__(self, "mime_type", guess if guess and not encoding else "application/octet-stream")

    @property
    def text(self) -> str:
        return self.data.decode("utf-8-sig")

    @cached_property
    def path(self) -> Path:
        """The copy on disk, for a library that wants a path. It lasts as long as this object."""
        folder = vars(self)["_folder"] = tempfile.TemporaryDirectory()
        (path := Path(folder.name, Path(self.name).name)).write_bytes(self.data)
        return path

    def __del__(self) -> None:
        if folder := vars(self).get("_folder"):
            folder.cleanup()

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> core_schema.CoreSchema:
        return core_schema.with_info_after_validator_function(_look_up, core_schema.str_schema())

    @classmethod
    def __get_pydantic_json_schema__(cls, *_: object) -> dict[str, Any]:
        return {"type": "string", "pattern": f"^{FILE_ID}$", "description": "The id of a file in this conversation."}


def _look_up(id: str, info: core_schema.ValidationInfo) -> File:
    files: Mapping[str, tuple[str, bytes, str]] = info.context or {}
    if id not in files:
        raise ValueError("this conversation has no file with that id")
    return File(*files[id], id)
