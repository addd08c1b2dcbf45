"""A conversation's files: text that a user attached, and what its tools returned. An id alone opens none."""

import os
import re
import secrets
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

from skillward.conversations import Conversations
from skillward.ledger import Ledger
from skillward.party import Party
from skillward_plugins.file import FILE_ID, File
from skillward_policies.model import Policy

_ID = re.compile(FILE_ID)
_MAX_NAME = 255  # bytes, as file systems have it


class AttachmentError(ValueError):
    """A file was not admitted. The message is for the user who sent it."""


class NoSuchFile(LookupError):
    """It never was, has been removed, or is another conversation's. Nobody is told which."""


@dataclass(frozen=True)
class Attachment:
    id: str
    name: str
    mime_type: str
    size: int
    characters: int | None  # None for a file that a tool returned
    _path: Path = field(repr=False)

    @property
    def data(self) -> bytes:
        """The bytes as they came."""
        try:
            return self._path.read_bytes()
        except FileNotFoundError:
            raise NoSuchFile(f"{self.name} has been removed") from None

    @property
    def text(self) -> str:
        """For the model: without a byte-order mark."""
        return self.data.decode("utf-8-sig")

    @property
    def headers(self) -> dict[str, str]:
        """For sending `data` over HTTP, so that no browser or proxy keeps it, shows it or runs it."""
        return {
            "Content-Type": "application/octet-stream",
            "Content-Disposition": f"attachment; filename*=UTF-8''{quote(self.name, safe='')}",
            "Cache-Control": "private, no-store",
            "X-Content-Type-Options": "nosniff",
            "Content-Security-Policy": "default-src 'none'; sandbox",
        }


class Files:
    def __init__(self, ledger: Ledger, conversations: Conversations) -> None:
        self._ledger, self._conversations = ledger, conversations

    def attach(self, party: Party, name: str, data: bytes, policy: Policy) -> Attachment:
        rules, name = policy.attachments, name.replace("\\", "/").rpartition("/")[2]
        if name != _tidy(name):
            raise AttachmentError(f"{name!r:.100} cannot be a file's name: it is empty, too long or not printable")
        if not (name.casefold().endswith(rules.extensions) or name.casefold() in rules.names):
            kinds = ", ".join([*rules.extensions, *rules.names]) or "none"
            raise AttachmentError(f"{name} is not a kind of file that may be attached; those are: {kinds}")
        too_long = AttachmentError(
            f"{name} is too long: attachments may hold {rules.max_characters:,} characters in all"
        )
        if len(data) > 4 * rules.max_characters + 3:
            raise too_long
        try:
            characters = len(data.decode("utf-8-sig"))
        except UnicodeDecodeError as error:
            raise AttachmentError(f"{name} is not UTF-8 text (see byte {error.start}); save it as UTF-8") from None
        if b"\0" in data:
            raise AttachmentError(f"{name} holds NUL bytes, as UTF-16 and binary files do; save it as UTF-8 text")
        kind = File(name, b"").mime_type
        file = File(name, data, "text/plain" if kind == "application/octet-stream" else kind)
        with self._written(party, [file], sync=True) as (file,), self._ledger.change(durable=True) as ledger:
            query = "SELECT count(characters), total(characters) FROM files WHERE conversation = ?"
            count, total = ledger.execute(query, [party.caller.conversation]).fetchone()
            if count >= rules.max_count:
                raise AttachmentError(f"a conversation may have {rules.max_count} attachments; remove one first")
            if total + characters > rules.max_characters:
                raise too_long
            self._enter(ledger, party, file, characters)
        return self.get(party, file.id or "")

    def keep(self, party: Party, files: Sequence[File], room: int) -> tuple[File, ...]:
        """Keep what a tool returned, and as many of those before it as `room` holds. Returns them with their ids."""
        with self._written(party, files) as kept, self._ledger.change() as ledger:
            for file in kept:
                self._enter(ledger, party, file, None)
            # Each counts as a block at least, so that empty ones cannot pile up.
            query = """DELETE FROM files WHERE id IN (SELECT id FROM (
                SELECT id, row_number() OVER newest AS place, total(max(size, 4096)) OVER newest AS used
                FROM files WHERE conversation = ? AND characters IS NULL WINDOW newest AS (ORDER BY rowid DESC)
                ) WHERE place > ? AND used > ?) RETURNING id"""
            for (id,) in ledger.execute(query, [party.caller.conversation, len(kept), room]).fetchall():
                self._path(party, id).unlink(missing_ok=True)
        self._conversations.sweep()
        return kept

    def all(self, party: Party) -> list[Attachment]:
        return self._select(party, "ORDER BY rowid")

    def get(self, party: Party, id: str) -> Attachment:
        for found in self._select(party, "AND id = ?", id) if _ID.fullmatch(id) else ():
            return found
        raise NoSuchFile(f"this conversation has no file {id!r:.100}")

    def remove(self, party: Party, id: str) -> None:
        with self._ledger.change() as ledger:
            ledger.execute("DELETE FROM files WHERE id = ?", [self.get(party, id).id])
        self._path(party, id).unlink(missing_ok=True)

    def named_in(self, party: Party, arguments: object) -> list[Attachment]:
        ids = set(_ids(arguments))
        return [file for file in self.all(party) if file.id in ids] if ids else []

    def _select(self, party: Party, more: str, *parameters: object) -> list[Attachment]:
        query = f"SELECT id, name, mime_type, size, characters FROM files WHERE conversation = ? {more}"
        rows = self._ledger.read(query, party.caller.conversation, *parameters)
        return [Attachment(id, name, kind, size, count, self._path(party, id)) for id, name, kind, size, count in rows]

    def _path(self, party: Party, id: str) -> Path:
        return self._ledger.home.root / "files" / party.caller.conversation / id

    @contextmanager
    def _written(self, party: Party, files: Sequence[File], *, sync: bool = False) -> Iterator[tuple[File, ...]]:
        """On disk with new ids before the ledger is locked, and gone again unless it takes them."""
        named = tuple(replace(file, name=_tidy(file.name), id=f"file_{secrets.token_hex(16)}") for file in files)
        folder = self._ledger.home.folder("files", party.caller.conversation)
        with ExitStack() as undo:
            for file in named:
                with (path := folder / str(file.id)).open("xb") as stream:
                    undo.callback(path.unlink, missing_ok=True)
                    stream.write(file.data)
                    if sync:
                        stream.flush()
                        os.fsync(stream.fileno())
            yield named
            undo.pop_all()

    def _enter(self, ledger: sqlite3.Connection, party: Party, file: File, characters: int | None) -> None:
        self._conversations.keep(ledger, party)
        row = file.id, party.caller.conversation, file.name, file.mime_type, len(file.data), characters
        ledger.execute("INSERT INTO files VALUES (?, ?, ?, ?, ?, ?)", row)


def _tidy(name: str) -> str:
    plain = "".join(char if char.isprintable() or char in "\u00a0\u202f\u3000\u200c\u200d" else "_" for char in name)
    plain = plain.replace("\\", "/").rpartition("/")[2].encode()[-_MAX_NAME:].decode(errors="ignore")
    return plain if plain.strip(". ") else "file"


def _ids(value: Any) -> Iterator[str]:
    """Within text too, since models send a list as JSON in a string."""
    if isinstance(value, str):
        yield from _ID.findall(value) if value.lstrip().startswith(("file_", "[", "{")) else ()
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _ids(item)
