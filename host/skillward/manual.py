"""Reading a SKILL.md as people write it.

Much real frontmatter is not valid YAML, and some is valid and means something else. So each field is
read alone: as YAML where that works, and otherwise as the text that the author typed.
"""

import io
import os
import re
import textwrap
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

MAX_FILE, MAX_FRONTMATTER, MAX_DESCRIPTION = 2_000_000, 64_000, 1024
_MAX_NESTING = 200
_FRONTMATTER = re.compile(
    r"\A\s*(?:<!--.*?-->\s*)?---+[ \t]*\n(.*?)^(?:---+|\.\.\.)[ \t]*$\n?", re.DOTALL | re.MULTILINE
)
_FIELD = re.compile(
    r"""^["']?(\w[\w .-]{0,80}?)["']?[ \t]*:(?:[ \t]+|$|(?<=^name:)|(?<=^description:))""", re.MULTILINE
)
_PLAIN = re.compile(r"[^\W\d][^\n#]*")
_TEXT_FIELDS = ("name", "description")


@dataclass(frozen=True)
class Manual:
    """`fields` is all of the frontmatter, known or not. `notes` say what had to be guessed."""

    name: str
    description: str
    body: str
    fields: dict[str, Any]
    notes: tuple[str, ...] = ()

    def prerequisites(self) -> dict[str, list[str]]:
        """The `programs` and `variables` that it declares, in any of the spellings that are in use."""
        found: dict[str, list[str]] = {"programs": [], "variables": []}
        for table in _requirement_tables(self.fields):
            for kind, keys in (("programs", ("bins", "commands", "binaries")), ("variables", ("env", "env_vars"))):
                for value in (table.get(key) for key in keys):
                    found[kind] += [
                        item for item in (value if isinstance(value, list) else [value]) if isinstance(item, str)
                    ]
        return found


def _requirement_tables(table: Mapping[Any, Any]) -> Iterator[Mapping[Any, Any]]:
    for key, value in table.items():
        if isinstance(value, dict):
            yield from [value] if key in ("requires", "prerequisites") else _requirement_tables(value)


def manual_in(folder: str | os.PathLike[str]) -> str | None:
    """A folder's SKILL.md, in any letter case."""
    try:
        names = sorted(name for name in os.listdir(folder) if name.lower() == "skill.md")
    except OSError:
        return None
    return next((path for name in names if os.path.isfile(path := os.path.join(folder, name))), None)


def read_manual(file: str, folder_name: str) -> Manual:
    """Raises ValueError, naming the cause. `folder_name` stands in for a missing name."""
    frontmatter, body = _split(_text(file))
    fields: dict[str, Any] = {}
    notes = []
    for key, raw in _raw_fields(frontmatter):
        key = key.lower() if key.lower() in _TEXT_FIELDS else key
        if key in fields:
            notes.append(f'"{key}" appears twice in the frontmatter; the first is used')
        fields.setdefault(key, _value(key, raw))
    description = " ".join(fields.get("description", "").split())
    if not description:
        raise ValueError("its frontmatter has no description, so a model could not tell when to use it")
    written = fields.get("name") or folder_name
    if not (name := re.sub(r"[^\w-]+", "-", written.lower()).strip("-")[:64]):
        raise ValueError(f"its name, {written!r:.80}, has no letter or digit")
    if name != fields.get("name"):
        notes.append(
            f'it goes by "{name}", since '
            + (f"its name is {written!r:.80}" if fields.get("name") else "it has no name")
        )
    return Manual(name, description, body.strip("\n"), fields, tuple(notes))


def with_fields(file: str, changes: Mapping[str, object]) -> str:
    """The file's text with these fields set, or removed by None. All else stays as it was written."""
    from ruamel.yaml import YAML

    frontmatter, body = _split(_text(file))
    starts = [match.start() for match in _FIELD.finditer(frontmatter)]
    blocks = [frontmatter[start:end] for start, end in zip([0, *starts], [*starts, None], strict=True)]
    keys = [match and match[1].lower() for match in map(_FIELD.match, blocks)]
    for key, value in changes.items():
        if not _FIELD.fullmatch(f"{key}:"):
            raise ValueError(f"{key!r} is not the name of a field")
        yaml, written = YAML(typ="safe", pure=True), io.StringIO()
        yaml.default_flow_style, yaml.width = False, 100_000
        yaml.dump({key: value}, written)
        if key.lower() not in keys:
            blocks, keys = [*blocks, ""], [*keys, key.lower()]
        blocks[keys.index(key.lower())] = "" if value is None else written.getvalue()
    return f"---\n{''.join(blocks)}---\n{body}"


def _text(file: str) -> str:
    try:
        with open(file, encoding="utf-8-sig") as stream:
            text = stream.read(MAX_FILE + 1)
    except UnicodeDecodeError as error:
        raise ValueError(f"it is not UTF-8 text (byte {error.object[error.start]:#x}); save it as UTF-8") from None
    if len(text) > MAX_FILE:
        raise ValueError("it is longer than 2MB; move the details to other files in its folder")
    return text


def _split(text: str) -> tuple[str, str]:
    if match := _FRONTMATTER.match(text[:MAX_FRONTMATTER]):
        return textwrap.dedent(match[1]), text[match.end() :]
    if text.lstrip().startswith("---"):
        raise ValueError("its frontmatter does not end with a line of ---, within 64KB")
    raise ValueError("it does not start with frontmatter: a name and a description between two lines of ---")


def _raw_fields(frontmatter: str) -> Iterator[tuple[str, str]]:
    at = 0
    while field := _FIELD.search(frontmatter, at):
        # What looks like another field may be inside a quoted value.
        quoted = re.compile(r""""(?:[^"\\]|\\.)*+"[ \t]*$|'(?:[^']|'')*+'[ \t]*$""", re.DOTALL | re.MULTILINE)
        after = (quoted.match(frontmatter, field.end()) or field).end()
        following = _FIELD.search(frontmatter, after)
        at = following.start() if following else len(frontmatter)
        yield field[1], re.sub(r"(?m)^#.*\n?", "", "x" + frontmatter[field.end() : at])[1:].rstrip()


def _value(key: str, raw: str) -> Any:
    is_text = key in _TEXT_FIELDS
    # In a description, ` #` is far more often C# or a tag than a comment.
    if is_text and (_PLAIN.fullmatch(raw) or (key == "description" and not raw.lstrip().startswith(tuple("\"'|>")))):
        return raw.strip()
    from ruamel.yaml import YAML
    from ruamel.yaml.events import AliasEvent

    document, yaml = f"_: {raw}\n", YAML(typ="base" if is_text else "safe", pure=True)
    with suppress(Exception):  # its constructors raise whatever the text leads them to
        # Aliases can make a few lines expand without end.
        shallow = sum(map(raw.count, "[{")) <= _MAX_NESTING
        if shallow and not ("*" in raw and any(isinstance(event, AliasEvent) for event in yaml.parse(document))):
            value = _plain(yaml.load(document)["_"])
            if isinstance(value, str) or not is_text:
                return value
    text = re.sub(r"\A[|>][+-]?", "", raw.strip()).strip()
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "\"'" else text


def _plain(value: object) -> object:
    """As JSON can hold it. YAML has dates, sets, keys of any type, and emoji as two escapes."""
    if isinstance(value, dict):
        return {str(_plain(key)): _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if value is None or (isinstance(value, int) and abs(value) < 2**63):
        return value
    return str(value).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
