"""A console in a process of its own, and a browser to drive it."""

import os
import shutil
import subprocess
from contextlib import contextmanager

import httpx
from playwright.sync_api import sync_playwright


@contextmanager
def chromium():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium-headless-shell"),
            chromium_sandbox=os.geteuid() != 0,
            args=["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
        )
        yield browser
        browser.close()


class Running:
    """`api` is a client that has the token."""

    def __init__(self, command, environment, home):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self._process = subprocess.Popen(command, env=environment, text=True, **pipes)
        self.link = self._process.stdout.readline().strip()
        assert self.link.startswith("http://127.0.0.1:"), self.link + self._process.communicate()[0]
        self.url = self.link.partition("/#")[0]
        self.token_file = home / "console" / f"{self.url.rpartition(':')[2]}.token"
        self.token = self.token_file.read_text().strip()
        headers = {"Authorization": f"Bearer {self.token}"}
        self.api = httpx.Client(base_url=f"{self.url}/api/", headers=headers, timeout=300, trust_env=False)

    def post(self, action, **given):
        return self.api.post(action, json=given)

    def close(self):
        self.api.close()
        self._process.terminate()
        self.printed = self._process.communicate(timeout=60)[0]
