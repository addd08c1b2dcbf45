"""Loopback servers for the tests, each a context manager."""

import glob
import json
import os
import shutil
import socket
import ssl
import subprocess
import tempfile
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

from aiosmtpd.controller import Controller
from aiosmtpd.handlers import Sink

from support import eventually


class _Handler(SimpleHTTPRequestHandler):
    """Serves files. `/echo` repeats the request, and `/to/PORT/PATH` redirects to a port of the same host."""

    def do_GET(self):
        self.server.requests.append(self)
        if self.path.startswith("/to/"):
            _, _, port, path = self.path.split("/", 3)
            self.send_response(302)
            self.send_header(
                "Location", f"{self.server.scheme}://{self.headers['Host'].partition(':')[0]}:{port}/{path}"
            )
            self.send_header("Content-Length", "0")
            self.end_headers()
        elif self.path.startswith("/echo"):
            sent = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
            body = json.dumps({"path": self.path, "headers": dict(self.headers), "body": sent}).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("X-Seen", self.headers.get("X-Key", ""))
            self.end_headers()
            self.wfile.write(body)
        else:
            super().do_GET()

    do_POST = do_TRACE = do_GET

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    def server_bind(self):
        self.socket.bind(self.server_address)  # the default also looks the machine's name up
        self.port, self.requests, self.scheme = self.socket.getsockname()[1], [], "http"

    def handle_error(self, *_):
        pass


@contextmanager
def web(folder, certificate=None):
    with _Server(("127.0.0.1", 0), partial(_Handler, directory=folder)) as server:
        if certificate:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            certificate.configure_cert(context)
            server.socket, server.scheme = context.wrap_socket(server.socket, server_side=True), "https"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        return placeholder.getsockname()[1]


@contextmanager
def smtp():
    controller = Controller(Sink(), hostname="127.0.0.1", port=_free_port(), server_hostname="localhost")
    controller.start()
    try:
        yield controller.port
    finally:
        controller.stop()


@contextmanager
def postgres():
    """Yields its port and the path of its Unix socket. It refuses to run as root."""
    path = os.pathsep.join([*glob.glob("/usr/lib/postgresql/*/bin"), os.environ["PATH"]])
    options = {"cwd": "/", "stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with tempfile.TemporaryDirectory() as folder:
        if os.geteuid() == 0:
            options["user"] = 65534
            os.chown(folder, 65534, -1)
        subprocess.run([shutil.which("initdb", path=path), "-NA", "trust", "-U", "test", folder], check=True, **options)
        port = _free_port()
        command = [shutil.which("postgres", path=path), "-D", folder, "-k", folder, "-h", "127.0.0.1", "-p", str(port)]
        with subprocess.Popen(command, **options) as server:
            try:
                ready = [shutil.which("pg_isready", path=path), "-qh", folder, "-p", str(port), "-U", "test"]
                eventually(lambda: subprocess.run(ready).returncode == 0)
                os.chmod(folder, 0o750 | 1)
                yield port, f"{folder}/.s.PGSQL.{port}"
            finally:
                server.terminate()
