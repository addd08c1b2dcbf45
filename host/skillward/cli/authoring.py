"""`new` and `logs`."""

import importlib.metadata
import json
import re
from importlib.resources import files
from pathlib import Path

import click

from skillward.cli.terminal import Refusal, plain_errors, say

# Each is made from the file of `scaffold/` that is named here.
_LAYOUT = {
    "pyproject.toml": "pyproject.toml.in",
    "README.md": "README.md.in",
    "src/__MODULE__/__init__.py": "skill.py.in",
    "tests/test___MODULE__.py": "test.py.in",
    ".devcontainer/devcontainer.json": "devcontainer.json.in",
    ".github/workflows/test.yml": "workflow.yml.in",
}


@click.command()
@click.argument("folder", metavar="NAME", type=click.Path(path_type=Path))
def new(folder: Path) -> None:
    """Make a plugin package, with tests, in a new folder NAME."""
    if not re.fullmatch(r"[A-Za-z]([A-Za-z0-9_-]{0,38}[A-Za-z0-9])?", folder.name):
        raise Refusal("a name starts with a letter, and has up to 40 letters, digits, _ and -")
    words = re.split("[-_]+", folder.name)
    origin = json.loads(importlib.metadata.distribution("skillward").read_text("direct_url.json") or "{}")
    public = "vcs_info" in origin and origin["url"].startswith("https://")
    values = {
        "__NAME__": folder.name,
        "__MODULE__": "_".join([*words, "skill"]).lower(),
        "__CLASS__": "".join(word.capitalize() for word in words) + "Skill",
        "__SKILLWARD__": f"git+{origin['url']}" if public else "",
    }

    def fill(text: str) -> str:
        return re.sub("|".join(values), lambda match: values[match[0]], text)

    with plain_errors():
        folder.mkdir(parents=True)
        for path, template in _LAYOUT.items():
            (file := folder / fill(path)).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(fill(files("skillward").joinpath("scaffold", template).read_text("utf-8")), "utf-8")
    say(
        f"Made {folder}. Test it with `pytest` there, or go on with `skillward install ./{folder}`.".replace(".//", "/")
    )


@click.command()
@click.argument("skill")
@click.option("--lines", "-n", default=100, show_default=True, type=click.IntRange(1), help="How many, from the end.")
def logs(skill: str, lines: int) -> None:
    """Print a skill's latest tracebacks, log lines and output."""
    from skillward.home import Home
    from skillward_policies.loading import nearest

    with plain_errors():
        log = Home().log(skill)
        if not (parts := [part for part in (Path(f"{log}.1"), log) if part.exists()]):
            raise Refusal(f"{skill} has no log; {nearest(skill, (path.stem for path in log.parent.glob('*.log')))}")
        say("\n".join("".join(part.read_text("utf-8") for part in parts).splitlines()[-lines:]))
