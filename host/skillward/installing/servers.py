"""Fetching ahead what `npx` or `uvx` would download, since neither can behind the wall. None of it runs here."""

import json
import os
import re
import shutil
import subprocess
import sysconfig
import tempfile
from dataclasses import dataclass
from pathlib import Path

from skillward.home import Home, digest
from skillward.installing.store import PYTHON, InstallError
from skillward_policies.rules import McpServer

_NPM = re.compile(r"((?:@[a-z0-9][\w.~-]*/)?[a-z0-9][\w.~-]*)(@[\w.^~<>=*+ |-]+)?", re.ASCII | re.IGNORECASE)
_IDLE = ("-y", "--yes", "-q", "--quiet", "--silent", "--refresh", "--no-cache", "--isolated", "--")
_NAMING = {"npx": ("-p", "--package"), "uvx": ("--from", "--with")}
_OTHER_RUNNERS = {
    "uv": "run `uv sync --no-editable` in its project, and set mcp.command to a program in that .venv/bin",
    **dict.fromkeys(("pipx", "bunx", "pnpx", "pnpm", "yarn", "npm"), "use npx or uvx in its place"),
    **dict.fromkeys(("docker", "podman"), "install the server itself, or run the container yourself and set mcp.url"),
}
_PATIENCE = 1800


@dataclass(frozen=True)
class Wanted:
    runner: str
    packages: tuple[str, ...]
    program: str | None  # None: whichever the first package declares
    used: int  # how many of the arguments are the runner's own

    def folder(self, home: Home) -> Path:
        return home.root / "servers" / digest(self.runner, self.packages, self.runner == "uvx" and PYTHON)[:16]

    def argv(self, home: Home, skill: str) -> tuple[str, ...]:
        """Raises ValueError, saying what to do."""
        if not (folder := self.folder(home)).is_dir():
            raise ValueError(f"{self.runner} cannot download behind the wall; run `skillward mcp install {skill}`")
        programs = _packages(folder) / "bin" if self.runner == "uvx" else folder / "node_modules/.bin"
        program = programs / os.path.basename(self.program or self._declared(folder))
        if not (program.is_file() and program.resolve().is_relative_to(folder)):
            raise ValueError(f"{self.packages[0]} has no program {program.name}")
        return (str(folder / "bin/python"), str(program)) if self.runner == "uvx" else (str(program),)

    def _declared(self, folder: Path) -> str:
        name = _NPM.sub(r"\1", self.packages[0])
        programs = json.loads((folder / "node_modules" / name / "package.json").read_bytes()).get("bin")
        return str(next(iter(programs))) if isinstance(programs, dict) and len(programs) == 1 else name

    def install(self, home: Home) -> None:
        """Whole or not at all. Raises `InstallError`."""
        import venv

        from skillward.installing.environments import add_packages, by_name_only

        with tempfile.TemporaryDirectory(dir=home.folder("servers")) as scratch:
            (draft := Path(scratch, "new")).mkdir()
            if self.runner == "uvx":
                venv.create(draft, symlinks=True)
                add_packages(_packages(draft), by_name_only(self.packages, "uvx"), Path(scratch))
            else:
                self._npm_install(draft)
            if (folder := self.folder(home)).exists():
                folder.rename(Path(scratch, "old"))
            draft.rename(folder)

    def _npm_install(self, folder: Path) -> None:
        if (npm := shutil.which("npm")) is None:
            raise InstallError("npx needs Node and npm, which are not installed")
        # A dependency from git would be built by its own script, whatever --ignore-scripts says.
        options = [
            "--ignore-scripts",
            "--git=false",
            "--no-audit",
            "--no-fund",
            "--loglevel=error",
            f"--prefix={folder}",
        ]
        command = [npm, "install", *options, "--", *self.packages]
        try:
            subprocess.run(command, cwd=folder, capture_output=True, check=True, timeout=_PATIENCE)
        except subprocess.SubprocessError as error:
            said = (getattr(error, "stderr", None) or b"").decode(errors="replace").strip()
            raise InstallError(f"npm could not install {self.packages[0]}:\n{said[-2000:] or error}") from None


def wanted_by(server: McpServer) -> Wanted | None:
    """None if its command downloads nothing. Raises ValueError, saying what to do, if that cannot be done for it."""
    runner = os.path.basename(server.command or "")
    if runner in _OTHER_RUNNERS:
        raise ValueError(f"{runner} cannot run behind the wall; {_OTHER_RUNNERS[runner]}")
    if runner not in _NAMING:
        return None
    named: list[tuple[str, str]] = []
    words = enumerate((word if isinstance(word, str) else "" for word in server.args), start=1)
    used, word = next(words, (0, ""))
    while word.startswith("-"):
        option, equals, value = word.partition("=")
        if option in _NAMING[runner]:
            named.append((option, value if equals else next(words, (0, ""))[1]))
        elif option not in _IDLE:
            raise ValueError(
                f"{runner}'s option {option:.50} cannot be followed; remove it, or install the server yourself"
            )
        used, word = next(words, (0, ""))
    if not word:
        raise ValueError(f"mcp.args must name the package that {runner} is to run")
    if runner == "npx":
        packages = tuple(value for _, value in named) or (word,)
        if wrong := [package for package in packages if not _NPM.fullmatch(package)]:
            raise ValueError(f"{wrong[0]!r:.200} is not in npm's registry; install it yourself, and name its program")
        return Wanted(runner, packages, word if named else None, used)
    main = dict(named).get("--from") or word.removesuffix("@latest").replace("@", "==")
    others = (value for option, value in named if option == "--with")
    return Wanted(runner, (main, *others), re.split(r"[^\w.-]", word)[0], used)


def _packages(environment: Path) -> Path:
    return Path(sysconfig.get_path("purelib", "venv", {"base": str(environment)}))
