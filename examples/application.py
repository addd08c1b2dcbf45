"""A host application. Run it after `pip install . ./examples/thermostat`."""

import asyncio
from pathlib import Path

from skillward import Host


async def main() -> None:
    async with Host(Path(__file__).with_name("policy.toml")) as host:
        print("Tools for the model:", ", ".join(tool.name for tool in host.tools()))

        async with host.conversation(user="u1") as chat:
            results = await asyncio.gather(
                chat.acall("thermostat_recommend", {"temperature": 31}),
                chat.acall("shell_exec", {"command": "grep -n warm rooms.txt"}),
                chat.acall("files_read", {"path": "../policy.toml"}),
            )
        for result in results:
            print(result.error.code if result.error else "ok", result.text, sep=": ")


asyncio.run(main())
