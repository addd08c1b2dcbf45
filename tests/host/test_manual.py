"""Frontmatter as people write it."""

import pytest

from skillward.manual import read_manual, with_fields


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "SKILL.md").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_manual(tmp_path / "SKILL.md", "folder")

    return read


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("Use when: x", "Use when: x"),
        (">-\n  Folded\n  text.", "Folded text."),
        ("|\n  Line one.\n  note: two.\n\n  # Three", "Line one. note: two. # Three"),
        ("\n  On the next\n  line.", "On the next line."),
        ('"Quoted: \\"so\\"."', 'Quoted: "so".'),
        ('"Say "hi" now"', 'Say "hi" now'),
        ("'It''s fine'", "It's fine"),
        ('"Runs on\nuser: asks"', "Runs on user: asks"),
        ('"PDF" files, and more', '"PDF" files, and more'),
        ("For C# and #tags", "For C# and #tags"),
        ("[Beta] Does *it* & {more}", "[Beta] Does *it* & {more}"),
        ("yes", "yes"),
        ("1.10", "1.10"),
        ("处理文件", "处理文件"),
    ],
)
def test_a_description_means_what_the_author_typed(read, written, meant):
    manual = read(f"---\nname: a\ndescription: {written}\n# a comment\nlicense: MIT\n---\nBody\n---\nMore")
    assert (manual.description, manual.fields["license"], manual.body) == (meant, "MIT", "Body\n---\nMore")


@pytest.mark.parametrize(
    "edit",
    [
        lambda t: "\ufeff" + t.replace("\n", "\r\n"),
        lambda t: "\n<!-- x -->\n" + t,
        lambda t: t.replace("---\n", "---  \n"),
    ],
)
def test_how_the_file_was_saved_changes_nothing(read, edit):
    text = "---\nname: a\ndescription: >\n  b\nargument-hint: [action] e.g. list\ntags: [x, y]\n---\nBody\n"
    assert read(edit(text)) == read(text)
    assert read(text).fields["argument-hint"] == "[action] e.g. list" and read(text).fields["tags"] == ["x", "y"]


@pytest.mark.parametrize(
    ("line", "name"),
    [("name: PDF Tools!", "pdf-tools"), ("name: ../../x", "x"), ("name: 007 # agent", "007"), ("x: y", "folder")],
)
def test_a_name_is_made_safe(read, line, name):
    assert read(f"---\n{line}\ndescription: d\n---\n").name == name


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("# Title", "does not start with frontmatter"),
        ("---\nname: a\n", "does not end"),
        ("---\nname: a\n---\n", "no description"),
        ("---\nname: '!'\ndescription: d\n---\n", "no letter or digit"),
        (b"---\ndescription: caf\xe9\n---\n", "not UTF-8"),
        ("x" * 2_000_001, "longer than 2MB"),
    ],
    ids=lambda text: str(text)[:12],
)
def test_a_refusal_names_the_cause(read, text, cause):
    with pytest.raises(ValueError, match=cause):
        read(text)


def test_aliases_and_deep_nesting_stay_text(read):
    manual = read(f"---\ndescription: d\nbomb: [&a [x, x], &b [*a, *a], [*b, *b]]\ndeep: {'[' * 5000}\n---\n")
    assert {type(manual.fields[key]) for key in ("bomb", "deep")} == {str}


def test_prerequisites(read):
    manual = read('---\ndescription: d\nmetadata: {"x": {"requires": {"bins": ["jq"], "env": ["KEY"]}}}\n---\n')
    assert manual.prerequisites() == {"programs": ["jq"], "variables": ["KEY"]}


def test_an_edit_leaves_the_rest_as_written(read, tmp_path):
    read("---\n# mine\nname: a\ndescription: >\n  old\nhint: [x] y\ngone: 1\n---\nBody\n")
    edited = with_fields(tmp_path / "SKILL.md", {"description": "New: text", "gone": None, "license": "MIT"})
    assert edited == "---\n# mine\nname: a\ndescription: 'New: text'\nhint: [x] y\nlicense: MIT\n---\nBody\n"


@pytest.mark.parametrize(
    "raw",
    ["!!bool maybe", '!!int ""', "&-a [*-a]", "[&-0 [x], [*-0, *-0]]", "0x" + "f" * 5000],
    ids=lambda raw: raw[:12],
)
def test_a_value_that_trips_yaml_stays_text(read, raw):
    manual = read(f'---\ndescription: "\\ud83d\\ude00 hi"\nx: {raw}\n---\n')
    assert (manual.description, manual.fields["x"]) == ("\U0001f600 hi", raw)
