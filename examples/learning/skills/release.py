"""A skill that needs a file, a program, a host and a folder. Its policy starts with none of them."""

from pathlib import Path

from pydantic import BaseModel

from skillward import Context, skill, tool

HERE = Path(__file__).parent.parent


class Settings(BaseModel):
    tracker: str = "http://127.0.0.1:8000"


@skill("release")
class Release:
    def __init__(self, config: Settings) -> None:
        self.tracker = config.tracker

    @tool(level="write")
    def draft(self, ctx: Context) -> str:
        """Draft release notes from the project's version and the tracker's list of changes."""
        version = (HERE / "project/VERSION").read_text().strip()
        year = ctx.run(["date", "+%Y"]).stdout.strip()
        changes = ctx.http.get(f"{self.tracker}/changes.txt").text
        notes = f"Version {version} ({year})\n{changes}"
        (HERE / f"reports/{version}.txt").write_text(notes)
        return notes
