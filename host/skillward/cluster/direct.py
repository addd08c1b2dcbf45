"""What `actor.call.remote(sealed)` and `ray.get` come to, without layers that cost a tenth of a call.

These are Ray's private names, so the extra pins its version.
"""

from contextlib import nullcontext
from typing import Any

from ray import _raylet
from ray._common.signature import DUMMY_TYPE
from ray._private import worker
from ray._private.ray_constants import OBJECT_METADATA_TYPE_RAW
from ray.exceptions import GetTimeoutError

_driver: Any = worker.global_worker
_MOMENT = 5  # milliseconds, for which a call's first note may be kept waiting


def submit(actor: Any, sealed: bytes, group: bytes) -> Any:
    """Ray must never make a call twice, so it has no retries."""
    target = actor._ray_actor_language, actor._ray_actor_id, actor._ray_function_descriptor["call"]
    # No name, one result, no retries of any kind, no CPUs; not a generator; no events, tensors or labels.
    options = "", 1, 0, False, None, 0, group, -1, 1, False, None, None
    return _driver.core_worker.submit_actor_task(*target, [DUMMY_TYPE, sealed], *options)[0]


def fetch(reference: Any) -> memoryview | None:
    """The answer, if it comes in a moment and is no error. That spares it a turn in a thread of Ray's."""
    try:
        ((data, kind, _),) = _driver.core_worker.get_objects([reference], _MOMENT)
    except GetTimeoutError:
        return None
    return memoryview(data) if kind == OBJECT_METADATA_TYPE_RAW else None


def lighten_calls() -> None:
    """For an actor. Around each call, Ray would rename its process and turn off Ray Client, which ours never uses."""
    worker._changeproctitle = _raylet.disable_client_hook = lambda *_: nullcontext()  # type: ignore[assignment, attr-defined]
