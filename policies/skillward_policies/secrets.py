"""How a policy says where a secret is kept. It never holds the value."""

from collections.abc import Callable
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, ValidationError, ValidationInfo, model_validator

from skillward_policies.fields import AnyPath, HostRule, Table, key
from skillward_policies.hosts import UNIX


class SecretSource(Table):
    env: str | None = key(None, "The secret is this environment variable of the host.")
    file: AnyPath | None = key(None, "Or this file, which is then hidden from every skill.")
    keyring: Annotated[str, Field(pattern="^.+/.+$")] | None = key(None, "Or `SERVICE/USER` in the keyring.")
    callback: str | None = key(None, "Or what the application's callback gives for this name and user.")

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if sum(getattr(self, name) is not None for name in SecretSource.model_fields) != 1:
            raise ValueError(f"a secret needs exactly one of {', '.join(SecretSource.model_fields)}")
        return self


class BrokeredSecret(SecretSource):
    host: HostRule = key(..., "The host whose `ctx.http` requests get the secret.")
    header: Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")] | None = key(None, "It goes in this header.")
    query: str | None = key(None, "Or in this query parameter.")
    prefix: str = key("", 'Text to put before it, such as `"Bearer "`.')

    @model_validator(mode="after")
    def _one_place(self) -> Self:
        if (self.header is None) == (self.query is None):
            raise ValueError("a secret needs either header or query; to hand it to the skill, put it in config")
        if "*" in self.host or "/" in self.host or self.host.startswith(UNIX):
            raise ValueError("a secret is for one named host, with no wildcard")
        return self


def _find_sources(value: Any, info: ValidationInfo) -> Any:
    if isinstance(value, list):
        return [_find_sources(item, info) for item in value]
    if not isinstance(value, dict):
        return value
    if value.keys() == {"literal"}:
        return value["literal"]
    if len(value) == 1 and value.keys() <= SecretSource.model_fields.keys():
        try:
            return SecretSource.model_validate(value, context=info.context)
        except ValidationError:
            raise ValueError(f"{value} reads as a secret, and is not one; write {{ literal = ... }}") from None
    if "env" in value and value.keys() <= BrokeredSecret.model_fields.keys():
        raise ValueError(f"{value} reads as a secret that the skill must not hold; move it to `secrets`")
    return {name: _find_sources(item, info) for name, item in value.items()}


Setting = Annotated[Any, AfterValidator(_find_sources)]


def fill_in(value: Any, reveal: Callable[[SecretSource], object]) -> Any:
    """Settings with each secret source replaced by what `reveal` gives for it."""
    if isinstance(value, SecretSource):
        return reveal(value)
    if isinstance(value, dict):
        return {name: fill_in(item, reveal) for name, item in value.items()}
    return [fill_in(item, reveal) for item in value] if isinstance(value, list) else value
