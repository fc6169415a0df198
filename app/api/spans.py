"""A generation as an OpenTelemetry span, by the GenAI conventions. It holds no prompt, reply or key.

The SDK reads the OTEL_* variables itself. It is large, so this module is imported only when traces are on.
"""

import os
import time
from dataclasses import dataclass
from importlib.metadata import version
from urllib.parse import urlsplit

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import Span, SpanKind, StatusCode, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from ..adapters.fields import max_tokens_of
from ..errors import Headers
from ..generation.turn import Turn
from ..jsonio import Json
from ..logs import printable

_W3C = TraceContextTextMapPropagator()
_TRACE_HEADERS = (b"traceparent", b"tracestate")
_SAMPLING = ("temperature", "top_p", "top_k", "frequency_penalty", "presence_penalty", "seed")
#: The attribute for each field of the log line, and for the ids.
_ATTRIBUTES = {
    "prompt_tokens": "gen_ai.usage.input_tokens",
    "cached_tokens": "gen_ai.usage.cache_read.input_tokens",
    "completion_tokens": "gen_ai.usage.output_tokens",
    "reasoning_tokens": "gen_ai.usage.reasoning.output_tokens",
    "reply_id": "gen_ai.response.id",
    "error": "error.type",
    "status": "http.response.status_code",
    **{name: f"thinkproxy.{name}" for name in ("api", "request_id", "caller", "ending", "repairs", "source")},
}
_MAX_TEXT = 200


@dataclass
class GenerationSpan:
    _span: Span
    _began: int

    def end(self, turn: Turn | None, fields: Json) -> None:
        """`fields` are those of the log line."""
        span = self._span
        if span.is_recording():
            attributes = {name: fields.get(field) for field, name in _ATTRIBUTES.items()}
            attributes |= {f"thinkproxy.tool_calls.{name}": count for name, count in fields.get("calls", {}).items()}
            if turn:
                attributes |= _of_request(turn) | _of_reply(turn)
                span.update_name(f"chat {printable(turn.model_name)}".strip())
            for name, value in attributes.items():
                if (safe := _safe(value)) is not None:
                    span.set_attribute(name, safe)
            for event in "first_thought", "first_answer":
                if (wait := fields.get(f"{event}_ms")) is not None:
                    span.add_event(event, timestamp=min(self._began + wait * 10**6, time.time_ns()))
            if "error" in fields:
                span.set_status(StatusCode.ERROR)
        span.end()


class Tracer:
    """Its provider is its own, so an application that embeds the proxy keeps the global one."""

    def __init__(self) -> None:
        is_named = os.environ.get("OTEL_SERVICE_NAME") or "service.name" in os.getenv("OTEL_RESOURCE_ATTRIBUTES", "")
        resource = Resource.create({} if is_named else {"service.name": "thinkproxy"})
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("thinkproxy", version("thinkproxy"))

    def begin(self, headers: Headers) -> tuple[GenerationSpan, Headers]:
        """A child of the client's span, and the client's headers as they make the upstream's span a child of ours."""
        given = {name.decode(): value.decode("latin-1") for name, value in headers if name in _TRACE_HEADERS}
        began, onward = time.time_ns(), dict[str, str]()
        span = self._tracer.start_span(
            "chat", _W3C.extract(given), SpanKind.CLIENT, {"gen_ai.operation.name": "chat"}, start_time=began
        )
        _W3C.inject(onward, set_span_in_context(span))
        others = [header for header in headers if header[0] not in _TRACE_HEADERS]
        return GenerationSpan(span, began), others + [(name.encode(), value.encode()) for name, value in onward.items()]

    def close(self) -> None:
        """Sends what is left, and may block."""
        self._provider.shutdown()


def _of_request(turn: Turn) -> Json:
    request = turn.intent.request
    numbers = {name: request.get(name) for name in _SAMPLING}
    numbers |= {"max_tokens": max_tokens_of(request), "choice.count": request.get("n")}
    attributes: Json = {name: value for name, value in numbers.items() if isinstance(value, int | float)}
    attributes |= {"model": turn.intent.alias or request.get("model"), "stream": turn.intent.streams}
    return {f"gen_ai.request.{name}": value for name, value in attributes.items()}


def _of_reply(turn: Turn) -> Json:
    if not (turn.upstream and turn.pipeline):
        return {}
    url = urlsplit(turn.upstream.endpoint.url)
    return {
        "gen_ai.provider.name": turn.adapter.traits.name,
        "gen_ai.response.model": turn.model_name,
        "gen_ai.response.finish_reasons": [choice.finish for choice in turn.pipeline.choices if choice.finish],
        "server.address": url.hostname,
        "server.port": url.port or (443 if url.scheme == "https" else 80),
    }


def _safe(value: object) -> str | float | list[str] | None:
    """One value that cannot be encoded, such as a lone surrogate, would cost a batch of other callers' spans."""
    if isinstance(value, str):
        return printable(value[:_MAX_TEXT])
    if isinstance(value, list):
        return [printable(item[:_MAX_TEXT]) for item in value if isinstance(item, str)] or None
    return value if isinstance(value, int | float) and abs(value) < 1 << 63 else None
