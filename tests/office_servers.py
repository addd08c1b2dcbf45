"""Real mail and calendar servers on loopback, each a context manager."""

import asyncio
import ssl
import threading
from argparse import Namespace
from contextlib import contextmanager, suppress
from socketserver import ThreadingMixIn
from types import SimpleNamespace
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server

import radicale
import radicale.config
from aiosmtpd.smtp import SMTP, AuthResult
from proxyprotocol.sock import SocketInfoLocal
from pymap.backend.dict import DictBackend
from pymap.imap import IMAPServer
from pysasl.hashing import Cleartext

USER, PASSWORD = "ann@example.test", 'pass "word\\'


class Postman:
    """Keeps what is delivered. The local part of an address asks for trouble."""

    def __init__(self):
        self.delivered, self.logins = [], 0

    def authenticate(self, server, session, envelope, mechanism, login):
        self.logins += 1
        return AuthResult(success=(login.login, login.password) == (USER.encode(), PASSWORD.encode()), handled=False)

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address.startswith("unknown"):
            return "550 No such user"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        if envelope.rcpt_tos[0].startswith("spam"):
            return "554 Looks like spam"
        self.delivered.append(envelope)
        if envelope.rcpt_tos[0].startswith("hangup"):
            server.transport.abort()
        return "250 OK"


@contextmanager
def mail(certificate):
    """aiosmtpd and pymap. `smtp` and `imap` give the port for "tls", "starttls" and "plain", which offers no TLS."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    certificate.configure_cert(context)
    postman, clients, started = Postman(), [], threading.Event()
    world = SimpleNamespace(postman=postman, smtp={}, imap={})

    async def imap_server(offers_tls, mailboxes):
        options = {"debug": False, "cert": None, "key": None, "host": None, "port": 0, "proxy_protocol": None}
        options |= {"tls": offers_tls, "demo_data": False, "demo_user": USER, "demo_password": PASSWORD}
        backend, config = await DictBackend.init(
            Namespace(**options), ssl_context=context, hash_context=Cleartext(), invalid_user_sleep=0
        )
        config.set_cache = mailboxes
        config.apply_context()

        async def serve(reader, writer):
            clients.append(writer)
            with suppress(OSError, asyncio.CancelledError):
                await IMAPServer(backend.login, config)(reader, writer, SocketInfoLocal(writer))

        return serve

    async def run():
        loop, finished, listeners, mailboxes = asyncio.get_running_loop(), asyncio.Event(), [], {}
        loop.set_exception_handler(lambda *_: None)  # failed handshakes are expected
        for kind in ("tls", "starttls", "plain"):
            place = {"host": "127.0.0.1", "port": 0, "ssl": context if kind == "tls" else None}
            options = {"tls_context": context if kind == "starttls" else None, "auth_require_tls": False}

            def smtp(options=options):
                return SMTP(postman, hostname="localhost", authenticator=postman.authenticate, **options)

            listeners.append(await loop.create_server(smtp, **place))
            listeners.append(await asyncio.start_server(await imap_server(kind == "starttls", mailboxes), **place))
            world.smtp[kind], world.imap[kind] = (one.sockets[0].getsockname()[1] for one in listeners[-2:])

        async def hang_up():
            while clients:
                clients.pop().transport.abort()

        world.hang_up = lambda: asyncio.run_coroutine_threadsafe(hang_up(), loop).result()
        world.finish = lambda: loop.call_soon_threadsafe(finished.set)
        started.set()
        await finished.wait()
        await hang_up()
        for listener in listeners:
            listener.close()

    (thread := threading.Thread(target=lambda: asyncio.run(run()), daemon=True)).start()
    assert started.wait(30)
    try:
        yield world
    finally:
        world.finish()
        thread.join()


class _Server(ThreadingMixIn, WSGIServer):
    def server_bind(self):
        self.socket.bind(self.server_address)  # the default also looks the machine's name up
        self.server_name, self.server_port = "localhost", self.socket.getsockname()[1]
        self.setup_environ()

    def handle_error(self, *_):
        pass


class _Quiet(WSGIRequestHandler):
    def log_message(self, *_):
        pass


@contextmanager
def caldav(folder, certificate):
    """radicale, over TLS. Each function in `after[METHOD]` runs once, between such a request and its answer."""
    (folder / "users").write_text("ann:calendar-password")
    configuration = radicale.config.load()
    auth = {"type": "htpasswd", "htpasswd_filename": str(folder / "users"), "htpasswd_encryption": "plain", "delay": 0}
    storage = {"filesystem_folder": str(folder)}
    configuration.update({"auth": auth, "storage": storage}, "test", privileged=True)
    application, after = radicale.Application(configuration), {}

    def serve(environment, start):
        answer = application(environment, start)
        after.pop(environment["REQUEST_METHOD"], lambda: None)()
        return answer

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    certificate.configure_cert(context)
    with make_server("127.0.0.1", 0, serve, _Server, _Quiet) as server:
        server.socket, server.after = context.wrap_socket(server.socket, server_side=True), after
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
