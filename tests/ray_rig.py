"""One project, with a host on the local runner or on the cluster."""

import fcntl
import http.server
import re
import socket
import threading

from skillward import Context
from support import ANYTHING, run, value

PASSWORD, KEY = "a-password-to-hand-over", "a-key-that-the-host-adds"
BIG = "spill " * 50_000  # past what Ray sends inline

KIT = """
import asyncio, logging, os
from typing import Any
from pydantic import BaseModel

class Settings(BaseModel):
    password: str

@skill("kit")
class Kit:
    def __init__(self, config: Settings, log: logging.Logger):
        self.password, self.log, self.counted = config.password, log, 0

    def health(self):
        return "well"

    @tool
    def echo(self, value: Any):
        return value

    @tool
    def count(self):
        self.counted += 1
        return self.counted

    @tool
    def crash(self):
        os._exit(3)

    @tool
    def chatter(self, ctx: Context):
        ctx.progress(1, 2, self.password)
        self.log.warning("with %s", self.password)
        user = ctx.call("whoami")
        ctx.progress(2, 2)
        return [user, self.password]

    @tool
    def leak(self):
        return self.password * 10_000

    @tool
    def shout(self, file: File):
        return File("loud.txt", file.data.upper())

    @tool
    async def dawdle(self, ctx: Context):
        ctx.partial = "so far"
        await asyncio.sleep(60)

    @tool
    def rare(self):
        return 1
"""

EDITED = """
from . import words

@skill("edited")
class Edited:
    @tool
    def say(self):
        return words.WORD
"""


def held(name):
    """Code that holds a lock until it is killed."""
    return f"import fcntl, time; fcntl.flock(file := open({name!r}, 'a'), fcntl.LOCK_EX); print('ran', file=file, flush=True); time.sleep(25)"


def is_held(path):
    with path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


class Site(http.server.HTTPServer):
    """It echoes its key, and notes what the audit log held when each request came."""

    def __init__(self, project):
        self.seen = seen = []

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                seen.append((self.headers["X-Key"], [record["address"] for record in project.audit("connection")[-1:]]))
                self.send_response(200)
                self.end_headers()
                self.wfile.write(self.headers["X-Key"].encode())

            def log_message(self, *_):
                pass

        super().__init__(("127.0.0.1", 0), Handler)
        self.port = self.server_port
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()


class Rig:
    def __init__(self, project, nodes):
        self.project, self.nodes, self.site = project, nodes, project.enter_context(Site(project))
        project.callback(self.site.shutdown)
        self.closed_port = project.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
        site = f"127.0.0.1:{self.site.port}"
        project.plugin("kit", KIT)
        project.plugin("edited/__init__", EDITED)
        project.write("skills/edited/words.py", "WORD = 'first'")
        project.write("skills/greeter/SKILL.md", "---\nname: greeter\ndescription: Greets.\n---\nSay hello.")
        self.skills = {
            "edited": {},
            "greeter": {},
            "kit": {
                "config": {"password": {"callback": "password"}},
                "calls": ["whoami"],
                "max_input": "1MB",
                "tools": {"dawdle": {"timeout": "300ms"}, "rare": {"rate_limit": "2/hour"}},
            },
        }
        self.top = {}
        if nodes:
            self.top["cluster"] = {
                "address": nodes.address,
                "temp_dir": str(nodes.temp),
                "shared_paths": [str(project.root)],
                "shared_hosts": ["127.0.0.0/8"],
            }
        self.add(
            "any",
            level="write",
            base_path="ws",
            max_output="1MB",
            hosts={"allow": [site]},
            secrets={"key": {"callback": "key", "host": site, "header": "X-Key"}},
        )
        project.options["secrets"] = lambda name, user: {"password": PASSWORD, "key": KEY}[name]
        self.host = project.host(self.skills, **self.top)

        @self.host.tool(audience="skills")
        def whoami(ctx: Context) -> str:
            """The caller's name."""
            return ctx.user

    def add(self, name, **rules):
        """A skill that runs what it is sent. All of these are in one plugin, which is described once."""
        self.skills[name] = rules
        names = ("any", "wide", "homely", "racked", "seated")
        self.project.write(
            "skills/several.py", "".join(ANYTHING.replace("NAME", n).replace("Anything", n) for n in names)
        )
        if hasattr(self, "host"):
            self.project.policy(self.skills, **self.top)
            self.host.reload()
            assert self.host.policy_error is None

    def node_of(self, chat, skill="any"):
        """A worker's temp folder is in the state folder of its machine."""
        found = re.search(
            r"/node(\d)/tmp/", value(run(chat, "import os; result = os.environ['TMPDIR']", f"{skill}_run"))
        )
        return found and int(found[1])

    def connect(self, skill, address, port):
        result = run(
            self.host, f"import socket; socket.create_connection(({address!r}, {port})).close()", f"{skill}_run"
        )
        return result.error.traceback or result.error.message if result.error else "connected"
