from pathlib import Path

from skillward import skill, tool


@skill("notes")
class Notes:
    @tool
    def read(self, name: str) -> str:
        """Read a note."""
        return Path(name).read_text()  # no check at all
