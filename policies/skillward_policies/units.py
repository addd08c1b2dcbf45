"""Durations, sizes and rates as people write them. A bare number is refused: its unit would be a guess."""

import re
from collections.abc import Mapping
from typing import Annotated, NamedTuple

from pydantic import PlainSerializer, PlainValidator

_SECONDS = {
    name: seconds
    for names, seconds in (
        ("ms", 0.001),
        ("s sec secs second seconds", 1),
        ("m min mins minute minutes", 60),
        ("h hr hour hours", 3600),
        ("d day days", 86400),
    )
    for name in names.split()
}
_BYTES = {"b": 1, "bytes": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", start=1)
    for suffix, base in (("", 1000), ("b", 1000), ("ib", 1024))
}
_QUANTITY = re.compile(r"\s*(\d{1,12}(?:\.\d+)?)\s*([a-z]+)\s*")
_RATE = re.compile(r"\s*(\d{1,9})\s*(?:/|per)\s*([a-z]+)\s*")


class CallRate(NamedTuple):
    calls: int
    seconds: float
    text: str


def _quantity(value: object, units: Mapping[str, float], expected: str) -> float:
    match = _QUANTITY.fullmatch(value.lower()) if isinstance(value, str) else None
    if match is None or match[2] not in units:
        raise ValueError(f"expected {expected}, not {value!r}")
    if not float(match[1]):
        raise ValueError("must be more than zero")
    return float(match[1]) * units[match[2]]


def parse_duration(value: object) -> float:
    return _quantity(value, _SECONDS, 'a duration with its unit, such as "500ms", "30s" or "5m"')


def parse_size(value: object) -> int:
    return round(_quantity(value, _BYTES, 'a size with its unit, such as "64KB", "10MB" or "1GiB"'))


def parse_rate(value: object) -> CallRate:
    match = _RATE.fullmatch(value.lower()) if isinstance(value, str) else None
    if match is None or match[2] not in _SECONDS or not int(match[1]):
        raise ValueError(f'expected a rate such as "60/minute", not {value!r}')
    return CallRate(int(match[1]), _SECONDS[match[2]], str(value))


Duration = Annotated[
    float, PlainValidator(parse_duration, json_schema_input_type=str), PlainSerializer(lambda s: f"{s}s")
]
Size = Annotated[int, PlainValidator(parse_size, json_schema_input_type=str), PlainSerializer(lambda size: f"{size}B")]
Rate = Annotated[
    CallRate, PlainValidator(parse_rate, json_schema_input_type=str), PlainSerializer(lambda rate: rate.text)
]
