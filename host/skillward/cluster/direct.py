"""What `actor.call.remote(sealed)` and `ray.get` come to, without layers that cost a tenth of a call.

These are Ray's private names, so the extra pins its version.
"""

from collections.abc import Callable
from typing import Any

from ray._common.signature import DUMMY_TYPE
from ray._private.ray_constants import OBJECT_METADATA_TYPE_RAW
from ray._private.worker import global_worker
from ray.exceptions import GetTimeoutError

_MOMENT = 5  # milliseconds, for which a call's first note may be kept waiting


def submit(actor: Any, sealed: bytes, group: bytes) -> Any:
    """Ray must never make a call twice, so it has no retries."""
    target = actor._ray_actor_language, actor._ray_actor_id, actor._ray_function_descriptor["call"]
    # No name, one result, no retries of any kind, no CPUs; not a generator; no events, tensors or labels.
    options = "", 1, 0, False, None, 0, group, -1, 1, False, None, None
    return global_worker.core_worker.submit_actor_task(*target, [DUMMY_TYPE, sealed], *options)[0]


def deliver(reference: Any, post: Callable[[Any], None], *, may_block: bool) -> None:
    """Post the answer or Ray's error, now or later. A quick one is fetched here, which spares a thread's turn."""
    if may_block:
        try:
            ((data, kind, _),) = global_worker.core_worker.get_objects([reference], _MOMENT)
        except GetTimeoutError:
            kind = None
        if kind == OBJECT_METADATA_TYPE_RAW:
            return post(data.to_pybytes())
    reference._on_completed(post)
