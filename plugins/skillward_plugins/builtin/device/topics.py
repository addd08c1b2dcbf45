"""MQTT's topics and filters, as pure functions."""

_MAX_TOPIC = 65535


def check_filter(text: str) -> str:
    if not text or not text.isprintable() or len(text.encode()) > _MAX_TOPIC:
        raise ValueError(f"a topic is 1 to {_MAX_TOPIC} bytes of printable text")
    levels = text.split("/")
    if "#" in levels[:-1] or any(len(level) > 1 and ("+" in level or "#" in level) for level in levels):
        raise ValueError("+ stands for one whole level, and # for all the rest")
    return text


def check_topic(text: str) -> str:
    if "+" in text or "#" in text:
        raise ValueError("this topic cannot hold a wildcard")
    return check_filter(text)


def covers(allowed: str, asked: str) -> bool:
    """Whether every topic that `asked` matches is one that `allowed` does. A topic matches only itself."""
    if asked.startswith("$") and allowed.startswith(("+", "#")):  # the broker's own, which wildcards leave out
        return False
    outer, inner = allowed.split("/"), asked.split("/")
    for level, wanted in zip(outer, inner, strict=False):
        if level == "#":
            return True
        if wanted == "#" or level not in ("+", wanted):
            return False
    return outer[len(inner) :] in ([], ["#"]) and len(inner) <= len(outer)
