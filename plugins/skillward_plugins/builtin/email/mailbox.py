"""Reading over IMAP. Folders are opened with EXAMINE and bodies fetched with PEEK, so no flag changes."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, TypeVar

from imapclient import IMAPClient
from imapclient.exceptions import IMAPClientAbortError, IMAPClientError
from imapclient.imapclient import _literal

from skillward_plugins import SkillError
from skillward_plugins.builtin.email.settings import TIMEOUT, Server, Settings, refused_login, tls

T = TypeVar("T")
Fetched = dict[bytes, Any]

MAX_SIZE = 50_000_000
_MAX_HEADERS = 200_000
_NO_UID = 2**32
_BLOCK = 50_000  # messages in one search: imaplib refuses an answer of more than a megabyte


class Account:
    """Keeps one connection, and makes a new one when that has dropped."""

    def __init__(self, server: Server, settings: Settings) -> None:
        self._server, self._settings = server, settings
        self._client: Any = None

    def close(self) -> None:
        client, self._client = self._client, None
        if client:
            with suppress(OSError):
                client.shutdown()

    def folders(self) -> list[str]:
        listed = self._run(lambda client: client.list_folders())
        return [
            name for flags, _, name in listed if not {b"\\noselect", b"\\nonexistent"} & set(map(bytes.lower, flags))
        ]

    def search(
        self, folder: str, flags: list[object], texts: dict[str, str], below: int | None, most: int
    ) -> tuple[int, list[tuple[int, Fetched]]]:
        """The folder's UIDVALIDITY, and the headers of the newest matches whose UIDs are below `below`."""
        # A literal is counted, not delimited, so nothing in it can be read as a command.
        criteria = [*flags, *(item for key, text in texts.items() for item in (key, _literal(text.encode())))]
        charset = None if all(map(str.isascii, texts.values())) else "UTF-8"

        def work(client: Any) -> tuple[int, list[tuple[int, Fetched]]]:
            state, uids = self._open(client, folder), list[int]()
            for low, high in _blocks(client, state[b"EXISTS"], min(below or _NO_UID, state.get(b"UIDNEXT", _NO_UID))):
                found = client.search(["UID", f"{low}:{high}", "UNDELETED", *criteria], charset)
                uids += sorted(found, reverse=True)
                if len(uids) >= most:
                    break
            fetched = client.fetch(uids[:most], ["FLAGS", "RFC822.SIZE", f"BODY.PEEK[HEADER]<0.{_MAX_HEADERS}>"])
            return state[b"UIDVALIDITY"], sorted(fetched.items(), reverse=True)

        return self._run(work)

    def fetch(self, folder: str, validity: int, uid: int) -> Fetched:
        def work(client: Any) -> Fetched:
            if self._open(client, folder)[b"UIDVALIDITY"] == validity and (
                sized := client.fetch([uid], ["RFC822.SIZE"])
            ):
                if sized[uid][b"RFC822.SIZE"] > MAX_SIZE:
                    raise SkillError(f"the message is larger than {MAX_SIZE // 10**6} MB", "limit_exceeded")
                if whole := client.fetch([uid], ["FLAGS", "RFC822.SIZE", "BODY.PEEK[]"]):
                    return dict(whole[uid])
            raise SkillError("that message has been moved or deleted; list the folder again", "not_found")

        return self._run(work)

    def _open(self, client: Any, folder: str) -> Fetched:
        try:
            state = dict(client.select_folder(folder, readonly=True))
        except IMAPClientAbortError:
            raise
        except IMAPClientError as error:
            names = ", ".join(self.folders()[:200])
            raise SkillError(f"{folder!r} cannot be opened ({error}); the folders are: {names}", "not_found") from None
        client.socket().settimeout(None)  # the server is alive, and a search may take as long as the call may
        return state

    def _run(self, work: Callable[[Any], T], *, again: bool = True) -> T:
        try:
            if not self._client:
                self._connect()
            self._client.socket().settimeout(TIMEOUT)
            return work(self._client)
        except BaseException as error:
            self.close()  # it may be in the middle of an answer
            if isinstance(error, PermissionError) or not isinstance(error, OSError | IMAPClientError):
                raise
            if again and isinstance(error, OSError | IMAPClientAbortError):
                return self._run(work, again=False)
            raise SkillError(f"{self._server.host} failed ({error}); try again later", "unavailable") from None

    def _connect(self) -> None:
        server, (username, password) = self._server, self._settings.login
        port = server.port or (143 if server.starttls else 993)
        with server.reaching("imap"):
            self._client = IMAPClient(server.host, port, ssl=not server.starttls, ssl_context=tls(), timeout=TIMEOUT)
            if server.starttls:
                if not self._client.has_capability("STARTTLS"):
                    raise server.without_tls("imap")
                self._client.starttls(tls())
        try:
            (self._client.login if (username + password).isascii() else self._client.plain_login)(username, password)
        except IMAPClientError as error:
            if isinstance(error.__context__, IMAPClientAbortError):  # a broken connection, reported as a bad login
                raise error.__context__ from None
            raise refused_login(server, error) from None


def _blocks(client: Any, count: int, below: int) -> Iterator[tuple[int, int]]:
    """Ranges of UIDs, from the newest down."""
    client.use_uid = False
    edges = client.fetch(list(range(_BLOCK, count, _BLOCK)), ["UID"])
    client.use_uid = True
    for low in sorted({1, *(edge[b"UID"] for edge in edges.values())}, reverse=True):
        if low < below:
            yield low, below - 1
            below = low


def content(fetched: Fetched) -> bytes:
    return next((value for key, value in fetched.items() if key.startswith(b"BODY[")), None) or b""
