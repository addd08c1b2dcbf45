"""What the host, the launcher and a warden say to each other. All of these are trusted."""

from collections.abc import Iterable
from pathlib import PurePath
from typing import Literal

from msgspec import Struct

from skillward_policies.grant import Limits
from skillward_policies.paths import within
from skillward_policies.protections import Machine

Access = Literal["write", "read", "hidden"]

CONFINED = b"confined"  # a template's report when its wall stands; any other says why it does not
RELAY = ("198.18.0.1", 1)  # to connect here is to reach the host, which adds secrets to HTTP requests


class Plan(Struct, frozen=True, kw_only=True):
    """All that it takes to build one template's wall. Paths are resolved. It holds no secret."""

    machine: Machine
    limits: Limits
    read: list[str]
    write: list[str]
    execute: list[str]
    execute_temp: bool  # for a skill that may start whatever it writes elsewhere
    listable: list[str]  # folders that show the names in them, and no contents
    carve_outs: dict[str, Access]  # exceptions beneath the above, which need namespaces
    temp: str  # the warden makes and removes it
    directory: str | None
    environment: dict[str, str]
    home_files: dict[str, str]  # to put in each private HOME, by name
    log: str
    site: str | None  # the plugin's own packages
    payload: bytes  # for the entry module; the sandbox does not read it

    @property
    def layout(self) -> dict[str, Access]:
        """Where access changes. A path has that of the nearest entry above it, and else is read-only."""
        writable: dict[str, Access] = dict.fromkeys([*self.write, self.temp], "write")
        return writable | self.carve_outs

    def access(self, path: str) -> Access:
        layout = self.layout
        return next((layout[step] for step in (path, *map(str, PurePath(path).parents)) if step in layout), "read")


def nearest_above(path: str, folders: Iterable[str]) -> str | None:
    return max((folder for folder in folders if within(path, folder)), key=len, default=None)


class Greeting(Struct, frozen=True):
    """The launcher's first words: what this machine can enforce, and where workers import from."""

    machine: Machine
    import_path: list[str]
    mapped: list[str] = []  # modules that editable installs supply from elsewhere


class Dial(Struct, frozen=True):
    """A broker's request for a socket. The answer is one byte, an errno, with the socket if that is zero."""

    address: str
    port: int
    blocking: bool
    listen: bool = False


class Ending(Struct, frozen=True):
    """A warden's report, sent once a worker and all that it started are dead."""

    limit: str | None = None  # the policy key of the limit that it passed
    status: int | None = None  # its exit code, or minus the signal, where known
    unguarded: bool = False  # a carve-out's mount was lost
