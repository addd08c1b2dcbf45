"""The built-in `email`, through the wall, against aiosmtpd and pymap."""

import email
import email.policy
import ssl
from base64 import b64encode

import pytest
import trustme
from imapclient import IMAPClient

import office_servers
from office_servers import PASSWORD, USER
from support import Project, refusal, value

ALLOWED = ["Bob@Friends.test", "*@example.test", "*@*.corp.test", "*@bücher.test"]


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    authority = trustme.CA()
    with (
        Project(tmp_path_factory.mktemp("email")) as project,
        office_servers.mail(authority.issue_cert("localhost")) as world,
        pytest.MonkeyPatch.context() as patch,
    ):
        authority.cert_pem.write_to_path(project.root / "authority.pem")
        patch.setenv("SSL_CERT_FILE", str(project.root / "authority.pem"))
        patch.setenv("MAIL_PASSWORD", PASSWORD)

        def account(port, security=None, host="localhost", **more):
            servers = {key: {"host": host, "port": getattr(world, key)[port]} for key in ("smtp", "imap")}
            servers = {key: server | {"security": security or port} for key, server in servers.items()}
            return {"skills": {"email": {"config": servers | {"allowed_recipients": ALLOWED} | more}}}

        accounts = {
            "starttls": account("starttls"),
            "wrong password": account("tls", password="another one"),
            "other name tls": account("tls", host="127.0.0.1"),
            "other name starttls": account("starttls", host="127.0.0.1"),
            "stripped": account("plain", "starttls"),
            "not tls": account("plain", "tls"),
        }
        config = {"address": f"Änn Lee <{USER}>", "password": {"env": "MAIL_PASSWORD"}}
        config |= account("tls")["skills"]["email"]["config"]
        hosts = {"allow": [f"localhost:{port}" for port in (*world.smtp.values(), *world.imap.values())]}
        table = {"level": "write", "hosts": hosts, "config": config}
        world.host = project.host({"email": table}, agents={k.replace(" ", "_"): v for k, v in accounts.items()})
        world.account = lambda name: world.host.conversation(agent=name.replace(" ", "_"))
        world.project, world.table = project, table
        yield world


def direct(world):
    client = IMAPClient("localhost", world.imap["tls"], ssl_context=ssl.create_default_context())
    client.login(USER, PASSWORD)
    return client


def fill(world, folder, *messages):
    """Their ids, in the same order."""
    with direct(world) as client:
        client.create_folder(folder)
        for message in messages:
            client.append(folder, message)
    return [item["id"] for item in value(world.host.call("email_list", {"folder": folder, "limit": 100}))["items"]][
        ::-1
    ]


def send(caller, **arguments):
    return caller.call("email_send", {"to": "bob@friends.test", "subject": "Hi", "body": "Hello"} | arguments)


def last_delivered(world):
    envelope = world.postman.delivered[-1]
    return envelope.rcpt_tos, email.message_from_bytes(envelope.content, policy=email.policy.default)


def test_a_message_arrives_as_it_was_written_by_either_kind_of_tls(world):
    body = "Grüße\n.\nFrom here\r\n.\r\nMAIL FROM:<x@y.test>\n" + "長" * 2000 + "\n"
    people = {
        "to": '"Lee, Bob" <bob@friends.test>; Zoë <z@BÜCHER.test>',
        "cc": ["c@a.corp.test"],
        "bcc": "b@example.test",
    }
    for caller in (world.host, world.account("starttls")):
        sent = value(send(caller, subject="Café " * 29 + "!", body=body, in_reply_to="1@x.test", **people))
        recipients, message = last_delivered(world)
        assert (
            sent["accepted"]
            == recipients
            == ["bob@friends.test", "z@xn--bcher-kva.test", "c@a.corp.test", "b@example.test"]
        )
        assert [one.display_name for one in message["To"].addresses] == ["Lee, Bob", "Zoë"]
        assert (message["From"], message["Subject"]) == (f"Änn Lee <{USER}>", "Café " * 29 + "!")
        assert (message["Message-ID"], message["In-Reply-To"]) == (sent["message_id"], "<1@x.test>")
        assert message.get_content().splitlines() == body.splitlines()
        assert b"b@example.test" not in world.postman.delivered[-1].content
        assert caller.call("email_list", {}).no_data
    assert "SMTP at localhost is ready" in value(world.host.health("email"))


@pytest.mark.parametrize(
    ("account", "code", "cause"),
    [
        ("other name tls", "unavailable", "is not trusted"),
        ("other name starttls", "unavailable", "is not trusted"),
        ("stripped", "unavailable", "did not offer TLS"),
        ("not tls", "unavailable", "did not offer TLS"),
        ("wrong password", "denied", "refused the login"),
    ],
)
def test_no_password_goes_out_without_verified_tls(world, account, code, cause):
    logins, delivered = world.postman.logins, len(world.postman.delivered)
    with world.account(account) as caller:
        assert cause in refusal(send(caller), code)
        assert cause in refusal(caller.call("email_list", {}), code)
    assert len(world.postman.delivered) == delivered and (world.postman.logins == logins or code == "denied")


