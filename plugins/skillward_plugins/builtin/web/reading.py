"""From a response to what a model can read."""

import re
from html import unescape
from urllib.parse import urljoin

from html_to_markdown import ConversionOptions, PreprocessingOptions, convert
from w3lib.encoding import html_to_unicode

from skillward_plugins import Image, SkillError
from skillward_plugins.builtin.web.downloads import Download

_PICTURES = ("image/png", "image/jpeg", "image/gif", "image/webp")  # those that model APIs take
_HTML = ("text/html", "application/xhtml+xml")
_MAX_TAGS = 500_000  # which fit in the default memory limit
_NOT_TEXT = re.compile(r"application/pdf|(image|audio|video|font)/(?!.*\+xml)")
_HTML_START = re.compile(r"\s*<(!doctype html|html|head|body)\b", re.IGNORECASE)
_NOSCRIPT = re.compile(r"</?noscript\b[^<>]*>", re.IGNORECASE)
_REFRESH = re.compile(r"""<meta\s(?=[^<>]*equiv=["']?refresh)[^<>]*?url=["']?([^"'<>\[\]\s]+)""", re.IGNORECASE)
_FRONT_MATTER = re.compile(r"\A---\n(.+\n)+?---\n+")  # which lists every meta tag


def read(got: Download) -> str | Image | None:
    """None for binary content. Servers give source code all sorts of types, so there a NUL is what decides."""
    kind = got.media_type
    if kind in _PICTURES and got.body:
        return Image(got.body, kind)
    if _NOT_TEXT.match(kind):
        return None
    declared = got.headers.get("Content-Type", "") + "; charset=utf-8" * kind.endswith("json")
    _, text = html_to_unicode(declared, got.body)
    if kind in _HTML or (not kind and _HTML_START.match(text)):
        return _markdown(text, str(got.url.copy_with(userinfo=b"")))
    return None if "\0" in text and not kind.startswith("text/") else text


def _markdown(html: str, url: str) -> str:
    """The whole page. To guess at its main part would lose short pages, indexes and all that is inside a form."""
    if html.count("<") > _MAX_TAGS:
        raise SkillError(f"{url} has more than {_MAX_TAGS:,} tags", "limit_exceeded")
    options = ConversionOptions(
        base_url=url,
        preprocessing=PreprocessingOptions(remove_forms=False, remove_navigation=False),
        hidden_content="reachable",
        inline_data_media="alt_text_only",
        compact_tables=True,
        sup_symbol="^",
    )
    result = convert(_NOSCRIPT.sub("", html), options)  # no script runs here, so that content is meant for us
    text = _FRONT_MATTER.sub("", result.content or "")
    if text and (title := result.metadata.document.title) and not text.startswith(f"# {title}\n"):
        text = f"Title: {title}\n\n{text}"
    if refresh := _REFRESH.search(html):
        text += f"\n[This page sends its reader on to {urljoin(url, unescape(refresh[1]))}]"
    losses = dict.fromkeys(warning.message for warning in result.warnings)
    return text + "".join(f"\n[Part of this page may be missing. {loss}]" for loss in losses)
