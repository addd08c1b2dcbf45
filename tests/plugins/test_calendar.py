"""The built-in `calendar`, through the wall, in a folder and against radicale."""

import base64
import ssl
import uuid
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import httpx
import icalendar
import pytest
import trustme

import office_servers
from support import Project, refusal, value

LOGIN = ("ann", "calendar-password")


def ics(*events, top=""):
    bodies = "".join(f"BEGIN:VEVENT\nDTSTAMP:20260101T000000Z\n{event}\nEND:VEVENT\n" for event in events)
    return f"BEGIN:VCALENDAR\nVERSION:2.0\nPRODID:test\n{top}{bodies}END:VCALENDAR\n"


class Diary:
    """The skill's tools, and direct access to what lies behind them."""

    def __init__(self, host, put, get):
        self.host, self.put, self.get = host, put, get

    def __call__(self, tool, **arguments):
        return self.host.call(f"calendar_{tool}", arguments)

    def events(self, start="2027-01-01", end="2027-12-31", **more):
        page = value(self("list", start=start, end=end, **more)) or {"items": [], "problems": []}
        assert page["problems"] == []
        return page["items"]

    def starts(self, **more):
        return [event["start"][5:16] for event in self.events(**more)]


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    authority = trustme.CA()
    with Project(tmp_path_factory.mktemp("calendar")) as project, pytest.MonkeyPatch.context() as patch:
        authority.cert_pem.write_to_path(project.root / "authority.pem")
        patch.setenv("SSL_CERT_FILE", str(project.root / "authority.pem"))
        patch.setenv("CALDAV_LOGIN", base64.b64encode(":".join(LOGIN).encode()).decode())
        server = project.enter_context(
            office_servers.caldav(tmp_path_factory.mktemp("dav"), authority.issue_cert("localhost"))
        )
        place = f"localhost:{server.server_port}"
        url, config = f"https://{place}/ann/work/", {"timezone": "Europe/Berlin"}
        client = project.enter_context(httpx.Client(base_url=url, auth=LOGIN, verify=ssl.create_default_context()))
        client.request("MKCALENDAR", "").raise_for_status()
        secret = {"env": "CALDAV_LOGIN", "host": place, "header": "Authorization", "prefix": "Basic "}
        remote = {"level": "write", "hosts": {"allow": [place]}, "config": config | {"url": url}}
        local = {"level": "write", "base_path": "ws", "config": config | {"folder": "."}}
        yield SimpleNamespace(
            project=project,
            server=server,
            client=client,
            remote=remote,
            caldav=Diary(
                project.host({"calendar": remote | {"secrets": {"login": secret}}}),
                lambda name, text: client.put(name, content=text).raise_for_status(),
                lambda name: client.get(name).text,
            ),
            folder=Diary(
                project.host({"calendar": local}),
                lambda name, text: (project.ws / name).write_text(text),
                lambda name: (project.ws / name).read_text(),
            ),
        )


@pytest.fixture
def folder(world):
    for file in world.project.ws.iterdir():
        file.unlink()
    return world.folder


@pytest.fixture
def caldav(world):
    world.client.delete("").raise_for_status()
    world.client.request("MKCALENDAR", "").raise_for_status()
    return world.caldav


@pytest.fixture(params=["folder", "caldav"])
def diary(request):
    return request.getfixturevalue(request.param)


def test_the_default_needs_no_path_and_each_user_has_their_own(world, monkeypatch):
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    host = world.project.host({"calendar": {"level": "write"}})
    with host.conversation("ann") as ann, host.conversation("ann") as again:
        event = value(
            ann.call("calendar_create", {"title": "Tea", "start": "2027-03-01 15:00", "repeat": "FREQ=DAILY;COUNT=21"})
        )
        assert (event["start"], event["end"]) == ("2027-03-01T15:00:00+09:00", "2027-03-01T16:00:00+09:00")

        def delete(day):  # from two workers at once
            arguments = {"id": event["id"], "occurrence": f"2027-03-{day:02}T15:00"}
            value((ann, again)[day % 2].call("calendar_delete", arguments))

        with ThreadPoolExecutor(2) as pool:
            list(pool.map(delete, range(1, 21)))
        assert Diary(ann, None, None).starts() == ["03-21T15:00"]
    assert host.call("calendar_list", {"start": "2027-03-01"}).no_data
    assert "Asia/Tokyo" in value(host.health("calendar"))


