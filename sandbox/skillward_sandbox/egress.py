"""Egress: the one way out to the network. It runs in the host, which judges, records and connects.

A skill never connects. Its broker sends the address here, and gives the skill the socket that comes
back. A look-up notes which addresses it handed out for which name, and only those are admitted for it;
no name is resolved a second time, so none can be rebound between the check and the connection.
"""

import errno
import ipaddress
import os
import socket
import struct
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from itertools import cycle
from time import monotonic, sleep
from typing import TypeVar

import msgspec

from skillward_policies.decision import Decision
from skillward_policies.grant import Grant
from skillward_policies.hosts import LOOPBACK, UNIX, clean_name, parse_address, spell
from skillward_sandbox import dns
from skillward_sandbox.plan import RELAY, Dial

T = TypeVar("T")
Resolver = Callable[[str], Sequence[str]]

MAX_RATE, MAX_AT_ONCE = 1000, 128  # requests a second, and in progress, for one template
PATIENCE = 30.0
_REMEMBERED = 4096
_FREE_REFUSALS = 200  # and then one a second
# A name that may not be looked up gets an address from here. Its refusal then comes at `connect`,
# with a port to record.
_STAND_INS = ipaddress.IPv4Network("198.19.0.0/20")
_serving: set["Egress"] = set()  # one for each template that is alive


def resolve(name: str) -> Sequence[str]:
    try:
        found = socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)
    except socket.gaierror:
        return []
    return list(dict.fromkeys(str(address[0]) for *_, address in found))


def given_to_a_skill(port: int) -> bool:
    """Whether a skill that still runs has listened on this port, under whichever policy it was started."""
    return any(port in egress._listeners for egress in _serving.copy())


