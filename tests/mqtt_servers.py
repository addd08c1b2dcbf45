"""An MQTT broker on loopback, and a client for playing the device."""

import os
import queue
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

from paho.mqtt.client import CallbackAPIVersion, Client

from support import eventually


@contextmanager
def mosquitto(port=None, settings="allow_anonymous true"):
    """Yields its port. To restart it, open another with that port. `settings` are lines of its configuration."""
    if port is None:
        with socket.create_server(("127.0.0.1", 0)) as placeholder:
            port = placeholder.getsockname()[1]
    program = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")

    def listening():
        assert server.poll() is None, "mosquitto ended"
        with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
            return True

    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "mosquitto.conf")).write_text(f"user root\nlistener {port} 127.0.0.1\n{settings}\n")
        with subprocess.Popen([program, "-c", file], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
            try:
                eventually(listening)
                yield port
            finally:
                server.terminate()


@contextmanager
def mqtt_peer(port, topic):
    """Yields `say(topic, payload, retain=False)`, and `hear()`, which gives the next (topic, text) under `topic`."""
    client, heard = Client(CallbackAPIVersion.VERSION2), queue.Queue()
    client.on_subscribe = lambda *_: heard.put(None)
    client.on_message = lambda _, __, message: heard.put((message.topic, message.payload.decode()))
    client.connect("127.0.0.1", port)
    client.subscribe(topic)
    client.loop_start()
    try:
        heard.get(timeout=20)
        yield (
            lambda topic, payload, retain=False: client.publish(topic, payload, 1, retain).wait_for_publish(20),
            lambda: heard.get(timeout=20),
        )
    finally:
        client.disconnect()
        client.loop_stop()