def test_an_events_life(diary):
    notes = "C:\\New; a, b\r\nEND:VEVENT\nATTENDEE:mailto:eve@evil.test " + "é" * 600
    event = value(
        diary("create", title="Call", start="2027-03-20T09:00", timezone="America/New_York", description=notes)
    )
    trip = value(diary("create", title="Trip", start="2027-03-27", end="2027-03-29"))
    call, listed_trip = diary.events()
    assert (call["start"], call["timezone"], call["attendees"]) == ("2027-03-20T14:00:00+01:00", "America/New_York", [])
    assert listed_trip == trip and (trip["all_day"], trip["end"]) == (True, "2027-03-29")
    assert diary.events("2027-03-29", "2027-03-29") == diary.events(query="TRIP") == [trip]
    assert diary("list", start="2027-03-30").no_data
    assert "[cut" in call["description"] and value(diary("read", id=event["id"]))["description"] == notes.replace(
        "\r", ""
    )

    moved = value(diary("update", id=event["id"], start="2027-03-21T10:00", description=""))
    assert (moved["end"], moved["timezone"], moved["description"]) == (
        "2027-03-21T11:00:00+01:00",
        "America/New_York",
        "",
    )
    assert value(diary("update", id=event["id"], start="2027-03-22"))["all_day"]
    for id in (event["id"], trip["id"]):
        value(diary("delete", id=id))
        refusal(diary("delete", id=id), "not_found")
    assert diary.events() == [] and "Europe/Berlin" in value(diary.host.health("calendar"))


def test_one_occurrence_or_the_whole_series(diary):
    rule = "FREQ=WEEKLY;BYDAY=MO;UNTIL=20270412"
    id = value(diary("create", title="Team", start="2027-03-15T09:00", repeat=rule))["id"]
    assert [event["start"][-14:] for event in diary.events()] == ["09:00:00+01:00"] * 2 + ["09:00:00+02:00"] * 3
    assert "whole_series" in refusal(diary("delete", id=id), "invalid_arguments")
    assert "whole_series" in refusal(diary("update", id=id, title="x"), "invalid_arguments")
    refusal(diary("delete", id=id, occurrence="2027-03-23T09:00"), "not_found")

    value(diary("delete", id=id, occurrence="2027-03-22T09:00:00+01:00"))
    value(diary("update", id=id, occurrence="2027-03-29", start="2027-06-01T12:00"))
    value(diary("update", id=id, occurrence="2027-04-05T07:00Z", title="Review"))
    assert diary.starts() == ["03-15T09:00", "04-05T09:00", "04-12T09:00", "06-01T12:00"]
    assert diary.starts(start="2027-06-01") == ["06-01T12:00"]

    whole = {"id": id, "whole_series": True}
    value(diary("update", **whole, occurrence="2027-04-12", start="2027-04-13T10:00", title="Crew"))
    assert diary.starts() == ["03-16T10:00", "04-06T10:00", "04-13T10:00", "06-01T12:00"]
    assert [event["title"] for event in diary.events()] == ["Crew", "Review", "Crew", "Crew"]
    shorter = {"repeat": "FREQ=WEEKLY;UNTIL=20270331"}
    assert "2027-04-06" in refusal(diary("update", **whole, **shorter), "invalid_arguments")
    value(diary("delete", id=id, occurrence="2027-04-06"))
    value(diary("update", **whole, **shorter))
    assert diary.starts() == ["03-16T10:00", "06-01T12:00"]
    value(diary("delete", **whole))
    assert diary.events() == []


def test_an_update_keeps_what_it_does_not_know(diary):
    kept = [
        "X-COLOUR;X-SHADE=dark:red",
        'ATTENDEE;CN="Lee, Bob";PARTSTAT=ACCEPTED:mailto:bob@x.test',
        "CATEGORIES:a,b",
        "BEGIN:VALARM\nACTION:DISPLAY\nDESCRIPTION:Soon\nTRIGGER:-PT5M\nEND:VALARM",
    ]
    diary.put(
        "a b@c.ics",
        ics("UID:1\nDTSTART:20270301T090000Z\nRRULE:FREQ=DAILY;COUNT=2\n" + "\n".join(kept), top="X-TOP:1\n"),
    )
    id = diary.events()[0]["id"]
    value(diary("update", id=id, whole_series=True, title="New"))
    assert value(diary("update", id=id, occurrence="2027-03-02", location="Here"))["attendees"] == [
        "Lee, Bob <bob@x.test>"
    ]
    saved = diary.get("a b@c.ics").replace("\r", "")
    assert [saved.count(line) for line in kept] == [2] * 4 and "X-TOP:1" in saved


