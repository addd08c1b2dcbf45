"""Stands in for your own accounts. `python users.py NAME` prints a new token for that user; only its hash is kept."""

import hashlib
import secrets
import sys
from pathlib import Path

from skillward import Identity

FOLDER = Path(__file__).with_name("tokens")


def identify(token: str) -> Identity | None:
    try:
        return Identity(_file(token).read_text("utf-8"))
    except FileNotFoundError:
        return None


def _file(token: str) -> Path:
    return FOLDER / hashlib.sha256(token.encode()).hexdigest()


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: python users.py NAME")
    Identity(sys.argv[1])  # which refuses a name that cannot be a user's
    FOLDER.mkdir(0o700, exist_ok=True)
    _file(token := secrets.token_urlsafe(32)).write_text(sys.argv[1], "utf-8")
    print(token)
