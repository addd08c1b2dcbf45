"""The addresses that `web` and `browser` take. Which hosts they may reach is the wall's business."""

from contextlib import suppress

import httpx2

from skillward_plugins import SkillError


def is_web(url: httpx2.URL) -> bool:
    return url.scheme in ("http", "https") and bool(url.raw_host) and (url.port is None or 0 < url.port < 65536)


def web_url(text: str) -> httpx2.URL:
    with suppress(httpx2.InvalidURL, UnicodeError):
        if is_web(url := httpx2.URL(text.strip())):
            return url
    raise SkillError(f"{text!r:.200} is not a whole http:// or https:// address", "invalid_arguments")