def test_a_change_on_the_server_is_not_overwritten(world, caldav):
    event = "UID:1\nDTSTART:20270301T090000Z\nSUMMARY:"
    caldav.put("1.ics", ics(event + "Old"))
    id = caldav.events()[0]["id"]
    for tool, arguments in (("update", {"location": "Here"}), ("delete", {})):
        world.server.after["GET"] = lambda tool=tool: caldav.put("1.ics", ics(event + tool))
        refusal(caldav(tool, id=id, **arguments), "conflict")
        assert caldav.events()[0]["title"] == tool
    caldav.put("1.ics", ics(event + base64.b64encode(":".join(LOGIN).encode()).decode()))
    assert "hid a secret" in refusal(caldav("update", id=id, location="Here"), "tool_error")


def test_a_wrong_server_setting_is_named(world):
    def listing(**config):
        host = world.project.host({"calendar": world.remote | {"config": world.remote["config"] | config}})
        return host.call("calendar_list", {})

    url, login = world.remote["config"]["url"], dict(zip(("username", "password"), LOGIN, strict=True))
    assert f"such as {url}" in refusal(listing(url=url.removesuffix("work/"), **login), "unavailable")
    assert "401" in refusal(listing(), "denied")
    assert "https://" in refusal(listing(url="http://calendar.test/"), "unavailable")


def zone(name, summer):
    return (
        f"BEGIN:VTIMEZONE\nTZID:{name}\n"
        f"BEGIN:STANDARD\nDTSTART:16010101T030000\nTZOFFSETFROM:{summer}\nTZOFFSETTO:+0100\nRRULE:FREQ=YEARLY;BYDAY=-1SU;BYMONTH=10\nEND:STANDARD\n"
        f"BEGIN:DAYLIGHT\nDTSTART:16010101T020000\nTZOFFSETFROM:+0100\nTZOFFSETTO:{summer}\nRRULE:FREQ=YEARLY;BYDAY=-1SU;BYMONTH=3\nEND:DAYLIGHT\n"
        "END:VTIMEZONE\n"
    )


def test_time_zones_and_rules_are_read(folder):
    daily, berlin = "\nRRULE:FREQ=DAILY;COUNT=3", "DTSTART;TZID=Europe/Berlin:"
    gap = ["03-27T01:30", "03-28T01:30", "03-29T00:30"]
    cases = [  # what is in the file, and the starts in UTC
        (ics("DTSTART;TZID=Pacific Standard Time:20270701T090000"), ["07-01T16:00"]),
        (ics("DTSTART;TZID=/mozilla.org/2005/Asia/Tokyo:20270701T090000"), ["07-01T00:00"]),
        (ics("DTSTART;TZID=Mine:20270701T090000", top=zone("Mine", "+0200")), ["07-01T07:00"]),
        (ics("DTSTART;TZID=Mine:20270701T090000", top=zone("Mine", "+0330")), ["07-01T05:30"]),
        (ics("DTSTART;TZID=Mine:20270327T023000" + daily, top=zone("Mine", "+0200")), gap),
        (ics(berlin + "20270327T023000" + daily), gap),
        (ics(berlin + "20271031T023000"), ["10-31T00:30"]),
        (ics("DTSTART:20270701T090000"), ["07-01T07:00"]),
        (ics("DTSTART:20270701T090000Z" + daily + "\nEXDATE;VALUE=DATE:20270702\nRDATE:20270801T100000Z"), ["07-01T09:00", "07-03T09:00", "08-01T10:00"]),
        (ics("DTSTART:19700131T090000Z\nRRULE:FREQ=MONTHLY;UNTIL=20270401"), ["01-31T09:00", "03-31T09:00"]),
        (ics("DTSTART:19700101T000000Z\nRRULE:FREQ=SECONDLY;INTERVAL=30;UNTIL=20270101T000030Z"), ["01-01T00:00"] * 2),
        (
            ics("UID:1\nDTSTART:20270701T090000Z" + daily, "UID:1\nRECURRENCE-ID;RANGE=THISANDFUTURE:20270702T090000Z\nDTSTART:20270702T110000Z"),
            ["07-01T09:00", "07-02T11:00", "07-03T11:00"],
        ),
    ]  # fmt: skip
    for text, expected in cases:
        folder.put("a.ics", text)
        assert folder.starts(timezone="UTC") == expected, text


def test_events_without_a_uid_of_their_own_can_be_edited(folder):
    daily = "DTSTART;TZID=America/New_York:20270301T200000\nRRULE:FREQ=DAILY;COUNT=3"
    shared = ["UID:1\nDTSTART:20270401T090000", "UID:1\nDTSTART:20270402T090000"]
    revised = ["UID:2\nDTSTART:20270501T090000\nSEQUENCE:1", "UID:2\nDTSTART:20270501T090000"]
    folder.put("a.ics", ics(daily, *shared, *revised))
    series, _, _, first, _, latest = (event["id"] for event in folder.events())
    value(folder("update", id=series, occurrence="2027-03-03", start="2027-03-03T09:00"))  # the day where it is listed
    value(folder("update", id=first, start="2027-04-03T09:00"))
    value(folder("delete", id=latest))
    assert folder.starts() == ["03-02T02:00", "03-03T09:00", "03-04T02:00", "04-02T09:00", "04-03T09:00"]


