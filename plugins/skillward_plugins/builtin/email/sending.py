"""Composing a message, and handing it to an SMTP server."""

import smtplib
from base64 import b64encode
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from email.header import Header
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import formataddr, formatdate

from pydantic import BaseModel, Field

from skillward_plugins import SkillError
from skillward_plugins.builtin.email.addresses import Mailbox
from skillward_plugins.builtin.email.settings import TIMEOUT, Server, Settings, refused_login, tls


class Sent(BaseModel):
    message_id: str
    accepted: list[str] = Field(description="The server took the message for these. It may still bounce.")
    refused: dict[str, str] = Field(description="These did not get it, each for the server's reason.")


def compose(people: dict[str, list[Mailbox]], subject: str, body: str, ids: dict[str, str]) -> bytes:
    # Headers are set raw: the library would decode an "=?utf-8?q?=0A?=" in a value, and write the line break out.
    message = EmailMessage(SMTP.clone(refold_source="none"))
    for name, boxes in people.items():
        if boxes:
            message.set_raw(name, ",\n ".join(map(_mailbox, boxes)))
    message.set_raw("Subject", subject if _is_plain(subject) else _encoded(subject))
    for name, value in {"Date": formatdate(localtime=True), **ids}.items():
        message.set_raw(name, value)
    message.set_content(body, cte="quoted-printable")
    return message.as_bytes()


def _is_plain(text: str) -> bool:
    return text.isascii() and "=?" not in text and len(text) < 900


def _encoded(text: str) -> str:
    return Header(text, "utf-8", header_name="Subject").encode()


def _mailbox(box: Mailbox) -> str:
    return formataddr((box.name, box.address)) if _is_plain(box.name) else f"{_encoded(box.name)}\n <{box.address}>"


@contextmanager
def session(server: Server, settings: Settings) -> Iterator[smtplib.SMTP]:
    """A new connection each time, so none is ever stale."""
    try:
        smtp = _connect(server, settings)
    except PermissionError:
        raise  # the runtime names the rule that the policy lacks
    except OSError as error:
        raise SkillError(
            f"{server.host} failed ({error}); nothing was sent, so try again later", "unavailable"
        ) from None
    with closing(smtp):
        yield smtp
        with suppress(OSError):
            smtp.putcmd("QUIT")


def _connect(server: Server, settings: Settings) -> smtplib.SMTP:
    greeting, (username, password) = "[127.0.0.1]", settings.login  # the default would give the machine's name away
    with server.reaching("smtp"):
        if server.starttls:
            smtp = smtplib.SMTP(server.host, server.port or 587, greeting, TIMEOUT)
        else:
            smtp = smtplib.SMTP_SSL(server.host, server.port or 465, greeting, timeout=TIMEOUT, context=tls())
        try:
            smtp.ehlo_or_helo_if_needed()
            if server.starttls:
                if not smtp.has_extn("starttls"):
                    raise server.without_tls("smtp")
                smtp.starttls(context=tls())
                smtp.ehlo_or_helo_if_needed()
            if password and (username + password).isascii():
                smtp.login(username, password)
            elif password:  # which smtplib cannot encode
                code, answer = smtp.docmd("AUTH PLAIN", b64encode(f"\0{username}\0{password}".encode()).decode())
                if code != 235:
                    raise smtplib.SMTPAuthenticationError(code, answer)
        except BaseException as error:
            smtp.close()
            if isinstance(error, smtplib.SMTPAuthenticationError):
                raise refused_login(server, error.smtp_code) from None
            raise
    return smtp


def deliver(smtp: smtplib.SMTP, sender: str, recipients: list[str], message: bytes, message_id: str) -> Sent:
    try:
        if (answer := smtp.mail(sender))[0] != 250:
            raise SkillError(f"nothing was sent: the server refused the sender {sender}: {_reason(*answer)}", "refused")
        answers = {address: smtp.rcpt(address) for address in recipients}
    except OSError as error:
        raise SkillError(f"the connection broke ({error}); nothing was sent, so try again", "unavailable") from None
    refused = {address: _reason(*answer) for address, answer in answers.items() if answer[0] not in (250, 251)}
    if len(refused) == len(recipients):
        raise SkillError(f"nothing was sent: the server refused {explain(refused)}", "refused", detail=refused)
    try:
        assert smtp.sock
        smtp.sock.settimeout(2.5 * TIMEOUT)  # servers scan a message before they answer
        answer = smtp.data(message)
    except smtplib.SMTPDataError as error:
        answer = error.smtp_code, b"it would not take any text"
    except OSError:
        answer = -1, b""
    if answer[0] >= 400:
        raise SkillError(f"nothing was sent: the server refused the message: {_reason(*answer)}", "refused")
    if answer[0] != 250:
        advice = "Sending it again could deliver it twice, so ask the user first"
        raise SkillError(
            f"the server did not confirm {message_id}, which may or may not be sent. {advice}", "uncertain"
        )
    return Sent(message_id=message_id, accepted=[one for one in recipients if one not in refused], refused=refused)


def explain(refused: dict[str, str]) -> str:
    return ", ".join(f"{address} ({reason})" for address, reason in refused.items())


def _reason(code: int, text: bytes) -> str:
    return f"{code} {' '.join(text.decode(errors='replace').split())[:300]}"