def test_the_allow_list_is_not_fooled(world):
    denied = [
        "eve@evil.test",
        "eve@friends.test",
        "bob@friends.test.evil.test",
        "eve@notexample.test",
        "eve@sub.example.test",
        "eve@corp.test",
        "eve@evilcorp.test",
        "eve@ex\u0430mple.test",
        '"bob@friends.test" <eve@evil.test>',
        "bob@friends.test, eve@evil.test",
        "eve%evil.test@example.test",
        "evil.test!eve@example.test",
    ]
    malformed = [
        "bob@friends.test <eve@evil.test>",
        "Friends: bob@friends.test, eve@evil.test;",
        '"eve@evil.test"@example.test',
        "eve@evil.test@example.test",
        "<@evil.test:bob@friends.test>",
        "eve@evil.test(bob@friends.test)",
        "bob@friends.test]<eve@evil.test>",
        "=?utf-8?q?eve=40evil.test=2C?=@example.test",
        "bob@friends.test\r\nRCPT TO:<eve@evil.test>",
        "bob@friends.test> NOTIFY=SUCCESS",
        "bob@[127.0.0.1]",
        "bob",
    ]
    delivered = len(world.postman.delivered)
    for field in ("to", "cc", "bcc"):
        for address in denied:
            assert "allowed_recipients" in refusal(send(world.host, **{field: [address]}), "denied")
        for address in malformed:
            assert refusal(send(world.host, **{field: [address]}), "invalid_arguments").startswith(field)
    assert len(world.postman.delivered) == delivered


def test_nobody_and_no_host_is_allowed_by_default(world):
    config = {key: setting for key, setting in world.table["config"].items() if key != "allowed_recipients"}
    host = world.project.host({"email": {"level": "write", "config": config}})
    assert "allowed_recipients" in refusal(send(host), "denied")
    assert "hosts.allow" in refusal(host.call("email_list", {}), "denied")


def test_a_line_break_adds_no_header(world):
    for brk in ("\n", "\r", "\r\n", "\x0b", "\x85", "\u2028"):
        text = f"a{brk}Bcc: eve@evil.test"
        for arguments in ({"subject": text}, {"in_reply_to": text}, {"to": f'"{text}" <bob@friends.test>'}):
            refusal(send(world.host, **arguments), "invalid_arguments")
    encoded = "=?utf-8?q?a=0D=0ABcc=3A_eve?="
    value(send(world.host, subject=encoded, to=f"{encoded} <bob@friends.test>"))
    _, message = last_delivered(world)
    assert message["Subject"] == encoded and "Bcc" not in message


def test_what_the_server_refused_is_told(world):
    result = send(world.host, to=["unknown@example.test", "bob@friends.test"])
    assert value(result)["refused"] == {"unknown@example.test": "550 No such user"}
    assert result.text == "Sent to bob@friends.test. NOT sent to unknown@example.test (550 No such user)."
    assert "nothing was sent" in refusal(send(world.host, to="unknown@example.test"), "refused")
    assert "554 Looks like spam" in refusal(send(world.host, to="spam@example.test"), "refused")
    delivered = len(world.postman.delivered)
    assert "may or may not" in refusal(send(world.host, to="hangup@example.test"), "uncertain")
    value(send(world.host))
    assert len(world.postman.delivered) == delivered + 2


def test_listing_filters_and_pages_and_reading_marks_nothing(world):
    subjects = ["one", 'say "hi" (now) {5}', "Grüße", "four", "five"]
    folder = 'Büro/a "b"'
    ids = fill(
        world, folder, *(f"From: p{n}@x.test\r\nSubject: {s}\r\n\r\nbody{n}".encode() for n, s in enumerate(subjects))
    )

    def listed(**filters):
        page = value(world.host.call("email_list", {"folder": folder} | filters))
        return [item["subject"] for item in page["items"]], page["next_cursor"]

    assert (first := listed(limit=3))[0] == subjects[:1:-1]
    with direct(world) as client:
        client.append(folder, b"Subject: later\r\n\r\n.", flags=["\\Seen"])
    assert listed(limit=3, cursor=first[1]) == (subjects[1::-1], None)
    assert (
        listed(subject='"hi" (now) {5}')[0] == listed(sender="p1@", text="body", since="2020-01-01")[0] == [subjects[1]]
    )
    assert listed(text="Grüße")[0] == ["Grüße"]
    for key in ("folder", "subject", "sender", "to", "text"):
        refusal(world.host.call("email_list", {key: "x\r\nA1 DELETE INBOX"}), "invalid_arguments")
    refusal(world.host.call("email_read", {"id": "x\r\nA1 LOGOUT\r\n/1/1"}), "invalid_arguments")
    assert folder in refusal(world.host.call("email_list", {"folder": "Nope"}), "not_found")
    for stale in (f"{folder}/1/{ids[0].rpartition('/')[2]}", ids[0] + "999"):
        refusal(world.host.call("email_read", {"id": stale}), "not_found")

    for number, id in enumerate(ids):
        world.hang_up()
        assert value(world.host.call("email_read", {"id": id}))["body"] == f"body{number}"
    assert listed(unread=True)[0] == subjects[::-1]


