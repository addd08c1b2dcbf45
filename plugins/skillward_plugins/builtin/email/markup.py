"""The text that a person sees in an HTML message. Nothing is fetched, and no tree is built."""

import re

from lxml import etree

from skillward_plugins import SkillError

_MAX_DEPTH = 2000  # the parser searches every open element for each stray end tag
_CHUNK = 65536
_UNSEEN = ("script", "style", "title", "template")
_PARAGRAPHS = ("p", "h1", "h2", "h3", "h4", "h5", "h6", "blockquote", "pre", "table", "ul", "ol", "hr")
_LINES = ("div", "tr", "li", "dt", "dd", "section", "article", "header", "footer", "center", "address", "caption")
_HIDDEN = re.compile(r"display\s*:\s*none", re.IGNORECASE)
_SPACE = re.compile(r"[\s\u200b\u034f\ufeff]+")


class _Reader:
    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._links: list[tuple[str, int]] = []
        self._depth = self._hidden = self._verbatim = self._breaks = 0
        self._gap = ""

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        self._depth += 1
        if self._depth > _MAX_DEPTH:
            raise SkillError(f"the message's HTML nests more than {_MAX_DEPTH} deep", "limit_exceeded")
        if self._hidden or tag in _UNSEEN or "hidden" in attributes or _HIDDEN.search(attributes.get("style", "")):
            self._hidden += 1
            return
        self._part(tag)
        self._verbatim += tag == "pre"
        if tag == "br":
            self._breaks += 1
        elif tag in ("td", "th"):
            self._gap = " | "
        elif tag == "li":
            self._write("- ")
        elif tag == "img":
            self.data(f" {attributes.get('alt', '')} ")
        elif tag == "a":
            self._links.append((attributes.get("href", "").strip(), len(self._pieces)))

    def end(self, tag: str) -> None:
        self._depth -= 1
        if self._hidden:
            self._hidden -= 1
            return
        if tag == "a":
            target, since = self._links.pop()
            shown = self._pieces[-1] if len(self._pieces) > since else ""
            if target.lower().startswith(("http:", "https:", "mailto:")) and target.removeprefix("mailto:") != shown:
                self.data(f" <{target}>")
        self._verbatim -= tag == "pre"
        self._part(tag)

    def data(self, text: str) -> None:
        if self._hidden:
            return
        if self._verbatim:
            self._write(text)
            return
        for number, word in enumerate(_SPACE.split(text)):
            self._gap = self._gap or " " * (number > 0)
            if word:
                self._write(word)

    def close(self) -> str:
        return "".join(self._pieces)

    def _part(self, tag: str) -> None:
        self._breaks = max(self._breaks, 2 if tag in _PARAGRAPHS else int(tag in _LINES))

    def _write(self, text: str) -> None:
        if self._pieces and self._pieces[-1] != "- ":
            self._pieces.append("\n" * min(self._breaks, 2) or self._gap)
        self._pieces.append(text)
        self._breaks, self._gap = 0, ""


def readable(html: str) -> str:
    parser = etree.HTMLParser(target=_Reader(), encoding="utf-8", huge_tree=True)
    # The parser would drop what a mailing list has added after the end of the document.
    data = re.sub(r"(?i)</(?:body|html)\s*>", "", html).encode(errors="replace") or b" "
    for start in range(0, len(data), _CHUNK):  # a refusal takes effect only between two feeds
        parser.feed(data[start : start + _CHUNK])
    return str(parser.close())
