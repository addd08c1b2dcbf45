"""Events in a CalDAV collection (RFC 4791). Each write names the ETag that was read, so it replaces nothing newer."""

from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from urllib.parse import quote, unquote, urljoin
from xml.etree import ElementTree

import httpx2

from skillward_plugins import Context, SkillError
from skillward_plugins.builtin.calendar.rules import spell_clock

_NAMES = {"d": "DAV:", "c": "urn:ietf:params:xml:ns:caldav"}
_DECLARED = " ".join(f'xmlns:{prefix}="{name}"' for prefix, name in _NAMES.items())
_KINDS = f"<d:propfind {_DECLARED}><d:prop><d:resourcetype/></d:prop></d:propfind>"
_QUERY = f"""<c:calendar-query {_DECLARED}><d:prop><c:calendar-data/></d:prop><c:filter>
<c:comp-filter name="VCALENDAR"><c:comp-filter name="VEVENT"><c:time-range start="{{}}Z" end="{{}}Z"/></c:comp-filter>
</c:comp-filter></c:filter></c:calendar-query>"""
_MARGIN = timedelta(days=2)  # the server places dates and floating times in a zone of its own choice
_CALENDAR = {"Content-Type": "text/calendar; charset=utf-8"}


class CalDav:
    def __init__(self, ctx: Context, url: str, login: tuple[str, str] | None) -> None:
        self._http, self._url, self._login = ctx.http, url.rstrip("/") + "/", login

    def describe(self) -> str:
        """Raises unless the URL is a calendar's. Any other collection would look like an empty one."""
        if self._calendars("0"):
            return f"{self._url} is a CalDAV calendar"
        hint = f", such as {' or '.join(found)}" if (found := self._calendars("1")) else ""
        raise SkillError(f"{self._url} is not a calendar; the operator must set config.url to one{hint}", "unavailable")

    def files(self, low: datetime, high: datetime) -> Iterator[tuple[str, bytes | Exception]]:
        query = _QUERY.format(spell_clock(low - _MARGIN), spell_clock(high + _MARGIN))
        for url, response in self._ask("REPORT", query, "1"):
            data, name = response.findtext(".//c:calendar-data", None, _NAMES), unquote(url.rpartition("/")[2])
            if data and name:
                yield name, data.encode()
            elif name or " 507 " in response.findtext("d:status", "", _NAMES):
                yield name or url, ValueError("the server did not send all of it")

    def get(self, name: str) -> bytes:
        return self._send("GET", name).content

    def add(self, name: str, data: bytes) -> None:
        self._send("PUT", name, data, _CALENDAR | {"If-None-Match": "*"})

    def edit(self, name: str, change: Callable[[bytes], bytes | None]) -> None:
        """Replace a resource with what `change` makes of it, or delete it for None."""
        old = self._send("GET", name, headers={"Accept-Encoding": "identity"})  # compression weakens an ETag
        if not (etag := old.headers.get("ETag")):
            raise SkillError("the server sent no ETag, so a change could overwrite someone else's; nothing was changed")
        if (new := change(old.content)) is None:
            self._send("DELETE", name, headers={"If-Match": etag})
        elif b"[secret]" in old.content:
            raise SkillError("the host hid a secret in this event, so saving it would damage it; nothing was changed")
        else:
            self._send("PUT", name, new, _CALENDAR | {"If-Match": etag})

    def _calendars(self, depth: str) -> list[str]:
        answers = self._ask("PROPFIND", _KINDS, depth)
        return [url for url, response in answers if response.find(".//d:resourcetype/c:calendar", _NAMES) is not None]

    def _ask(self, method: str, body: str, depth: str) -> list[tuple[str, ElementTree.Element]]:
        answer = self._send(
            method, "", body.encode(), {"Depth": depth, "Content-Type": "application/xml; charset=utf-8"}
        )
        try:
            root = ElementTree.fromstring(answer.content)
            if root.tag != "{DAV:}multistatus":
                raise ElementTree.ParseError("no multistatus")
        except ElementTree.ParseError as error:
            raise SkillError(f"{self._url} does not answer as CalDAV does ({error})", "unavailable") from None
        responses = root.findall("d:response", _NAMES)
        return [(urljoin(self._url, one.findtext("d:href", "", _NAMES).strip()), one) for one in responses]

    def _send(
        self, method: str, name: str, body: bytes = b"", headers: dict[str, str] | None = None
    ) -> httpx2.Response:
        url, writes = self._url + quote(name, safe="@"), method in ("PUT", "DELETE")
        for last_try in (writes, True):
            try:  # a redirect could turn a PUT into a GET, which would pass for success
                answer = self._http.request(
                    method, url, content=body, headers=headers, auth=self._login, follow_redirects=False
                )
                break
            except httpx2.TransportError as error:
                if last_try:  # not a SkillError, so that the runtime names the rule if the policy refused it
                    advice = "list the events to see whether the change was made" if writes else "try again later"
                    raise ConnectionError(f"the calendar server did not answer ({error}); {advice}") from error
        if answer.is_success:
            return answer
        status = f"the calendar server answered {answer.status_code} {answer.reason_phrase}"
        if answer.status_code == 412:
            raise SkillError("someone has just changed this event; read it again, then retry", "conflict")
        if answer.status_code in (404, 410) and name:
            raise FileNotFoundError
        if answer.status_code in (401, 403):
            raise SkillError(f"{status}; the operator must check the login, and its rights on the calendar", "denied")
        if answer.is_redirect or answer.status_code == 404:
            target = answer.headers.get("Location", "a calendar")
            raise SkillError(f"{status}; the operator must set config.url to {target}", "unavailable")
        raise SkillError(f"{status}: {answer.text[:300]}")
