import pytest

from skillward import AttachmentError, File, NoSuchFile
from support import refusal, value

READER = """
@skill("reader")
class Reader:
    @tool
    def read(self, files: list[File]) -> list:
        return [[file.name, file.text, file.path.read_bytes() == file.data] for file in files]

    @tool
    def peek(self, file: File, path: str) -> str:
        return open(path).read()

    @tool
    def make(self, name: str, size: int = 2) -> File:
        return File(name, b"x" * size)

    @tool
    def several(self) -> list[File | Image]:
        return [File("a.txt", b"a"), Image(b"b")]

    @tool
    def draw(self) -> Image:
        return Image(b"<svg/>", "image/svg+xml")
"""


@pytest.fixture
def host(project):
    project.plugin("reader", READER)
    rules = {
        "extensions": ["TXT", "*.md"],
        "names": ["Makefile"],
        "max_count": 3,
        "max_characters": 10,
        "max_returned": "25KB",
    }
    return project.host({"reader": {}}, attachments=rules)


def test_what_is_admitted(host):
    chat = host.conversation("u1")
    for name, data, reason in [
        ("a.csv", b"", "not a kind"),
        ("a.txt.exe", b"", "not a kind"),
        ("Makefile.old", b"", "not a kind"),
        ("a\r\nX: y.txt", b"", "not printable"),
        ("a.txt", "é".encode("latin-1"), "UTF-8"),
        ("a.txt", b"\xed\xa0\x80", "UTF-8"),
        ("a.txt", "hi".encode("utf-16-le"), "UTF-16"),
        ("a.txt", b"x" * 11, "too long"),
    ]:
        with pytest.raises(AttachmentError, match=reason):
            chat.attach(name, data)
    saved = chat.attach("C:\\Users\\Notes.TXT", original := "\ufeffé日本\r\n".encode())
    assert (saved.name, saved.text, saved.data, saved.characters) == ("Notes.TXT", "é日本\r\n", original, 5)
    with pytest.raises(AttachmentError, match="too long"):
        chat.attach("b.md", b"123456")
    assert [chat.attach(name, b"1").name for name in ("../MAKEFILE", "b.md")] == ["MAKEFILE", "b.md"]
    with pytest.raises(AttachmentError, match="3 attachments"):
        chat.attach("c.md", b"")
    chat.detach(saved.id)
    assert [file.name for file in chat.files()] == ["MAKEFILE", "b.md"] and chat.attach("c.md", b"")


def test_a_tool_reads_the_file_that_it_is_given_and_no_other(project, host):
    @host.tool
    def own(file: File) -> str:
        return file.text

    chat, other = host.conversation("u1"), host.conversation("u1")
    given, withheld = chat.attach("a.txt", b"\xef\xbb\xbfone"), chat.attach("b.txt", b"two")
    for files in ([given.id], f'["{given.id}"]'):
        assert value(host.resume(chat.id, "u1").call("reader_read", {"files": files})) == [["a.txt", "one", True]]
    assert value(chat.call("own", {"file": given.id})) == "one"
    (stored,) = project.home.glob(f"files/*/{withheld.id}")
    refusal(chat.call("reader_peek", {"file": given.id, "path": str(stored)}), "denied")
    for id in (given.id, "/etc/passwd"):
        assert "no file with that id" in refusal(other.call("reader_read", {"files": [id]}), "invalid_arguments")
        for attempt in (other.file, other.detach):
            with pytest.raises(NoSuchFile):
                attempt(id)
    chat.delete()
    assert not stored.exists()


def test_what_tools_return_is_private_bounded_and_never_rendered(project, host):
    chat = host.conversation("u1")
    image, made = chat.call("reader_draw"), chat.call("reader_make", {"name": '../"\r\nSet-Cookie: é.html'})
    assert image.files[0].id in image.text and chat.file(image.files[0].id).data == image.value == b"<svg/>"
    headers = chat.file(made.files[0].id).headers
    assert headers["Content-Disposition"] == "attachment; filename*=UTF-8''%22__Set-Cookie%3A%20%C3%A9.html"
    assert "no-store" in headers["Cache-Control"] and headers["Content-Type"] == "application/octet-stream"
    assert value(chat.call("reader_read", {"files": [made.files[0].id]}))[0][1] == "xx"
    with pytest.raises(NoSuchFile):
        host.conversation("u1").file(image.files[0].id)
    attached = chat.attach("a.txt", b"stays")
    latest = [chat.call("reader_make", {"name": "big", "size": 12_000}).files[0].id for _ in range(3)]
    assert [file.id for file in chat.files()] == [attached.id, *latest[1:]]
    assert len(list(project.home.glob("files/*/*"))) == 3


def test_a_tool_returns_several(host):
    result = host.call("reader_several")
    assert value(result) == ["a.txt", "image.png"] and [host.file(file.id).data for file in result.files] == [
        b"a",
        b"b",
    ]
