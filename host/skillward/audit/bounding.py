"""Making text and arguments fit for a record: secrets masked, size bounded, and nothing that JSON cannot hold."""

from collections.abc import Mapping
from itertools import islice
from typing import Any

from skillward_policies.masking import Mask

MAX_TEXT, MAX_VALUES, _MAX_KEY = 1000, 100, 100


def shorten(text: str, most: int, mask: Mask) -> str:
    text = mask.text(text)  # first, or the cut could leave half a secret
    if len(text) > most:
        text = f"{text[:most]}… [{len(text)} characters]"
    return _encodable(text)


def ending(text: str, most: int, mask: Mask) -> str:
    """For a traceback, whose last lines say the most."""
    text = mask.text(text)
    return _encodable(text if len(text) <= most else f"[{len(text)} characters] …{text[-most:]}")


def bounded(value: object, mask: Mask) -> Any:
    """Most arguments are a few short values with nothing to mask, and need no copy."""
    if type(value) is dict and len(value) < MAX_VALUES and not mask:
        for key, item in value.items():
            if not (type(key) is str and len(key) <= _MAX_KEY and key.isascii()):
                break
            if (kind := type(item)) is str:
                if len(item) > MAX_TEXT or not item.isascii():
                    break
            elif not ((kind is int and item.bit_length() < 256) or kind is float or kind is bool or item is None):
                break
        else:
            return value
    return _copy(value, [MAX_VALUES], mask)


def _encodable(text: str) -> str:
    return text if text.isascii() else text.encode(errors="replace").decode()


def _copy(value: Any, budget: list[int], mask: Mask) -> Any:
    """With long text cut, and no more values than the budget has left."""
    budget[0] -= 1
    kind = type(value)
    if kind is str:
        return shorten(value, MAX_TEXT, mask)
    if kind is int:
        return mask.value(value) if value.bit_length() < 256 else "[a large integer]"
    if value is None or kind is bool or kind is float:
        return value
    if isinstance(value, dict | Mapping):
        pairs = islice(value.items(), MAX_VALUES)
        kept = {shorten(str(key), _MAX_KEY, mask): _copy(item, budget, mask) for key, item in pairs if budget[0] > 0}
        return kept if len(kept) == len(value) else kept | {"…": f"{len(value) - len(kept)} more"}
    if isinstance(value, list | tuple):
        items = [_copy(item, budget, mask) for item in value[:MAX_VALUES] if budget[0] > 0]
        return items if len(items) == len(value) else [*items, f"… {len(value) - len(items)} more"]
    if isinstance(value, bytes | bytearray | memoryview):
        return f"[{len(value)} bytes]"
    return shorten(str(value), MAX_TEXT, mask)
