"""The host's end of a channel, with the test as its worker."""

import asyncio
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from time import monotonic

import msgspec
import pytest

from skillward_plugins.protocol import Answer, Progress, Text
from skillward_sandbox.frames import encode
from skillward_sandbox.link import Link
from support import eventually


class Channel(socket.socket):
    """It calls `after` when a transfer has been made, which is where a signal's handler would run."""

    after = bool

    def sendmsg(self, *arguments):
        return (super().sendmsg(*arguments), self.after())[0]

    def recv_into(self, buffer):
        return (super().recv_into(buffer), self.after())[0]


@pytest.fixture
def ends():
    near, worker = socket.socketpair()
    worker.settimeout(10)
    with Channel(fileno=near.detach()) as channel, worker:
        yield Link(channel, msgspec.msgpack.Decoder(Answer).decode, 1 << 20), channel, worker


def interrupt():
    raise KeyboardInterrupt


def test_an_interrupted_frame_is_never_sent_twice(ends):
    link, channel, worker = ends
    channel.after = interrupt
    with pytest.raises(KeyboardInterrupt):
        link.request(1, bytearray(b"once"))
    channel.after = bool
    assert link.receive(link.request(2, bytearray(b"next")), monotonic() + 0.1) is None
    assert (worker.recv(100), worker.recv(100)) == (b"once", b"")


def test_an_answer_is_never_pieced_together_around_lost_bytes(ends):
    link, channel, worker = ends
    exchange, frame = link.request(1, bytearray(b".")), encode(Text(1, "a" * 100))
    worker.send(frame[:50])
    assert link.alive()
    with pytest.raises(TimeoutError):
        link.receive(exchange, monotonic() + 0.01)
    worker.send(frame[50:70])
    channel.after = interrupt
    with pytest.raises(KeyboardInterrupt):
        link.receive(exchange, monotonic() + 10)
    channel.after = bool
    assert link.receive(exchange, monotonic() + 0.1) is None


def test_a_signals_handler_can_close_it_in_the_middle_of_a_call(ends):
    link, channel, worker = ends
    exchange, channel.after = link.request(1, bytearray(b".")), link.close
    worker.send(b".")
    assert link.receive(exchange, monotonic() + 10) is None


def test_a_large_frame_that_was_left_to_another_writer_arrives(ends):
    link, channel, worker = ends
    large, writing, go = bytearray(3_000_000), threading.Event(), threading.Event()
    channel.after = lambda: writing.set() or go.wait(10)
    with ThreadPoolExecutor() as threads:
        other = threads.submit(link.post, bytearray(b"."))
        assert writing.wait(10)
        answer = threads.submit(link.receive, link.request(1, large), monotonic() + 10)
        eventually(link._reading.locked)
        go.set()
        other.result()
        left = len(large) + 1
        while left:
            left -= len(worker.recv(1 << 20))
        worker.send(encode(Text(1, "all of it")))
        assert answer.result().value == "all of it"


@pytest.mark.parametrize("on_loop", [False, True])
def test_a_slow_caller_loses_no_answer_and_gains_no_time(ends, on_loop):
    link, _, worker = ends

    def receive(exchange, seconds):
        deadline = monotonic() + seconds
        return asyncio.run(link.areceive(exchange, deadline)) if on_loop else link.receive(exchange, deadline)

    finished, endless = link.request(1, bytearray(b".")), link.request(2, bytearray(b"."))
    worker.send(encode(Progress(2, 1, None, "")) * 3 + encode(Progress(1, 1, None, "")) + encode(Text(1, "done")))
    assert not receive(finished, -1).final and receive(finished, -1).value == "done"
    assert not receive(endless, 10).final
    with pytest.raises(TimeoutError):
        receive(endless, -1)
