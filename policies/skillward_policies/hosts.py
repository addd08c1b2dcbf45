"""Which hosts a skill may connect to. Nothing here looks a name up: the caller brings the address."""

import ipaddress
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from skillward_policies.decision import Decision

Address = ipaddress.IPv4Address | ipaddress.IPv6Address
Network = ipaddress.IPv4Network | ipaddress.IPv6Network

UNIX = "unix:"
LOOPBACK = ("127.0.0.1", "::1")
_ALL_PORTS = range(1, 65536)
_RULE = re.compile(r"(?:\[(?P<bracketed>.+)\]|(?P<host>[^:]+))(?::(?:\*|(?P<low>\d+)(?:-(?P<high>\d+))?))?")
_NAME = re.compile(r"(?:[a-z0-9_-]{1,63}\.)*(?![0-9]+\Z)[a-z0-9_-]{1,63}")
# Each of these carries an IPv4 address in its last four bytes, and leads to it.
_CARRIERS = tuple(map(ipaddress.IPv6Network, ("::ffff:0:0/96", "64:ff9b::/96")))
_PUBLIC_V6 = ipaddress.IPv6Network("2000::/3")
_SPECIAL = tuple(map(ipaddress.ip_network, ("192.0.0.0/24", "2002::/16")))  # older Pythons call these global


def clean_name(name: str) -> str | None:
    """A host name as DNS spells it, or None if it is not one."""
    with suppress(UnicodeError):
        name = name.lower().removesuffix(".").encode("idna").decode()
        if len(name) <= 253 and _NAME.fullmatch(name):
            return name
    return None


def parse_address(text: str) -> Address | None:
    with suppress(ValueError):
        address = ipaddress.ip_address(text.partition("%")[0])
        carried = any(address in carrier for carrier in _CARRIERS)
        return ipaddress.IPv4Address(address.packed[-4:]) if carried else address
    return None


def is_public(address: Address) -> bool:
    routable = address.is_global and not address.is_multicast and (address.version == 4 or address in _PUBLIC_V6)
    return routable and not any(address in network for network in _SPECIAL)


def spell(host: str, port: int) -> str:
    return host if host.startswith(UNIX) else f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


@dataclass(frozen=True)
class HostRule:
    text: str
    host: str | Network  # a name, `*.name`, `*`, `unix:/path`, or addresses
    ports: range


def parse_rule(text: str) -> HostRule:
    """Raises ValueError for a rule that can never match."""
    if text.startswith(UNIX):
        return HostRule(text, text, _ALL_PORTS)
    match = _RULE.fullmatch(text.strip())
    host = (match["bracketed"] or match["host"]) if match else text.strip()
    ports = range(int(match["low"]), int(match["high"] or match["low"]) + 1) if match and match["low"] else _ALL_PORTS
    if not ports or ports[0] not in _ALL_PORTS or ports[-1] not in _ALL_PORTS:
        raise ValueError(f"{text!r} can never match: a port is from 1 to 65535")
    if address := parse_address(first := host.partition("/")[0]):
        if "/" in host and address.version == 4 and ":" in first:
            raise ValueError(f"{text!r} can never match: write these addresses as IPv4")
        try:
            return HostRule(text, ipaddress.ip_network(host if "/" in host else address), ports)
        except ValueError:
            raise ValueError(f"{text!r} is not a network: give its first address, or leave the /N out") from None
    wildcard = "*." * host.startswith("*.")
    if name := "*" if host == "*" else clean_name(host.removeprefix("*.")):
        return HostRule(text, wildcard + name, ports)
    raise ValueError(
        f"{text!r} can never match: write a host with no scheme or path, such as "
        '"example.com", "*.example.com:443", "10.0.0.0/8", "[::1]:8080" or "unix:/run/db.sock"'
    )


def names_host(text: str, host: str, port: int) -> bool:
    """Whether a rule with no wildcard is for exactly this host, as a URL spells it."""
    rule, address = parse_rule(text), parse_address(host)
    return port in rule.ports and rule.host == (ipaddress.ip_network(address) if address else clean_name(host))


class _Index:
    """Rules by name and by network, so that a look-up does not depend on how many there are."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._rules: dict[object, dict[int | None, list[HostRule]]] = {}
        self._prefixes: set[tuple[int, int]] = set()
        for rule in map(parse_rule, texts):
            for host in map(ipaddress.ip_network, LOOPBACK) if rule.host == "localhost" else [rule.host]:
                key: object = host
                if not isinstance(host, str):
                    spare = host.max_prefixlen - host.prefixlen
                    self._prefixes.add((host.version, spare))
                    key = host.version, spare, int(host.network_address) >> spare
                port = rule.ports[0] if len(rule.ports) == 1 else None
                self._rules.setdefault(key, {}).setdefault(port, []).append(rule)

    def by_name(self, name: str, port: int | None) -> HostRule | None:
        """With no port: a rule for any port of that name."""
        labels = name.split(".")
        parents = [".".join(["*", *labels[start:]]) for start in range(1, len(labels) + 1)]
        return self._find([name] if name.startswith(UNIX) else [name, *parents], port)

    def by_address(self, address: Address, port: int) -> HostRule | None:
        keys = [(v, spare, int(address) >> spare) for v, spare in self._prefixes if v == address.version]
        return self._find(keys, port)

    def everything(self, port: int) -> HostRule | None:
        return self._find(["*"], port)

    def _find(self, keys: Iterable[object], port: int | None) -> HostRule | None:
        for key in keys:
            if by_port := self._rules.get(key):
                if port is None:
                    return next(iter(by_port.values()))[0]
                for rule in by_port.get(port, []) + by_port.get(None, []):
                    if port in rule.ports:
                        return rule
        return None


class HostRules:
    def __init__(self, allow: Iterable[str] = (), deny: Iterable[str] = ()) -> None:
        self._allow, self._deny = _Index(allow), _Index(deny)

    def may_look_up(self, name: str) -> bool:
        """A look-up carries its name to whoever runs that domain, so only an allowed name gets one."""
        denied = self._deny.by_name(name, 1)
        return bool(self._allow.by_name(name, None)) and not (denied and denied.ports == _ALL_PORTS)

    def judge(self, host: str, port: int = 1, resolved: str | None = None) -> Decision:
        """Judge a name, an address or `unix:/path`. For a name, `resolved` is the address that it gave."""
        place = spell(host, port)
        action = f"connect to {place}"
        literal = parse_address(resolved or LOOPBACK[0] if host == "localhost" else host)
        address = literal or (parse_address(resolved) if resolved else None)

        rule = self._deny.everything(port) if literal else self._deny.by_name(host, port)
        if rule := rule or (self._deny.by_address(address, port) if address else None):
            return Decision(False, "hosts.deny", action, f'denied by "{rule.text}" in {{rule}}')

        named = self._allow.by_address(address, port) if address else None
        rule = named or self._allow.everything(port) if literal else self._allow.by_name(host, port)
        if rule is None or (literal and not named and not is_public(literal)):
            return Decision(False, "hosts.allow", action, f'add "{place}" to {{rule}}', ("hosts.allow", place))
        if address and not named and not is_public(address):
            own = spell(str(address), port)
            reason = f'it leads to {address}, which is not a public address; add "{own}" to {{rule}}'
            return Decision(False, "hosts.allow", action, reason, ("hosts.allow", own))
        return Decision(True, "hosts.allow", action, f'allowed by "{rule.text}" in {{rule}}')
