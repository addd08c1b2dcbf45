"""Making one of a skill's HTTP requests with a secret added, so that the skill never holds the secret.

The request is hostile. It gets a secret only for the host that the policy names, over checked TLS or
loopback, and cannot choose its own `Host` header. No redirect is followed, and the response is masked.
"""

import http.client
import os
import select
import socket
import ssl
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from urllib.parse import unquote_plus, urlencode

import msgspec

from skillward.vault import Vault
from skillward_plugins.protocol import HttpRefusal, HttpRequest, HttpResponse
from skillward_policies.grant import Grant
from skillward_policies.hosts import names_host, parse_address, spell
from skillward_policies.secrets import BrokeredSecret
from skillward_sandbox.egress import Egress, given_to_a_skill
from skillward_sandbox.handles import Unavailable

_AT_ONCE = 8  # each holds its request and its response in the host's memory
_PATIENCE = 600.0  # for a server's next byte; the call's own timeout usually comes first
# We frame the request ourselves. An encoded or partial response could carry a secret past the mask.
_OURS = (
    "host",
    "connection",
    "content-length",
    "transfer-encoding",
    "upgrade",
    "te",
    "expect",
    "accept-encoding",
    "range",
)


class _Refused(Exception):
    """The arguments are those of an `HttpRefusal`."""


@contextmanager
def _tied(session: socket.socket, upstream: socket.socket) -> Iterator[None]:
    """Break the connection to the server if the skill stops waiting, so that nothing is held for nobody."""
    done, signal = socket.socketpair()
    wire = socket.socket(fileno=os.dup(upstream.fileno()))

    def watch() -> None:
        hang_ups = select.poll()
        for end in (session, done):
            hang_ups.register(end, 0)
        hang_ups.poll()
        with suppress(OSError):
            wire.shutdown(socket.SHUT_RDWR)

    (watcher := threading.Thread(target=watch, name="skillward", daemon=True)).start()
    with done, wire:
        try:
            yield
        finally:
            signal.close()
            watcher.join()


class Relay:
    def __init__(self, grant: Grant, secrets: Sequence[BrokeredSecret], vault: Vault, user: str | None) -> None:
        self._grant, self._secrets, self._vault, self._user = grant, secrets, vault, user
        self._slots = threading.Semaphore(_AT_ONCE)

    def serve(self, egress: Egress, session: socket.socket) -> None:
        """Raises ValueError for what is not a request."""
        if self._secrets:
            with self._slots:
                self._answer(egress, session)

    def _answer(self, egress: Egress, session: socket.socket) -> None:
        with session.makefile("rb") as stream:
            request = msgspec.msgpack.decode(stream.read(self._grant.limits.max_input), type=HttpRequest)
        answer: HttpResponse | HttpRefusal
        try:
            answer = self._send(egress, request, session)
        except _Refused as refused:
            answer = HttpRefusal(*refused.args)
        except Unavailable as error:
            answer = HttpRefusal("unavailable", str(error))
        except PermissionError as error:
            answer = HttpRefusal("denied", error.strerror or "")
        except OSError as error:
            answer = HttpRefusal("network", str(error))
        except (ValueError, http.client.HTTPException) as error:  # whose text may quote a header
            answer = HttpRefusal("network", f"the request or the response is not valid HTTP ({type(error).__name__})")
        session.sendall(msgspec.msgpack.encode(answer))

    def _send(self, egress: Egress, request: HttpRequest, session: socket.socket) -> HttpResponse:
        secrets = [secret for secret in self._secrets if names_host(secret.host, request.host, request.port)]
        if not secrets or request.method in ("TRACE", "TRACK", "CONNECT"):
            raise _Refused("denied", f"no secret goes with a {request.method} request to {request.host}")
        replaced = {*_OURS, *(secret.header.lower() for secret in secrets if secret.header)}
        headers = [(name, value) for name, value in request.headers if name.decode().strip().lower() not in replaced]
        target = request.target.partition("#")[0]
        for secret in secrets:
            value = secret.prefix + self._vault.reveal(secret, self._user)
            if secret.header:
                headers.append((secret.header.encode(), value.encode()))
            elif secret.query:
                path, _, query = target.partition("?")
                others = [
                    pair for pair in query.split("&") if pair and unquote_plus(pair.partition("=")[0]) != secret.query
                ]
                target = f"{path}?{'&'.join([*others, urlencode({secret.query: value})])}"

        with ExitStack() as stack:
            connection = http.client.HTTPConnection(request.host, request.port)
            connection.default_port = 443 if request.tls else 80
            connection.sock = stack.enter_context(self._connect(egress, request))
            stack.enter_context(_tied(session, connection.sock))
            connection.putrequest(request.method, target)
            for name, data in [*headers, (b"Connection", b"close")]:
                connection.putheader(name, data)
            if request.body or request.method in ("POST", "PUT", "PATCH"):
                connection.putheader("Content-Length", str(len(request.body)))
            connection.endheaders(request.body)
            return self._masked(stack.enter_context(connection.getresponse()))

    def _connect(self, egress: Egress, request: HttpRequest) -> socket.socket:
        problem: OSError = OSError(f"{request.host} has no address")
        for address in [request.host] if parse_address(request.host) else egress.look_up(request.host):
            if not request.tls and not self._is_local(request, address) and egress.judge(address, request.port).allowed:
                raise _Refused("denied", f"a secret is not sent in the clear: use https://{spell(request.host, 443)}")
            try:
                connection = egress.connect(address, request.port, wait=True)
            except OSError as error:
                problem = problem if problem.errno else error
                continue
            if not request.tls and given_to_a_skill(request.port):  # before a reload made it a secret's port
                connection.close()
                raise _Refused("denied", f"a skill listens on port {request.port}, so no secret is sent there")
            connection.settimeout(_PATIENCE)
            return self._tls.wrap_socket(connection, server_hostname=request.host) if request.tls else connection
        raise problem

    def _is_local(self, request: HttpRequest, address: str) -> bool:
        """Loopback, where the policy's checks keep every skill from being the one who listens."""
        parsed = parse_address(address)
        if not (parsed and parsed.is_loopback):
            return False
        named = request.host == "localhost" or parse_address(request.host) is not None
        return named or request.port in self._grant.secret_ports

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return ssl.create_default_context()

    def _masked(self, response: http.client.HTTPResponse) -> HttpResponse:
        mask, most = self._vault.mask(self._user), self._grant.limits.max_input
        if response.getheader("Content-Encoding", "identity").lower() != "identity":
            raise _Refused("network", "the server compressed its response unasked, so it cannot be masked")
        if len(body := response.read(most + 1)) > most:
            raise _Refused("limit_exceeded", f"the response is too large; {self._grant.explain_limit('max_input')}")
        if response.length:
            raise _Refused("network", "the response was cut short")
        kept = [
            pair for pair in response.getheaders() if pair[0].lower() not in ("content-length", "transfer-encoding")
        ]
        headers = [(mask.data(name.encode("latin-1")), mask.data(value.encode("latin-1"))) for name, value in kept]
        return HttpResponse(response.status, headers, mask.data(body))
