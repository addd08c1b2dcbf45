"""One tab's visit to one address: when it has settled, and what went wrong on the way."""

import base64
import socket
import time
from typing import Any
from urllib.parse import urlsplit

from skillward_plugins import SkillError
from skillward_plugins.builtin._urls import web_url
from skillward_plugins.builtin.browser.chromium import Chromium

_REFUSED = "net::ERR_ACCESS_DENIED"  # Chromium's name for the wall's EPERM
_LOADING, _SETTLING = 15.0, 3.0


class Visit:
    def __init__(self, chromium: Chromium, width: int, height: int) -> None:
        self._chromium, self._width, self._height = chromium, width, height
        self._frame = chromium.open_tab()
        self._requests: dict[str, str] = {}  # the latest address of each
        self._document = ""  # the main frame's request, whose id is also its loader's
        self._stages: set[str] = set()
        self._status, self._failure = 0, ""
        self._refused: dict[str, None] = {}
        chromium.on_event = self._note
        for domain in ("Page", "Network", "Inspector"):
            chromium.ask(f"{domain}.enable")
        chromium.ask("Page.setLifecycleEventsEnabled", enabled=True)
        chromium.ask(
            "Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=False
        )

    def load(self, url: str) -> None:
        """Wait until the network is idle. Some pages never let it be, so the wait has an end."""
        deadline = time.monotonic() + _LOADING
        self._failure = self._chromium.ask("Page.navigate", url=url).get("errorText", self._failure)
        while not (self._failure or self._stages >= {"load", "networkIdle"}) and self._chromium.receive(deadline):
            if "load" in self._stages:
                deadline = min(deadline, time.monotonic() + _SETTLING)
        url = self._requests.get(self._document, url)
        if self._failure == _REFUSED:
            # Chromium does not say why. The same connection from here is refused with the rule.
            place = web_url(url)
            port = place.port or (443 if place.scheme == "https" else 80)
            socket.create_connection((place.raw_host.decode(), port), _SETTLING).close()
        if self._failure == "net::ERR_ABORTED":
            raise SkillError(f"{url} is a download or is empty, so there is no page to show", "unsupported_type")
        if self._failure:
            raise SkillError(f"{url} could not be shown: {self._failure}")

    def page_height(self) -> int:
        return int(self._chromium.ask("Page.getLayoutMetrics")["cssContentSize"]["height"])

    def capture(self, height: int) -> bytes:
        whole = {"x": 0, "y": 0, "width": self._width, "height": height, "scale": 1}
        options = {"clip": whole, "captureBeyondViewport": True} if height > self._height else {}
        return base64.b64decode(self._chromium.ask("Page.captureScreenshot", **options)["data"])

    def remarks(self) -> list[str]:
        remarks = [f"A screenshot of {self._requests.get(self._document, '')[:2000]}"]
        if self._status >= 400:
            remarks.append(f"The server answered {self._status}.")
        if "load" not in self._stages:
            remarks.append("The page had not finished loading.")
        if self._refused:
            hosts = ", ".join(list(self._refused)[:20])
            remarks.append(f"Parts of the page are missing, because skills.browser.hosts does not allow {hosts}.")
        return remarks

    def _note(self, event: str, details: Any) -> None:
        match event:
            case "Network.requestWillBeSent":  # again, with the same id, for each redirect
                self._requests[details["requestId"]] = details["request"]["url"]
                if details.get("type") == "Document" and details.get("frameId") == self._frame:
                    self._document, self._stages = details["requestId"], set()
            case "Network.responseReceived" if details["requestId"] == self._document:
                self._status = details["response"]["status"]
            case "Network.loadingFailed" if details["requestId"] == self._document:
                if not details.get("canceled"):  # as when a script moves on to another page
                    self._failure = details["errorText"]
            case "Network.loadingFailed" if details["errorText"] == _REFUSED and details["requestId"] in self._requests:
                self._refused[urlsplit(self._requests[details["requestId"]]).netloc] = None
            case "Page.lifecycleEvent" if details["loaderId"] == self._document:
                self._stages.add(details["name"])
            case "Page.javascriptDialogOpening":  # it would stop the page until someone answered
                self._chromium.tell("Page.handleJavaScriptDialog", accept=False)
            case "Inspector.targetCrashed":
                raise SkillError("the page crashed Chromium's tab", "crashed")
