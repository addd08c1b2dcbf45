"""Who may use the console.

The token travels only in a header that our own page adds. It is never in a cookie, which a browser would also send to
any other port of this machine, where a skill may be listening. A browser keeps a link in its history, so the link
holds a code that is good for one exchange.
"""

import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from time import monotonic

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException

from skillward.home import Home, write_whole
from skillward.tokens import fingerprint

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self' data:; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; "
        "trusted-types 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")  # any port, for a tunnel


class Keys:
    """Made for one run, so whatever a browser still holds afterwards is worthless."""

    MINUTES = 10

    def __init__(self) -> None:
        self.token, self.code = secrets.token_urlsafe(32), secrets.token_urlsafe(24)
        self._expires = monotonic() + self.MINUTES * 60

    @contextmanager
    def kept(self, home: Home, name: str) -> Iterator[Path]:
        """The token's file. No skill can see into the state folder."""
        write_whole(file := home.folder("console") / f"{name}.token", f"{self.token}\n".encode())
        try:
            yield file
        finally:
            file.unlink(missing_ok=True)

    def exchange(self, headers: Headers) -> str:
        if _bearer(headers) == fingerprint(self.code) and monotonic() < self._expires:
            self._expires = 0
        else:
            self.require(headers)
        return self.token

    def require(self, headers: Headers) -> None:
        if _bearer(headers) != fingerprint(self.token):
            raise HTTPException(401, "sign in with the console's token", {"WWW-Authenticate": "Bearer"})


def refuse_strangers(headers: Headers) -> None:
    """Another port of this machine is the same site to a browser, and a stranger to us."""
    host = headers.get("host", "")
    if not _LOOPBACK.fullmatch(host):
        raise HTTPException(421, "the console answers only as 127.0.0.1 or localhost")
    own = f"http://{host}"
    if headers.get("origin", own) != own or headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
        raise HTTPException(403, "the console takes no request from another site; paste its link into the address bar")


def _bearer(headers: Headers) -> bytes:
    return fingerprint(headers.get("authorization", "").removeprefix("Bearer "))
