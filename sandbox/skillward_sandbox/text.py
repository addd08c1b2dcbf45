"""Keeping a plugin's text from steering the terminal that shows it."""

import re

_CONTROLS = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]|\r(?!\n)")


def as_text(text: str) -> str:
    """Spell out the characters that a terminal would obey, other than tabs and line endings."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)
