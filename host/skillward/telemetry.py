"""OpenTelemetry, by the GenAI conventions for tool calls. It is on once the application has set a provider.

Arguments, results and error messages may be private, so none is sent.
"""

import sys
from collections.abc import Coroutine
from time import monotonic
from typing import Any

from skillward.result import CODES, Result
from skillward.ticket import Ticket

_BUCKETS = [0.0000625 * 4**power for power in range(11)]  # the conventions' own begin at 10 ms, past most calls


def is_wanted() -> bool:
    """Without importing anything: whoever set a provider has imported its API."""
    for module, getter in (
        ("opentelemetry.trace", "get_tracer_provider"),
        ("opentelemetry.metrics", "get_meter_provider"),
    ):
        get = getattr(sys.modules.get(module), getter, None)
        if get and not type(get()).__module__.startswith(module):  # as the API's own stand-ins do
            return True
    return False


class Telemetry:
    def __init__(self) -> None:
        from opentelemetry import metrics, trace

        self._tracer, self._failed = trace.get_tracer("skillward"), trace.StatusCode.ERROR
        self._duration = metrics.get_meter("skillward").create_histogram(
            "gen_ai.execute_tool.duration",
            "s",
            "The duration of a tool call.",
            explicit_bucket_boundaries_advisory=_BUCKETS,
        )

    async def around(self, ticket: Ticket, call: Coroutine[Any, Any, Result]) -> Result:
        name, code = ticket.name[:100], "cancelled"
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": name,
            "gen_ai.tool.type": "function",
            "gen_ai.tool.call.id": ticket.id,
            "gen_ai.conversation.id": ticket.party.caller.conversation,
        }
        with self._tracer.start_as_current_span(
            f"execute_tool {name}", attributes=attributes, record_exception=False, set_status_on_exception=False
        ) as span:
            try:
                result = await call
                code = result.error.code if result.error else ""
                return result
            finally:
                # A model can make up any name, and a skill any code. Neither may add series without end.
                series = {"gen_ai.tool.name": name if ticket.route else "_OTHER", "gen_ai.tool.type": "function"}
                if ticket.route:
                    span.set_attribute("skillward.skill", ticket.route.skill.name)
                if code:
                    span.set_attribute("error.type", code)
                    span.set_status(self._failed)
                    series["error.type"] = code if code in CODES else "_OTHER"
                self._duration.record(monotonic() - ticket.began, series)
