"""A `Context` for plain unit tests."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from skillward.grants import limits_of
from skillward.home import folder_name
from skillward_plugins.context import Arguments, Context
from skillward_plugins.program import CommandResult
from skillward_plugins.protocol import Call, Caller, Start
from skillward_policies.grant import Grant
from skillward_policies.rules import SkillRules

if TYPE_CHECKING:
    import httpx2


class FakeContext(Context):
    """It starts no program and sends no request. A test supplies the answers, and reads what was asked.

    Args:
        folder: Gets `workspace`, which is the base path, and `state`.
        on_run: Given a program's arguments, or a shell line, returns its `CommandResult`.
        on_request: Given an `httpx2.Request`, returns its `httpx2.Response`.
    """

    def __init__(
        self,
        folder: Path,
        *,
        user: str | None = None,
        roles: Iterable[str] = (),
        on_run: Callable[[Sequence[str] | str], CommandResult] | None = None,
        on_request: "Callable[[httpx2.Request], httpx2.Response] | None" = None,
    ) -> None:
        self.base_path, state = folder.resolve() / "workspace", folder.resolve() / "state"
        for made in (self.base_path, state):
            made.mkdir(parents=True, exist_ok=True)
        self.on_run, self.on_request = on_run, on_request
        self.tools: dict[str, Callable[..., object]] = {}  # by name, those that `call` reaches
        self.reports: list[tuple[float, float | None, str]] = []
        self.commands: list[Sequence[str] | str] = []
        base = str(self.base_path)
        grant = Grant("skill", "the test", limits_of(SkillRules()), "write", base, write=frozenset([base]))
        caller = Caller(user, tuple(roles), "test", folder_name(user))
        super().__init__(Start(0, "skill", {}, grant, str(state), {}), Call(1, "tool", {}, caller), lambda _: None)

    def progress(self, done: float, total: float | None = None, message: str = "") -> None:
        self.reports.append((done, total, message))

    def run(self, argv: Arguments, **_: Any) -> CommandResult:
        return self._answer([os.fspath(word) for word in argv])

    async def arun(self, argv: Arguments, **_: Any) -> CommandResult:
        return self.run(argv)

    def call(self, tool: str, arguments: Mapping[str, object] = {}) -> Any:
        if tool not in self.tools:
            raise AssertionError(f"the tool called {tool}; add it to `tools` to answer it")
        return self.tools[tool](**arguments)

    async def acall(self, tool: str, arguments: Mapping[str, object] = {}) -> Any:
        return self.call(tool, arguments)

    async def shell(self, line: str) -> CommandResult:
        return self._answer(line)

    @property
    def http(self) -> "httpx2.Client":
        import httpx2

        return httpx2.Client(transport=httpx2.MockTransport(self._respond), follow_redirects=True)

    @property
    def ahttp(self) -> "httpx2.AsyncClient":
        import httpx2

        return httpx2.AsyncClient(transport=httpx2.MockTransport(self._respond), follow_redirects=True)

    def _answer(self, command: Sequence[str] | str) -> CommandResult:
        self.commands.append(command)
        if self.on_run is None:
            raise AssertionError(f"the tool ran {command!r}; set on_run to answer it")
        return self.on_run(command)

    def _respond(self, request: "httpx2.Request") -> "httpx2.Response":
        if self.on_request is None:
            raise AssertionError(f"the tool requested {request.url}; set on_request to answer it")
        import httpx2

        if not isinstance(response := self.on_request(request), httpx2.Response):
            raise TypeError("on_request must return an httpx2.Response, such as httpx2.Response(200, json=...)")
        return response
