"""The lobby is too warm. An agent inspects it, sets the thermostat and schedules the night, all over MCP.

`inspect` stands in for the model: it makes the calls that inspection/SKILL.md asks for.
"""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path
from typing import Any

import lobby
from mcp import Client, StdioServerParameters

HERE = Path(__file__).resolve().parent
ON_PORT = """
version = 1
extends = [{policy}]

[skills.device]
hosts.allow = ["127.0.0.1:{port}"]
config.port = {port}
"""


async def inspect(client: Client) -> None:
    async def call(tool: str, /, **arguments: Any) -> Any:
        result = await client.call_tool(tool, arguments)
        print(">", tool, *(f"{name}={json.dumps(value)}" for name, value in arguments.items()))
        print(textwrap.indent(result.content[0].text.strip(), "    "))
        data = result.structured_content or {"result": result.content[0].text}
        return data.get("result", data)

    print("\n# The agent reads how to inspect a room")
    await call("use_skill", skill="inspection")

    print("\n# It reads the room, and asks the plugin for advice")
    state = await call("device_state")
    advice = await call("thermostat_recommend", temperature=state["temperature"]["value"])

    print("\n# A value outside the device's specification is refused, and so is a way around it")
    await call("device_set_target", celsius=5)
    await call("device_publish", topic="building/lobby/set/target", payload='{"celsius": 5}')

    print("\n# It applies the advice, and waits for the room")
    await call("device_set_target", celsius=advice)
    reached = await call("device_events", wait=20)

    print("\n# It schedules the night setting. Here night falls in a second")
    night = await call("read_skill_file", skill="inspection", path="references/night.json")
    await call("schedule_create", tool="device_set_target", arguments=json.loads(night), when="in 1 second")

    print("\n# The host makes that call by itself")
    await call("device_events", after=reached["events"][-1]["number"], wait=20)
    state = await call("device_state")
    print(f"\nThe lobby is at {state['temperature']['value']} °C.")


async def main(folder: Path) -> None:
    async with lobby.broker(folder) as port, lobby.thermostat(port, temperature=27.5):
        (folder / "policy.toml").write_text(ON_PORT.format(policy=json.dumps(str(HERE / "policy.toml")), port=port))
        skillward = ["-m", "skillward", "--policy", str(folder / "policy.toml")]
        environment = os.environ | {"SKILLWARD_HOME": str(folder / "state")}

        print("# The operator imports a SKILL.md, and serves the policy", flush=True)
        subprocess.run(
            [sys.executable, *skillward, "install", HERE / "inspection", "--yes"], env=environment, check=True
        )
        server = StdioServerParameters(command=sys.executable, args=[*skillward, "serve"], env=environment)
        async with Client(server) as client:
            print("Tools:", ", ".join(tool.name for tool in (await client.list_tools()).tools))
            await inspect(client)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(Path(folder)))