class Egress:
    def __init__(
        self,
        grant: Grant,
        resolver: Resolver,
        record: Callable[[str, Decision], None],
        relay: Callable[["Egress", socket.socket], None],
    ) -> None:
        """`record` gets each address with its decision, and stops the connection by raising OSError."""
        self._grant, self._resolver, self._record, self._relay = grant, resolver, record, relay
        self._lock = threading.Lock()
        self._refusals_end = 0.0
        self._slots = threading.Semaphore(MAX_AT_ONCE)
        self._names: dict[str, dict[str, None]] = {}  # by the address that each was given
        self._stand_ins = cycle(map(str, _STAND_INS.hosts()))
        self._listeners: dict[int, tuple[str, int]] = {}  # by port: the address, and the socket's inode

    def serve(self, gate: socket.socket) -> None:
        """Answer a warden until it has gone."""
        began, asked = monotonic(), 0
        with gate, ExitStack() as stack:
            _serving.add(self)
            stack.callback(_serving.discard, self)
            while (message := socket.recv_fds(gate, 8192, 1))[0]:
                if (asked := asked + 1) > MAX_RATE:
                    sleep(max(0, began + 1 - monotonic()))
                    began, asked = monotonic(), 0
                self._slots.acquire()
                for fd in message[1]:
                    work = msgspec.msgpack.decode(message[0], type=Dial), socket.socket(fileno=fd)
                    threading.Thread(target=self._answer, args=work, name="skillward", daemon=True).start()

    def look_up(self, asked: str) -> Sequence[str]:
        if (name := clean_name(asked)) is None:
            return []
        if name == "localhost":
            return LOOPBACK
        allowed = self._grant.hosts.may_look_up(name)
        addresses = list(self._resolver(name))[:32] if allowed else []
        with self._lock:
            if not allowed:
                addresses = [next(self._stand_ins)]
                self._names.pop(addresses[0], None)
            for address in addresses:
                names = _keep_recent(self._names, str(parse_address(address)), {})
                _keep_recent(names, name, None)
        return addresses

    def connect(self, address: str, port: int, *, wait: bool) -> socket.socket:
        """Judge, record and connect. Unless `wait`, the connection may still be in progress."""
        decision = self.judge(address, port)
        self._obey(spell(address, port), decision)
        return _open(address, port, wait)

    def judge(self, address: str, port: int) -> Decision:
        hosts, parsed = self._grant.hosts, parse_address(address)
        with self._lock:
            names = list(self._names.get(str(parsed), ()))
        if names and parsed and parsed in _STAND_INS and not hosts.may_look_up(names[-1]):
            return hosts.judge(names[-1], port)
        decisions = [*(hosts.judge(name, port, address) for name in reversed(names)), hosts.judge(address, port)]
        # The address alone must not get past a rule that denies the name for which it was handed out.
        if any(decision.rule == "hosts.deny" for decision in decisions[:-1]):
            decisions.pop()
        return next((decision for decision in decisions if decision.allowed), decisions[0])

    def _obey(self, address: str, decision: Decision) -> None:
        if not decision.allowed:
            with self._lock:  # each refusal is recorded, so a flood of them is slowed before it can fill the disk
                self._refusals_end = max(self._refusals_end, monotonic()) + 1
                wait = self._refusals_end - monotonic() - _FREE_REFUSALS
            sleep(max(0, wait))
        self._record(address, decision)
        if not decision.allowed:
            raise PermissionError(errno.EPERM, self._grant.explain(decision))

    def _answer(self, dial: Dial, reply: socket.socket) -> None:
        with ExitStack() as stack, suppress(OSError, ValueError, struct.error):
            stack.callback(self._slots.release)
            session = None
            with reply:
                try:
                    theirs, session = self._provide(dial)
                except OSError as error:
                    reply.send(bytes([error.errno or errno.ETIMEDOUT]))
                    return
                with theirs:
                    if session:
                        stack.enter_context(session)
                    theirs.setblocking(dial.blocking)
                    socket.send_fds(reply, [b"\0"], [theirs.fileno()])
            if session:
                session.settimeout(PATIENCE)
                if dial.port == dns.PORT:
                    dns.serve(stack.enter_context(session.makefile("rwb")), self.look_up)
                else:
                    self._relay(self, session)

    def _provide(self, dial: Dial) -> tuple[socket.socket, socket.socket | None]:
        """The skill's socket; and our end of it, if we are the server."""
        address, port = dial.address, dial.port
        if dial.listen:
            return self._listen(address, port), None
        if (address, port) == RELAY or (port == dns.PORT and address in LOOPBACK):
            return socket.socketpair()
        if own := self._own_listener(address, port):
            self._obey(spell(own, port), Decision(True, "hosts.listen", f"connect to {spell(own, port)}"))
            return _open(own, port, dial.blocking), None
        return self.connect(address, port, wait=dial.blocking), None

    def _listen(self, address: str, port: int) -> socket.socket:
        """The address that means "every interface" means loopback here."""
        wanted = parse_address(address)
        if not self._grant.listen or not wanted or not (wanted.is_loopback or wanted.is_unspecified):
            # Not recorded: clients bind too, to learn whether IPv6 works.
            raise PermissionError(errno.EPERM, "")
        if wanted.is_unspecified:
            address = "::ffff:127.0.0.1" if ":" in address else "127.0.0.1"
        with ExitStack() as on_failure:
            server = on_failure.enter_context(socket.socket(_family(address)))
            server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            if 0 < port < 1024:  # which a host that is root could take
                raise PermissionError(errno.EACCES, "")
            server.bind((address, port))
            if server.getsockname()[1] in self._grant.secret_ports:
                raise OSError(errno.EADDRINUSE, "")
            address, port = str(parse_address(address)), server.getsockname()[1]
            self._obey(spell(address, port), Decision(True, "hosts.listen", f"listen on {spell(address, port)}"))
            self._listeners[port] = address, os.fstat(server.fileno()).st_ino
            server.listen(1024)  # last, so that whoever gets through to it finds it noted
            on_failure.pop_all()
        return server

    def _own_listener(self, address: str, port: int) -> str | None:
        """Where the skill itself listens on this port. Once it has stopped, the port may be another's."""
        target = parse_address(address)
        if port not in self._listeners or not target or not (target.is_loopback or target.is_unspecified):
            return None
        own, inode = self._listeners[port]
        for table in ("/proc/self/net/tcp", "/proc/self/net/tcp6"):
            with suppress(FileNotFoundError), open(table) as lines:
                if any((fields := line.split())[3] == "0A" and fields[9] == str(inode) for line in lines):
                    return own
        return None


def _keep_recent(table: dict[str, T], key: str, default: T) -> T:
    value = table[key] = table.pop(key, default)
    if len(table) > _REMEMBERED:
        del table[next(iter(table))]
    return value


def _family(address: str) -> socket.AddressFamily:
    return socket.AF_UNIX if address.startswith(UNIX) else socket.AF_INET6 if ":" in address else socket.AF_INET


def _open(address: str, port: int, wait: bool) -> socket.socket:
    from skillward_sandbox.kernel import by_descriptor, open_exact  # it loads only on Linux

    with ExitStack() as stack, ExitStack() as on_failure:
        connection = on_failure.enter_context(socket.socket(_family(address)))
        connection.settimeout(PATIENCE if wait else 0)
        if address.startswith(UNIX):
            stack.callback(os.close, fd := open_exact(address.removeprefix(UNIX)))
            connection.connect(by_descriptor(fd))
        else:
            # Options that the skill set went with its own socket. Most clients want this one.
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with suppress(BlockingIOError):
                connection.connect((address, port))
        on_failure.pop_all()
    return connection
