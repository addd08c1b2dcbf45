"""Who mail may go to. Only plain addresses are taken, so what is checked is exactly what the server is given."""

import re
from dataclasses import dataclass

import idna

_ATOM = r"[A-Za-z0-9!#$%&'*+/=?^_`{|}~-]++"
_ADDRESS = rf"({_ATOM}(?:\.{_ATOM})*+)@([^\s<>@,;:\"()\[\]\\]++)"
_NAME = r"\"((?:[^\"\\]|\\.)*+)\" *+|([^<>@,;:\"]*+)"
_MAILBOX = re.compile(rf" *+(?:(?:{_NAME})<{_ADDRESS}>|{_ADDRESS}) *+(?:[,;] *+|\Z)")
_CONTROL = re.compile("[\0-\x08\x0a-\x1f\x7f-\x9f\u2028\u2029]")


@dataclass(frozen=True)
class Mailbox:
    name: str
    address: str


def one_line(text: str, most: int = 1000) -> str:
    if _CONTROL.search(text) or len(text) > most:
        raise ValueError(f"it must be one line of at most {most:,} characters, with no control characters")
    return text


def mailboxes(text: str) -> list[Mailbox]:
    """Raises ValueError for groups, comments, routes and quoted local parts, which servers read in different ways."""
    found, position, text = [], 0, one_line(text, 10_000).strip()
    while position < len(text):
        if not (match := _MAILBOX.match(text, position)) or "=?" in (local := match[3] or match[5]) or len(local) > 64:
            raise ValueError(f'{text[position:][:100]!r} is not like ann@example.com or "Lee, Ann" <ann@example.com>')
        name = re.sub(r"\\(.)", r"\1", match[1]) if match[1] else match[2] or ""
        found.append(Mailbox(one_line(name.strip(), 200), f"{local}@{_domain(match[4] or match[6])}"))
        position = match.end()
    return found


def _domain(name: str) -> str:
    try:
        return idna.encode(name, uts46=True, std3_rules=True).decode().removesuffix(".")
    except UnicodeError:
        raise ValueError(f"{name[:100]!r} is not a domain name") from None


def pattern(text: str) -> str:
    """An entry of the allow list, as `allows` takes it."""
    if (text := text.strip()) == "*":
        return text
    if found := re.fullmatch(r"\*@(\*\.)?([^@*]+)|([^*]+)", text):
        if not found[3]:
            return f"*@{found[1] or ''}{_domain(found[2])}"
        if re.fullmatch(_ADDRESS, text):
            return mailboxes(text)[0].address.lower()
    raise ValueError("an entry is like ann@example.com, *@example.com, *@*.example.com or *")


def allows(patterns: list[str], address: str) -> bool:
    local, _, domain = address.lower().partition("@")
    if "*" in patterns or (f"{local}@{domain}" in patterns and local != "*"):
        return True
    if "%" in local or "!" in local:  # some servers pass ann%elsewhere.com@example.com on to elsewhere.com
        return False
    return any(
        entry == f"*@{domain}" or (entry.startswith("*@*.") and domain.endswith(entry[3:])) for entry in patterns
    )
