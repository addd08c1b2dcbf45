"""A loopback web server whose answers a test writes in place."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler
from urllib.parse import parse_qsl, urlsplit

from servers import _Server


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        parts, sent = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.query, self.json = dict(parse_qsl(parts.query)), json.loads(sent or "null")
        self.server.requests.append(self)
        route = self.server.routes.get(parts.path, reply("<p>No such page.", status=404))
        status, headers, body = route(self) if callable(route) else route
        self.send_response(status)
        for name, text in headers.items():
            self.send_header(name, text)
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_PUT = do_GET

    def log_message(self, *_):
        pass


def reply(body=b"", kind="text/html", status=200, **headers):
    if not isinstance(body, str | bytes):
        body, kind = json.dumps(body), "application/json"
    body = body.encode() if isinstance(body, str) else body
    headers = {"Content_Type": kind, "Content_Length": len(body), **headers}
    return status, {name.replace("_", "-"): text for name, text in headers.items() if text is not None}, body


@contextmanager
def site():
    """Put a `reply`, or a function from the request to one, in its `routes` under each path."""
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.routes, server.place = {}, f"127.0.0.1:{server.port}"
        server.url = f"http://{server.place}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
