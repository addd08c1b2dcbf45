"""Read, search, write, edit, move and delete files inside the grant.

Where there are no namespaces, this code is what keeps the carve-outs. So every path is judged by `ctx`, and
then opened one step at a time without following links: it cannot be swapped in between.
"""

import builtins
import os
import stat
from contextlib import suppress
from typing import Annotated, Literal

from pydantic import BaseModel, Field

from skillward_plugins import Context, Image, Page, SkillError, ToolResult, skill, tool
from skillward_plugins.builtin.files import disk, editing, reading
from skillward_plugins.builtin.files.globs import Glob
from skillward_plugins.builtin.files.moving import Move
from skillward_plugins.builtin.files.searching import Match, Search
from skillward_plugins.builtin.files.walking import Walk

_PAGE_SIZE, _MATCHES = 500, 200

Line = Annotated[int, Field(ge=1)]
Pattern = Annotated[str, Field(min_length=1, max_length=1000)]


class Settings(BaseModel):
    search_seconds: float = Field(10, gt=0, description="A search or a glob then returns what it has, and a cursor.")


class Entry(BaseModel):
    name: str
    type: Literal["file", "folder", "link", "other"]
    size: int | None


@skill("files", purpose="Work with the files in the working folder.", usage="Paths start at the working folder.")
class Files:
    """Reads, searches and changes files in the base path and the other granted paths."""

    def __init__(self, config: Settings) -> None:
        self.config = config

    def health(self, ctx: Context) -> str:
        try:
            base = ctx.path(".")
        except SkillError:
            return "there is no base path, so only absolute paths work"
        with disk.inside(base, str(base)) as folder, disk.listable(folder):
            return f"{base} can be {'written' if ctx.allows(base, write=True) and os.access(base, os.W_OK) else 'read'}"

    @tool
    def read(
        self, path: str, ctx: Context, start_line: Line | None = None, end_line: Line | None = None
    ) -> str | bytes | Image | ToolResult[str]:
        """Read a whole file, or a range of its lines. An image comes as an image, and other binary files as data.

        A long text comes in pages, each of which ends with the `start_line` of the next.

        Args:
            path: The file to read.
            start_line: The first line to read, counted from 1.
            end_line: The last line to read.
        """
        target = ctx.path(path)
        with disk.inside(target.parent, path) as folder, disk.opened(folder, target.name, path) as file:
            if start_line or end_line:
                return reading.lines(file, path, start_line or 1, end_line, ctx.limits.max_output)
            return reading.whole(file, path, ctx.limits.max_output)

    @tool(level="write")
    def write(self, path: str, content: str, ctx: Context) -> str:
        """Create a text file, or replace all of it. Missing folders are created. To change a part, use edit.

        Args:
            path: The file to write.
            content: The file's whole new text.
        """
        target, data = ctx.path(path, write=True), content.encode()
        with disk.inside(target.parent, path, create=True) as folder:
            mode = disk.mode_to_keep(folder, target.name, path)
            if mode is not None and editing.MASK in content:
                with disk.opened(folder, target.name, path) as old:
                    editing.refuse_masks(content, old, path)
            with disk.drafted(folder, data, mode) as draft:
                os.replace(draft, target.name, src_dir_fd=folder, dst_dir_fd=folder)
        return f"Wrote {len(data)} bytes to {path}."

    @tool(level="write")
    def edit(self, path: str, old_text: str, new_text: str, ctx: Context, replace_all: bool = False) -> str:
        """Replace an exact piece of a text file. Line endings and permissions are kept.

        If the text is not found, or found twice, nothing changes: read the file, and send more of it.

        Args:
            path: The file to change.
            old_text: The text as it stands, with its indentation, and with enough around it to occur once.
            new_text: What takes its place.
            replace_all: Replace it wherever it occurs.
        """
        target, limit = ctx.path(path, write=True), min(ctx.limits.max_file_size, ctx.limits.memory // 32)
        with disk.inside(target.parent, path) as folder, disk.turn(folder):
            mode = disk.mode_to_keep(folder, target.name, path)
            with disk.opened(folder, target.name, path) as file:
                before, data = os.fstat(file.fileno()), file.read(limit + 1)
            data, count = editing.edited(data, old_text, new_text, path, every=replace_all, limit=limit)
            with disk.drafted(folder, data, mode) as draft:
                disk.require_unchanged(folder, target.name, before, path)
                os.replace(draft, target.name, src_dir_fd=folder, dst_dir_fd=folder)
        return f"Changed {count} place{'s' * (count > 1)} in {path}."

    @tool
    def list(self, ctx: Context, path: str = ".", cursor: str | None = None) -> Page[Entry]:
        """List one folder, in order of name.

        Args:
            path: The folder to list.
            cursor: The `next_cursor` of the page before, to go on with a long listing.
        """
        target = ctx.path(path)
        with disk.inside(target, path) as folder, disk.listable(folder) as fd:
            names, entries = Page.of(sorted(os.listdir(fd)), cursor, _PAGE_SIZE), []
            for name in names.items:
                with suppress(FileNotFoundError):  # gone since the listing
                    if ctx.allows(target / name):
                        entries.append(_entry(name, os.lstat(name, dir_fd=folder)))
        return Page[Entry](items=entries, next_cursor=names.next_cursor)

    @tool
    def glob(self, pattern: Pattern, ctx: Context, path: str = ".", cursor: str | None = None) -> ToolResult[Page[str]]:
        """Find files and folders by name. It does not look behind links, or in .git.

        Args:
            pattern: Such as `**/*.py` or `src/*.{js,ts}`. `*` stays within one name; `**` is any number of folders.
            path: The folder where the pattern starts.
            cursor: The cursor that the page before gave.
        """
        walk = Walk(ctx, path, cursor, self.config.search_seconds)
        found: builtins.list[str] = []
        for _, _, entry, _ in walk.entries(Glob.parse(pattern)):
            if shown := walk.shown(entry):
                walk.stop(entry) if len(found) == _PAGE_SIZE else found.append(shown)
        return walk.result(Page[str], found, found)

    @tool
    def search(
        self,
        pattern: Pattern,
        ctx: Context,
        path: str = ".",
        glob: Pattern = "*",
        literal: bool = False,
        ignore_case: bool = False,
        cursor: str | None = None,
    ) -> ToolResult[Page[Match]]:
        """Find lines in text files, as grep does. It does not look behind links, or in .git.

        If there are too many, narrow `path` or `glob`. To see what is around a match, read a range of lines.

        Args:
            pattern: A regular expression as in ripgrep: no look-around and no backreferences.
            path: The folder to search, at every depth, or one file.
            glob: Only the files that match this, such as `*.py` (at any depth) or `src/**/*.ts`.
            literal: The pattern is plain text.
            ignore_case: Capitals do not matter.
            cursor: The cursor that the page before gave.
        """
        search = Search(pattern, literal=literal, ignore_case=ignore_case)
        walk = Walk(ctx, path, cursor, self.config.search_seconds)
        found = search.run(walk, Glob.parse(glob if "/" in glob else f"**/{glob}"), _MATCHES)
        return walk.result(Page[Match], found, [f"{match.path}:{match.line}:{match.text}" for match in found])

    @tool(level="write")
    def move(self, source: str, destination: str, ctx: Context) -> str:
        """Move or rename a file, a link or a folder. Missing folders are created. Nothing is ever overwritten.

        Args:
            source: What to move.
            destination: Its whole new path, name included. If that exists, choose another or delete it first.
        """
        Move(ctx, source, destination).run()
        return f"Moved {source} to {destination}."

    @tool(level="write")
    def delete(self, path: str, ctx: Context) -> str:
        """Delete a file, a link or an empty folder. This cannot be undone.

        Args:
            path: What to delete.
        """
        target = ctx.path(path, write=True, follow=False)
        with disk.inside(target.parent, path) as folder:
            is_folder = stat.S_ISDIR(os.lstat(target.name, dir_fd=folder).st_mode)
            (os.rmdir if is_folder else os.unlink)(target.name, dir_fd=folder)
        return f"Deleted {path}."


def _entry(name: str, status: os.stat_result) -> Entry:
    kinds = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}
    kind = kinds.get(stat.S_IFMT(status.st_mode), "other")
    size = status.st_size if kind == "file" else None
    return Entry.model_validate({"name": disk.readable(name), "type": kind, "size": size})
