"""From text in any script to the terms that are indexed and looked up.

SQLite's own tokenizers need spaces between words, or three characters at least. So the terms are made here.
They are stored, so a change to them is a new version of the store.
"""

import re
import unicodedata
from functools import lru_cache

# Han and Hangul, where one character can be a word; then Thai, Lao, Tibetan, Myanmar, Khmer and kana.
_HAN = "\u3005-\u3007\u3400-\u9fff\uf900-\ufaff\U00020000-\U000323af\uac00-\ud7af"
_SYLLABIC = "\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u31f0-\u31ff"
_TERM = re.compile(f"([{_HAN}{_SYLLABIC}]+)|([^ +#{_HAN}{_SYLLABIC}]+)([+#]{{1,2}}(?![^ ]))?")
# Marks that people often do not type: accents, Hebrew and Arabic vowels, joiners, and variation selectors.
_OPTIONAL = re.compile(
    "[\u0300-\u036f\u0591-\u05bd\u05bf-\u05c2\u05c7\u0640\u064b-\u065f\u0670\xad\u200c\u200d\ufe00-\ufe0f]"
)
_FILLER = """a about an and are as at be by did do does for from how i in is it me my of on or s that the their this to
    was were what when where which who why with you your"""
_COMMON = frozenset(_FILLER.split())
_MAX_TERMS, _MAX_QUERY = 200, 20_000


def indexed(text: str) -> str:
    """Words; and where a script has no spaces, each character and each pair of them."""
    terms: list[str] = []
    for run, word, suffix in _TERM.findall(_folded(text)):
        terms += [*run, *_pairs(run)] if run else [word, word + suffix] if suffix else [word]
    return " ".join(terms)


def wanted(query: str) -> list[str]:
    """The terms of a query, without the commonest English words unless it has no others."""
    terms: list[str] = []
    for run, word, suffix in _TERM.findall(_folded(query[:_MAX_QUERY])):
        terms += (_pairs(run) or [run]) if run else [word + suffix]
    return list(dict.fromkeys([term for term in terms if term not in _COMMON] or terms))[:_MAX_TERMS]


def fragments(terms: list[str]) -> list[str]:
    """What to look for inside words, when no whole term was found. Short pieces of a longer query are noise."""
    if len(terms) == 1:
        return terms
    characters = dict.fromkeys(re.findall(f"[{_HAN}]", "".join(terms)))
    return [*(term for term in terms if len(term) > 2), *characters][:20]


def _pairs(run: str) -> list[str]:
    return [run[at : at + 2] for at in range(len(run) - 1)]


def _folded(text: str) -> str:
    plain = _OPTIONAL.sub("", unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold()))
    return "".join(map(_spaced, unicodedata.normalize("NFC", plain)))


@lru_cache(20_000)
def _spaced(character: str) -> str:
    """Punctuation parts words. A symbol, such as an emoji, is a word by itself. C++ and C# keep their ends."""
    kind = unicodedata.category(character)
    if kind[0] in "LMN" or character in "+#":
        return "i" if character == "\u0131" else character  # Turkish: its capital is I, which folds to i
    return f" {character} " if kind in ("So", "Sc", "Cn") and not character.isascii() else " "