def test_other_programs_get_the_zones_definition(folder):
    id = value(folder("create", title="a", start="2027-01-01T09:00", timezone="Australia/Lord_Howe"))["id"]
    (definition,) = icalendar.Calendar.from_ical(folder.get(id.partition("#")[0])).walk("VTIMEZONE")
    theirs, true = definition.to_tz(lookup_tzid=False), ZoneInfo("Australia/Lord_Howe")
    for day in range(0, 3000, 7):  # Sundays, just after the hour when clocks change
        wall = datetime(2027, 1, 3, 2, 45) + timedelta(day)
        assert wall.replace(tzinfo=theirs).utcoffset() == wall.replace(tzinfo=true).utcoffset()


def test_bad_arguments_are_explained_and_store_nothing(world, folder):
    for arguments, cause in [
        ({"start": "2027-03-28T02:30"}, "does not exist in Europe/Berlin"),
        ({"start": "2027-10-31T02:30"}, "2027-10-31T02:30:00+01:00"),
        ({"start": "01/02/2027"}, "such as 2027-03-01"),
        ({"end": "2027-03-01T08:00"}, "before the start"),
        ({"end": "2027-03-02"}, "both dates"),
        ({"timezone": "../../etc/passwd"}, "not known"),
        ({"repeat": "weekly"}, "FREQ"),
        ({"repeat": "FREQ=DAILY;INTERVAL=0"}, "INTERVAL"),
        ({"repeat": "FREQ=WEEKLY;BYDAY=TU"}, "(MO)"),
        ({"repeat": "FREQ=DAILY\nATTENDEE:mailto:eve@evil.test"}, "FREQ"),
        ({"title": "a\0"}, "control"),
    ]:
        assert cause in refusal(
            folder("create", **{"title": "a", "start": "2027-03-01T09:00"} | arguments), "invalid_arguments"
        )
    for id in ("../policy.json#1", "%2Fetc%2Fpasswd#1", "", "a.ics#1"):
        refusal(folder("delete", id=id), "not_found")
    assert list(world.project.ws.iterdir()) == []
    assert value(folder("create", title="a", start="2027-10-31T02:30+01:00"))["start"] == "2027-10-31T02:30:00+01:00"


def test_what_is_damaged_or_endless_is_named_and_hides_nothing(world, folder):
    start = "DTSTART:20270301T090000Z"
    folder.put("cut.ics", ics(start)[:-20])
    folder.put("deep.ics", "BEGIN:X\n" * 10_000)
    (world.project.ws / "latin.ics").write_bytes(ics(start + "\nSUMMARY:é").encode("latin-1"))
    bad = {
        "Never": start + "\nRRULE:FREQ=SECONDLY;BYSETPOS=2",
        "Lost": "DTSTART;TZID=Mars:20270301T090000",
        "Odd": "DTSTART:soon",
    }
    events = [f"UID:{uuid.uuid4()}\nSUMMARY:{title}\n{lines}" for title, lines in bad.items()]
    folder.put("mixed.ics", ics(*events, f"SUMMARY:Good\n{start}", f"SUMMARY:Twin\n{start}", top="X-ODD;=:\\x\n"))
    page = value(folder("list", start="2027-03-01"))
    assert [event["title"] for event in page["items"]] == ["Good", "Twin"]
    for problem, name in zip(page["problems"], ["cut.ics", "deep.ics", "UTF-8", *bad], strict=True):
        assert name in problem

    renamed = value(folder("update", id=page["items"][0]["id"], title="Better"))
    value(folder("delete", id=renamed["id"]))
    saved = folder.get("mixed.ics")
    assert all(part in saved for part in [*events, "Twin", "X-ODD;=:\\x"]) and "Better" not in saved


def test_an_endless_series_is_paged(folder):
    folder.put("a.ics", ics("DTSTART:20270101T000000Z\nRRULE:FREQ=MINUTELY"))
    period = {"start": "2027-01-01", "end": "8000-01-01", "timezone": "UTC"}
    first = value(folder("list", **period))
    assert len(first["items"]) == 100 and folder.starts(**period, cursor=first["next_cursor"])[0] == "01-01T01:40"
