"""Every message between the host and a worker. The host checks each answer against these types."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal

from msgspec import Meta, Struct

from skillward_plugins.results import CODE_PATTERN
from skillward_sandbox.frames import Message
from skillward_sandbox.rules import Grant

MAX_MESSAGE = 16_000  # characters of an error's message, and of its traceback
BIG_INTEGER = 1  # the MessagePack extension for an integer past 64 bits, in hexadecimal
HEALTH = "(health)"  # in place of a tool's name: the skill's own check
MAX_LOG_LINE = 16_000
MAX_FILES = 100  # in one result

FileName = Annotated[str, Meta(max_length=1000)]
MimeType = Annotated[str, Meta(pattern=r"\A[\w.+-]{1,64}/[\w.+-]{1,128}\Z")]
Kind = Literal["builtin", "package", "path"]


class Source(Struct, frozen=True):
    """Where a plugin's code is. Finding this out runs none of it."""

    kind: Kind
    name: str  # a distribution, or a path from the policy's folder
    target: str  # `module` or `module:Class`
    location: str  # the file or folder of its top-level module
    title: str  # what to call it while its skills are unknown
    among: str | None = None  # a folder to put on the import path
    code: tuple[str, ...] = ()  # what it may read in order to load
    dialect: Literal["skillward", "llm", "markdown"] = "skillward"
    stamp: str = ""  # changes when its files do
    snapshot: tuple[tuple[str, bytes], ...] = ()  # source files by path, to be imported in place of those on disk
    watched: tuple[str, ...] = ()  # where someone may be editing it
    stored: str | None = None  # its folder in the store, if it was installed there
    site: str | None = None  # packages of its own, which come before the host's
    described: str | None = None  # a digest of what it told a model when it was installed
    problem: str | None = None  # why it must not be loaded
    lineage: str = ""  # the same for an installed package and all its upgrades, and for no stranger of that name

    @property
    def binding(self) -> str:
        """What its grant and its state belong to."""
        return f"{self.name}@{self.lineage}" if self.lineage else self.name


class Load(Struct, frozen=True):
    """A template's payload. A plugin that is not fork-safe is imported by each worker instead."""

    source: Source
    in_template: bool
    restricted: bool = False
    imports: tuple[str, ...] = ()


class Caller(Struct, frozen=True, array_like=True):
    user: str | None
    roles: tuple[str, ...]
    conversation: str
    folder: str  # the user's name, made safe for a path


class Describe(Message):
    seconds: float
    order: Load  # in place of the template's, which may serve a whole folder


class Start(Message):
    skill: str
    config: dict[str, Any]
    grant: Grant
    state: str  # holds one folder for each user
    environment: dict[str, str]  # the variables that hold a secret


class Call(Message):
    tool: str
    arguments: dict[str, Any]
    caller: Caller
    files: Mapping[str, tuple[str, bytes, str]] | None = None  # those that the arguments name: name, data and type


class Reply(Message):
    """To an `Ask`."""

    value: Any
    error: tuple[str, str] | None  # its code and message


class Cancel(Message):
    call: int


class Json(Message):
    value: bytes
    text: str | None = None
    empty: bool = False
    files: Annotated[tuple[tuple[FileName, bytes, MimeType], ...], Meta(max_length=MAX_FILES)] = ()


class Text(Message):
    value: str


class Binary(Message):
    value: bytes
    mime_type: MimeType
    text: str | None = None
    name: FileName | None = None  # a file or an image has one; plain bytes have none


class Failure(Message):
    code: Annotated[str, Meta(pattern=CODE_PATTERN)]
    message: Annotated[str, Meta(max_length=MAX_MESSAGE)]
    traceback: Annotated[str, Meta(max_length=MAX_MESSAGE)] = ""
    detail: bytes = b"null"  # JSON
    rule: Annotated[str, Meta(max_length=200)] = ""  # for a denial: the key that decided,
    want: tuple[Annotated[str, Meta(max_length=20)], Annotated[str, Meta(max_length=1000)]] | None = None  # and its fix
    began: bool = True


class Progress(Message):
    final: ClassVar[bool] = False
    done: float
    total: float | None
    message: Annotated[str, Meta(max_length=1000)]


class Ask(Message):
    """A call to one of the application's tools. Each call has at most one open."""

    final: ClassVar[bool] = False
    tool: Annotated[str, Meta(max_length=100)]
    arguments: bytes  # JSON


class Log(Message):
    final: ClassVar[bool] = False
    level: Annotated[int, Meta(ge=0, le=50)]
    text: Annotated[str, Meta(max_length=MAX_LOG_LINE)]


class Status(Message):
    """Sent before an answer, when it has changed."""

    final: ClassVar[bool] = False
    holds_state: bool  # something that a restart would lose
    resident: Annotated[int, Meta(ge=0, le=1 << 50)]  # its peak memory, in bytes. Limits do not go by this


class Stopped(Message):
    """The answer to `Cancel`. Unless it is `clean`, something that the call started may still run."""

    clean: bool


Request = Describe | Start | Call | Reply | Cancel
Answer = Json | Text | Binary | Failure | Progress | Ask | Log | Status | Stopped


def big_integer(code: int, digits: memoryview) -> int:
    return int(bytes(digits), 16)


class HttpRequest(Struct, frozen=True, array_like=True):
    """Sent whole on a connection to the relay. The answer comes back on it: a response, or a refusal."""

    method: Annotated[str, Meta(pattern=r"\A[A-Z]{1,20}\Z")]
    tls: bool
    host: Annotated[str, Meta(max_length=255)]
    port: Annotated[int, Meta(ge=1, le=65535)]
    target: Annotated[str, Meta(pattern=r"\A/[!-~]*\Z", max_length=65536)]
    headers: Annotated[list[tuple[bytes, bytes]], Meta(max_length=200)]
    body: bytes


class HttpResponse(Struct, frozen=True, tag=True):
    status: int
    headers: list[tuple[bytes, bytes]]
    body: bytes


class HttpRefusal(Struct, frozen=True, tag=True):
    code: str  # "network", or a result's error code
    message: str
