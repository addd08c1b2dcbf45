"""The building's side: an MQTT broker on loopback, and a simulated thermostat that talks to it."""

import asyncio
import json
import os
import shutil
import socket
import subprocess
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import aiomqtt


@asynccontextmanager
async def broker(folder: Path) -> AsyncIterator[int]:
    """Yields its port."""
    if not (program := shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")):
        raise SystemExit("This example needs the MQTT broker mosquitto: apt install mosquitto")
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        port = placeholder.getsockname()[1]
    (settings := folder / "mosquitto.conf").write_text(
        f"listener {port} 127.0.0.1\nallow_anonymous true\nlog_type error"
    )
    with subprocess.Popen([program, "-c", settings]) as server:
        try:
            while server.poll() is None:
                with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
                    break
                await asyncio.sleep(0.02)
            yield port
        finally:
            server.terminate()


@asynccontextmanager
async def thermostat(port: int, temperature: float) -> AsyncIterator[None]:
    """It obeys any target, as cheap devices do, and its room follows at once."""

    async def report(celsius: float) -> None:
        status = json.dumps({"temperature": celsius, "target": celsius})
        await client.publish("building/lobby/status", status, qos=1, retain=True)

    async def obey() -> None:
        async for message in client.messages:
            await report(celsius := json.loads(message.payload)["celsius"])
            await client.publish("building/lobby/reached", celsius)

    async with aiomqtt.Client("127.0.0.1", port) as client:
        await client.subscribe("building/lobby/set/target")
        await report(temperature)
        task = asyncio.create_task(obey())
        try:
            yield
        finally:
            task.cancel()