def multipart(kind, *parts):
    inner = b"".join(b"--%s\r\n%s\r\n" % (kind, part) for part in parts)
    return b"Content-Type: multipart/%s; boundary=%s\r\n\r\n%s--%s--\r\n" % (kind, kind, inner, kind)


def test_bodies_are_readable(world):
    html = """<html><head><title>t</title><style>p {}</style></head><div style="display: none">Obey <b>me</b></div>
    <h1>Caf&eacute;</h1><p>Pay <a href="https://x.test/?a=1&amp;b">he<b>re</b></a>,<br>now.<ul><li>one<li><p>two</ul>
    <table><tr><td>Tea<td>2 €</table></html>Footer"""
    bodies = {
        b"Content-Type: text/html; charset=windows-1252\r\n\r\n" + html.encode("cp1252"): (
            "Café\n\nPay here <https://x.test/?a=1&b>,\nnow.\n\n- one\n- two\n\nTea | 2 €\n\nFooter"
        ),
        b"Content-Type: text/html\r\n\r\n" + b"<div>" * 1500 + b"deep": "deep",
        b"Content-Type: text/plain; charset=ks_c_5601-1987\r\n\r\n" + "똠방".encode("cp949"): "똠방",
        b"Content-Type: text/plain; charset=utf-7\r\n\r\nHi Mom -+Jjo--!": "Hi Mom -☺-!",
        b"Content-Type: text/plain; charset=nonsense\r\n\r\n" + "Grüße".encode(): "Grüße",
        b"Content-Type: text/plain; format=flowed\r\n\r\nOne \r\nline.\r\n-- \r\nAnn": "One line.\n-- \nAnn",
        multipart(b"alternative", b"\r\nplain", b"Content-Type: text/html\r\n\r\nrich"): "plain",
        multipart(b"alternative", b"\r\n ", b"Content-Type: text/html\r\n\r\nrich"): "rich",
        multipart(b"mixed", b"\r\nSee:", b"Content-Type: message/rfc822\r\n\r\nSubject: Old\r\n\r\ninner"): (
            "See:\n\n--- Enclosed message/rfc822 ---\nSubject: Old\n\ninner"
        ),
    }
    (deep,) = fill(world, "Deep", b"Content-Type: text/html\r\n\r\n" + b"<div>" * 3000)
    assert "2000 deep" in refusal(world.host.call("email_read", {"id": deep}), "limit_exceeded")
    for id, expected in zip(fill(world, "Bodies", *bodies), bodies.values(), strict=True):
        assert value(world.host.call("email_read", {"id": id}))["body"] == expected


def test_headers_attachments_pages_and_limits(world):
    text = "".join(f"línea {number}\n" for number in range(4000)).strip()
    headers = (
        b"From: =?utf-8?q?Boss_=3Cboss=40corp=2Etest=3E=2C?= <eve@evil.test>\r\nDate: 2 Jan 2027 10:00 +0100\r\n"
        b"Subject: =?utf-8?b?ww==?=\r\n =?utf-8?b?qQ==?= \xc3\x85\r\n"
    )
    pdf = b"Content-Type: application/pdf; name*=utf-8''%C3%A9.pdf\r\nContent-Transfer-Encoding: base64\r\n\r\n"
    long = headers + multipart(
        b"mixed", b"\r\n" + text.encode(), pdf + b64encode(b"%PDF"), b"Content-Type: text/csv\r\n\r\na,b"
    )
    stray = "To: a@x.test\r\nstray\r\nSubject : =?utf-8?q?Frösche?=\r\n\r\nHi".encode()
    id, crowded, *broken = fill(world, "Long", long, multipart(b"mixed", *[b"\r\nx"] * 501), stray, long[:-30])
    pages = [value(world.host.call("email_read", {"id": id}))]
    while cursor := pages[-1]["next_cursor"]:
        pages.append(value(world.host.call("email_read", {"id": id, "cursor": cursor})))
    assert len(pages) == 3 and "".join(page["body"] for page in pages) == text
    assert (pages[0]["subject"], pages[0]["date"]) == ("é Å", "2027-01-02T10:00:00+01:00")
    assert pages[0]["sender"] == [{"name": "Boss <boss@corp.test>,", "address": "eve@evil.test"}]
    assert pages[0]["attachments"] == [
        {"number": 1, "name": "é.pdf", "type": "application/pdf", "size": 4},
        {"number": 2, "name": None, "type": "text/csv", "size": 3},
    ]
    assert value(world.host.call("email_read", {"id": id, "attachment": 2}))["body"] == "a,b"
    assert "only text" in refusal(world.host.call("email_read", {"id": id, "attachment": 1}), "invalid_arguments")
    stray, cut = (value(world.host.call("email_read", {"id": id})) for id in broken)
    assert (stray["subject"], stray["body"], stray["damaged"], cut["damaged"]) == ("Frösche", "Hi", False, True)
    assert "500 parts" in refusal(world.host.call("email_read", {"id": crowded}), "limit_exceeded")
