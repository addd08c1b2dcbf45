import asyncio

import httpx2
import pytest

from skillward import CommandResult, SkillError
from skillward.testing import FakeContext


def test_it_answers_from_the_test_and_keeps_what_was_asked(tmp_path):
    done = CommandResult(exit_code=0, stdout="out", stderr="")
    ctx = FakeContext(
        tmp_path, user="u1", on_run=lambda _: done, on_request=lambda r: httpx2.Response(200, text=r.url.path)
    )
    ctx.progress(1, 2)
    assert (ctx.run(["git"]), asyncio.run(ctx.shell("ls"))) == (done, done)
    assert (ctx.commands, ctx.reports) == ([["git"], "ls"], [(1, 2, "")])
    assert ctx.http.get("https://api.test/x").text == "/x"
    assert ctx.state_dir.is_dir() and ctx.path("a", write=True) == ctx.base_path / "a"
    with pytest.raises(SkillError, match="outside the grant"):
        ctx.path("../a")
