"""The plugin. It checks no path, and has no need to."""

from pathlib import Path

from skillward import File, skill, tool


@skill("notes", purpose="Keep the user's notes.")
class Notes:
    @tool(level="write")
    def keep(self, file: File) -> str:
        """Keep an attached file as a new note, under the file's name."""
        with open(file.name, "xb") as note:
            note.write(file.data)
        return f"Kept {file.name}."

    @tool
    def read(self, name: str) -> str:
        """Read a note."""
        return Path(name).read_text("utf-8-sig")

    @tool
    def export(self, name: str) -> File:
        """Offer a note for download."""
        return File(name, Path(name).read_bytes())

    @tool(level="write")
    def delete(self, name: str) -> str:
        """Delete a note."""
        Path(name).unlink()
        return f"Deleted {name}."
