"""Taking known secrets out of text and data."""

import base64
import json
from collections.abc import Iterable
from typing import Any
from urllib.parse import quote, quote_plus

MASK = "[secret]"
MIN_LENGTH = 4  # anything shorter is found everywhere


def spellings(secret: str) -> set[str]:
    """How a secret turns up by accident: as it is, quoted, in a URL, in base64, or a line at a time."""
    if len(secret) < MIN_LENGTH:
        return set()
    lines = [line for line in secret.splitlines() if len(line) >= 16]
    quoted = [json.dumps(secret)[1:-1], json.dumps(secret, ensure_ascii=False)[1:-1], repr(secret)[1:-1]]
    encoded = base64.b64encode(secret.encode()).decode().rstrip("=")
    return {secret, *lines, *quoted, quote(secret, safe=""), quote_plus(secret), encoded}


class Mask:
    """False if there is nothing to hide."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        self._forms = sorted({form for secret in secrets for form in spellings(secret)}, key=len, reverse=True)

    def __bool__(self) -> bool:
        return bool(self._forms)

    def text(self, text: str) -> str:
        for form in self._forms:
            text = text.replace(form, MASK)
        return text

    def unfinished(self, text: str) -> int:
        """How much of the end of `text` could be the start of a secret."""
        starts = (size for form in self._forms for size in range(1, len(form)) if text.endswith(form[:size]))
        return max(starts, default=0)

    def data(self, data: bytes) -> bytes:
        for form in self._forms:
            data = data.replace(form.encode(), MASK.encode())
        return data

    def value(self, value: Any) -> Any:
        """Plain data with its text masked, keys included."""
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, bytes):
            return self.data(value)
        if isinstance(value, dict):
            return {self.value(key): self.value(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.value(item) for item in value]
        return MASK if type(value) is int and str(value) in self._forms else value
