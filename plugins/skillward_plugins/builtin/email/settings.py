"""The account. No setting turns TLS or its checks off."""

import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, SecretStr, model_validator

from skillward_plugins import SkillError
from skillward_plugins.builtin.email.addresses import Mailbox, mailboxes, one_line, pattern

TIMEOUT = 10.0

tls = cache(ssl.create_default_context)


class Server(BaseModel):
    model_config = ConfigDict(extra="forbid")

    host: str
    port: int | None = Field(None, gt=0, lt=65536)
    security: Literal["tls", "starttls"] | None = None

    @property
    def starttls(self) -> bool:
        return self.security == "starttls" if self.security else self.port in (25, 143, 587)

    @contextmanager
    def reaching(self, key: str) -> Iterator[None]:
        """Explains a failed handshake, which trying again would not mend."""
        try:
            yield
        except ssl.SSLCertVerificationError as error:
            problem = f"the certificate of {self.host} is not trusted ({error.verify_message})"
            raise SkillError(f"{problem}; the operator must check config.{key}.host", "unavailable") from None
        except ssl.SSLError as error:
            if error.reason != "WRONG_VERSION_NUMBER":
                raise
            raise self.without_tls(key) from None

    def without_tls(self, key: str) -> SkillError:
        fix = f"the operator must check config.{key}.port and config.{key}.security"
        return SkillError(f"{self.host} did not offer TLS, so nothing was sent to it; {fix}", "unavailable")


class Settings(BaseModel):
    address: str
    username: Annotated[str, AfterValidator(one_line)] | None = None
    password: SecretStr | None = None
    smtp: Server | None = None
    imap: Server | None = None
    allowed_recipients: list[Annotated[str, AfterValidator(pattern)]] = []

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(mailboxes(self.address)) != 1:
            raise ValueError("address is the one address that mail is sent from")
        if not (self.smtp or self.imap):
            raise ValueError("set smtp.host to send mail, imap.host to read it, or both")
        if self.imap and not self.password:
            raise ValueError("imap needs a password")
        if "\n" in self.login[1] or "\r" in self.login[1]:
            raise ValueError("the password holds a line break")
        return self

    @property
    def sender(self) -> Mailbox:
        return mailboxes(self.address)[0]

    @property
    def login(self) -> tuple[str, str]:
        return self.username or self.sender.address, self.password.get_secret_value() if self.password else ""


def refused_login(server: Server, answer: object) -> SkillError:
    return SkillError(f"{server.host} refused the login ({answer}); the operator must check it", "denied")
