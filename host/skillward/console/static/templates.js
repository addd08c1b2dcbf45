// What a new tool can start from. NAME stands for the file's name.

export const TEMPLATES = {
  "A simple tool": `from skillward import skill, tool


@skill("NAME")
class Skill:
    """Greets people."""

    @tool
    def greet(self, name: str, times: int = 1) -> str:
        """Greet someone.

        Args:
            name: Whom to greet.
            times: How often.
        """
        return " ".join([f"Hello, {name}!"] * times)
`,
  "One that remembers": `from skillward import Context, skill, tool


@skill("NAME")
class Skill:
    """Keeps notes. Each user has a state folder, which needs no grant."""

    @tool
    def add(self, note: str, ctx: Context) -> list[str]:
        """Add a note, and return all notes so far."""
        file = ctx.state_dir / "notes.txt"
        with file.open("a") as notes:
            print(note, file=notes)
        return file.read_text().splitlines()
`,
  "One that calls a web API": `from skillward import Context, skill, tool


# This is a request. \`skillward enable NAME\` offers to grant it.
@skill("NAME", needs={"hosts": {"allow": ["api.example.com"]}})
class Skill:
    """Looks things up in a web service."""

    @tool
    async def search(self, query: str, ctx: Context) -> dict:
        """Search the service."""
        response = await ctx.ahttp.get("https://api.example.com/search", params={"q": query})
        return response.raise_for_status().json()
`,
};
