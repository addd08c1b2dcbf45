"""`health`, and telling from the audit log who a skill keeps crashing for."""

import asyncio
import json

from skillward.audit import History
from skillward.crashes import crashing
from skillward.health import examine
from support import refusal, run, value

CRASH = "import os; os._exit(3)"


def test_the_command_checks_dependencies_and_hooks(project):
    project.plugin(
        "several",
        """
        import os

        def make(name, hook):
            return skill(name)(type("S", (), {"health": hook}))

        def sick(self) -> str:
            raise SkillError("no \\x1b[2J\\nfine  healthy")

        def where(self, ctx: Context) -> str:
            return f"{ctx.user} in {os.path.basename(os.getcwd())}"

        @hookimpl
        def skillward_skills():
            return [make("sick", sick), *(make(name, where) for name in ("tenants", "lacking", "theirs", "off"))]
        """,
    )
    project.write(
        "skills/manual/SKILL.md", "---\nname: manual\ndescription: A.\nprerequisites: {commands: [no-such-tool]}\n---\n"
    )
    secret = {"env": "NO_SUCH_KEY", "host": "example.com", "header": "X-Key"}
    lacking = {"level": "execute", "commands": {"allow": ["no-such-program"]}, "secrets": {"key": secret}}
    skills = {"sick": {}, "tenants": {"base_path": "ws/{tenant}"}, "lacking": lacking, "off": {"enabled": False}}
    project.policy(skills | {"manual": {}, "theirs": {"env": {"KEY": {"callback": "key"}}}})

    done = project.cli("health", "--json")
    found = {row["skill"]: (row["status"], " ".join(row["problems"])) for row in json.loads(done.stdout)}
    assert done.returncode == 1 and found.pop("theirs") == ("unchecked", "")
    reasons = {
        "sick": ["no "],
        "tenants": ["{tenant}"],
        "manual": ["no-such-tool"],
        "lacking": ["no-such-program", "NO_SUCH_KEY"],
    }
    assert found.keys() == reasons.keys()
    assert all(
        status == "unhealthy" and part in text for name, (status, text) in found.items() for part in reasons[name]
    )

    done = project.cli("health", "tenants", "--user", "u1", "--attribute", "tenant=acme")
    assert (done.returncode, done.stdout) == (0, "tenants  healthy    u1 in acme\n")
    done = project.cli("health", "sick")
    assert done.returncode == 1 and "no \\x1b[2J\n  | fine  healthy" in done.stdout


def test_one_users_crashes_are_not_everybodys(project):
    host = project.anything()
    one, other = host.conversation("u1"), host.conversation("u2")

    def status(user=None):
        return examine(host, "any", {"user": user})[0].status

    async def together():
        codes = ["import asyncio; await asyncio.sleep(20)"] * 5 + [CRASH]
        await one.acall("any_run", {"code": ""})
        return await asyncio.gather(*(one.acall("any_arun", {"code": code}) for code in codes))

    assert {result.error.code for result in asyncio.run(together())} == {"crashed"}
    assert not crashing(History(project.home))  # that was one crash
    for _ in range(4):
        refusal(run(one, CRASH), "crashed")
    assert (status(), status("u1")) == ("degraded", "unhealthy")
    refusal(run(other, CRASH), "crashed")
    assert status("u3") == "unhealthy"
    value(run(other, ""))
    (checkup,) = examine(host, None, {})
    assert checkup.status == "degraded" and checkup.problems[0].startswith("it keeps crashing for u1.")
