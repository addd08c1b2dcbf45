"""A change to the policy's file."""

import difflib
import os
import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from skillward_policies.editing import edit
from skillward_policies.loading import load_policy
from skillward_policies.model import PolicyError


class Revision:
    """The file with changes made to some skills' tables, and found valid. Nothing is written until `save`."""

    def __init__(self, file: Path, changes: Mapping[str, Mapping[str, Any]]) -> None:
        self.file = file
        self._stored = file.read_bytes() if file.exists() else b"version = 1\n"
        self._old = self._new = self._stored.decode("utf-8-sig").replace("\r\n", "\n")
        for skill, change in changes.items():
            self._new = edit(self._new, file.suffix, skill, change)
        load_policy(file, self._new)

    def diff(self) -> str:
        old, new, name = self._old.splitlines(), self._new.splitlines(), self.file.name
        return "\n".join(difflib.unified_diff(old, new, name, name, lineterm=""))

    def save(self) -> None:
        """Whole or not at all, with the file's own mode, byte-order mark and line endings."""
        real = Path(os.path.realpath(self.file))
        if real.exists() and real.read_bytes() != self._stored:
            raise PolicyError(f"{self.file} was changed meanwhile, so nothing was written; try again")
        real.parent.mkdir(parents=True, exist_ok=True)
        encoding = "utf-8-sig" if self._stored.startswith(b"\xef\xbb\xbf") else "utf-8"
        newline = "\r\n" if b"\r\n" in self._stored else "\n"
        with tempfile.NamedTemporaryFile(
            "w", encoding=encoding, newline=newline, dir=real.parent, delete=False
        ) as draft:
            draft.write(self._new)
        if real.exists():
            shutil.copymode(real, draft.name)
        os.replace(draft.name, real)
