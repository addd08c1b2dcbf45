"""What a SKILL.md package can do for a model. One of these runs for each package, under that package's grant."""

import json
import os
import sys
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from skillward_plugins import CommandResult, Context, Page, SkillError, skill, tool

_INTERPRETERS = {".py": sys.executable, ".sh": "bash", ".bash": "bash", ".js": "node", ".mjs": "node", ".cjs": "node"}
_CLUTTER = {".git", "__pycache__", "node_modules"}


class Settings(BaseModel):
    folder: Path
    body: str
    libraries: Path | None
    has_workspace: bool


@skill("package")
class Package:
    def __init__(self, config: Settings) -> None:
        self.config = config

    @tool
    def use_skill(self, skill: str) -> str:
        """Load a skill's instructions. Do this first, when a task fits a skill in the catalog, and follow them.

        Args:
            skill: The skill's name in the catalog.
        """
        where = f"[This skill's files are in {self.config.folder}. Give the skill tools paths from there.]"
        return f"{self.config.body}\n\n{where}"

    @tool
    def list_skill_files(self, skill: str, cursor: str | None = None) -> Page[str]:
        """List the files that come with a skill.

        Args:
            skill: The skill's name.
            cursor: The `next_cursor` of the page before.
        """
        paths = []
        for parent, folders, names in os.walk(self.config.folder):
            folders[:] = set(folders) - _CLUTTER
            paths += [os.path.relpath(os.path.join(parent, name), self.config.folder) for name in names]
        return Page.of(sorted(os.fsencode(path).decode(errors="replace") for path in paths), cursor, 500)

    @tool
    def read_skill_file(self, skill: str, path: str, ctx: Context) -> str | bytes:
        """Read a file that comes with a skill, such as a reference that its instructions mention.

        Args:
            skill: The skill's name.
            path: From the skill's own folder, as in `references/api.md`.
        """
        with self._file(path).open("rb") as file:
            data = file.read(ctx.limits.max_output + 1)  # one more, so that a longer file is refused
        try:
            return data.decode()
        except UnicodeDecodeError:
            return data

    @tool(level="execute")
    async def run_skill_script(
        self,
        skill: str,
        script: str,
        ctx: Context,
        args: tuple[str, ...] = (),
        input: str | None = None,
        cwd: Literal["workspace", "skill"] = "workspace",
    ) -> CommandResult:
        """Run a Python, shell or Node script that comes with a skill, and return its exit code and output.

        Args:
            skill: The skill's name.
            script: From the skill's own folder, as in `scripts/convert.py`.
            args: Its arguments. No shell reads them.
            input: Its standard input.
            cwd: Where it starts: in the working folder, or in the skill's own, which is read-only.
        """
        file, folder = self._file(script), self.config.folder
        interpreter = _INTERPRETERS.get(file.suffix.lower()) or _named_in(file)
        paths = [str(folder), *self._libraries(str(file.relative_to(folder)))]
        variables = {"SKILL_DIR": str(folder), "PYTHONPATH": os.pathsep.join(paths), "PYTHONDONTWRITEBYTECODE": "1"}
        start = None if cwd == "workspace" and self.config.has_workspace else str(folder)
        return await ctx.arun([interpreter, file, *args], input=input, cwd=start, env=variables)

    def _file(self, path: str) -> Path:
        file = Path(os.path.realpath(self.config.folder / path.replace("\\", "/").replace("\0", "")))
        if not file.is_relative_to(self.config.folder):
            raise SkillError(f"{path} is outside the skill's folder", "denied")
        if not file.is_file():
            raise SkillError(f"the skill has no file {path}; list_skill_files shows what it has")
        return file

    def _libraries(self, script: str) -> list[str]:
        if self.config.libraries is None or not (file := self.config.libraries / "index.json").exists():
            return []
        index = json.loads(file.read_text())
        return [str(self.config.libraries / number) for number in [index.get(script, index.get(""))] if number]


def _named_in(file: Path) -> str:
    with file.open("rb") as stream:
        line = stream.readline(200)
    for word, interpreter in ((b"python", sys.executable), (b"node", "node"), (b"sh", "bash")):
        if line.startswith(b"#!") and word in line:
            return interpreter
    raise SkillError(f"{file.name} is not a Python, shell or Node script")
