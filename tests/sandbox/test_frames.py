import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skillward.result import from_answer
from skillward.workers import decode_answer
from skillward_plugins.protocol import Binary, Failure, Json, Stopped, Text
from skillward_sandbox.frames import Decoder, Oversized, Violation, encode

ids = st.integers(0, 2**63)
answers = st.one_of(
    st.builds(Text, ids, st.text() | st.integers(65_000, 140_000).map("x".__mul__)),
    st.builds(Json, ids, st.binary(), st.none() | st.text(), st.booleans()),
    st.builds(Binary, ids, st.binary(), st.just("image/png")),
    st.builds(Failure, ids, st.just("denied"), st.text()),
    st.builds(Stopped, ids, st.booleans()),
)


def feed(decoder, data, step):
    messages, view = [], memoryview(bytes(data))
    while view:
        size = min(step, len(decoder.space), len(view))
        assert size > 0
        decoder.space[:size] = view[:size]
        messages += decoder.commit(size)
        view = view[size:]
    return messages


@given(st.lists(answers, max_size=5), st.sampled_from([1, 3, 4, 5, 1000, 65_536, 10**6]))
def test_messages_survive_any_split(messages, step):
    data = b"".join(map(encode, messages))
    assert feed(Decoder(decode_answer, 200_000), data, max(step, len(data) // 2000)) == messages


@settings(max_examples=1000)
@given(answers, st.lists(st.tuples(st.integers(0, 60), st.binary(max_size=3)), max_size=4), st.binary())
def test_damage_gives_a_violation_or_a_message_and_nothing_else(message, edits, junk):
    data = encode(message)
    for at, replacement in edits:
        data[at : at + 1] = replacement
    decoder = Decoder(decode_answer, 200_000)
    try:
        decoded = feed(decoder, data + junk, 10**6)
    except Violation:
        with pytest.raises(Violation):
            decoder.commit(0)
        return
    assert len(decoder.space) <= 200_000
    for answer in decoded:
        try:
            assert isinstance(from_answer(answer).text, str)
        except ValueError:
            assert isinstance(answer, Json | Failure | Stopped)


def test_an_oversized_frame_is_refused_from_its_length_alone():
    with pytest.raises(Oversized):
        feed(Decoder(decode_answer, 1000), struct.pack("<I", 1000), 4)
