"""Spans, as a collector receives them, and the request's id."""

import subprocess
import sys

import anthropic
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from support import CALL, TEMPLATE, TOOLS, proxy, source_of
from support.rigs import standin
from support.rigs.standin import Script
from thinkproxy.app.api.tracing import open_tracer

TRACE, PARENT = "ab" * 16, "cd" * 8
HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture
def traced(upstream, stack, monkeypatch):
    """Gives the spans of what `work` asks of a proxy, which sends them as it shuts down."""
    collector = stack.enter_context(standin.serve())
    collector.routes["/v1/traces"] = lambda _: (200, b"")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")

    def spans_of(work):
        with proxy(upstream.url, template=TEMPLATE) as client:
            work(client)
        batches = [ExportTraceServiceRequest.FromString(got.data) for got in collector.received]
        return [span for batch in batches for span in batch.resource_spans[0].scope_spans[0].spans]

    return spans_of


def attributes_of(span):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in span.attributes}


def test_a_generation_is_a_span_between_the_clients_and_the_servers(traced, upstream):
    upstream.script = standin.Script("A private plan.</think>" + CALL, extra={"id": "chatcmpl-7"})
    headers = {"traceparent": f"00-{TRACE}-{PARENT}-01", "tracestate": "a=b", "authorization": "Bearer private"}
    [span] = traced(lambda client: client.post(headers=headers, stream=True, tools=TOOLS, temperature=0.5))
    assert (span.name, span.trace_id.hex(), span.parent_span_id.hex()) == ("chat m", TRACE, PARENT)
    onward = upstream.chats[-1].headers
    assert (onward["traceparent"], onward["tracestate"]) == (f"00-{TRACE}-{span.span_id.hex()}-01", "a=b")
    expected = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "trtllm-serve",
        "gen_ai.request.model": "m",
        "gen_ai.request.temperature": 0.5,
        "gen_ai.response.id": "chatcmpl-7",
        "gen_ai.usage.input_tokens": 9,
        "thinkproxy.tool_calls.valid": 1,
        "thinkproxy.request_id": onward["x-request-id"],
    }
    assert attributes_of(span).items() >= expected.items()
    assert [event.name for event in span.events] == ["first_thought", "first_answer"]
    assert all(span.start_time_unix_nano <= event.time_unix_nano <= span.end_time_unix_nano for event in span.events)
    assert [text for text in ("private", "Hello", "Oslo") if text in str(span)] == []


def test_a_failure_is_marked_without_its_message(traced, upstream):
    upstream.script = Script(raw=b"HTTP/1.1 500 No\r\nContent-Length: 7\r\n\r\nprivate")
    [span] = traced(lambda client: client.post())
    assert (span.status.code, attributes_of(span)["error.type"]) == (span.status.STATUS_CODE_ERROR, "upstream_error")
    assert "private" not in str(span)


def test_only_sampled_generations_are_spans(traced):
    def work(client):
        client.post(headers={"traceparent": f"00-{TRACE}-{PARENT}-00"})
        client.post("/v1/messages/count_tokens", messages=HELLO)
        client.openai.models.list()
        client.post("/v1/responses", input="Hello", headers={"traceparent": "nonsense"})

    assert [attributes_of(span)["thinkproxy.api"] for span in traced(work)] == ["responses"]


def test_values_that_cannot_be_encoded_cost_no_span(traced):
    body = rb'{"model": "\ud800", "seed": 100000000000000000000, "top_k": "private", "messages": [{"role": "user"}]}'
    [span] = traced(lambda client: client.openai.post("/chat/completions", cast_to=object, content=body))
    assert attributes_of(span)["gen_ai.request.model"] == r"\ud800"
    assert "private" not in str(span)


@pytest.mark.parametrize(
    ("name", "value"), [("SDK_DISABLED", "TRUE"), ("TRACES_EXPORTER", "none"), ("EXPORTER_OTLP_PROTOCOL", "grpc")]
)
def test_variables_that_turn_traces_off(monkeypatch, caplog, name, value):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:1")
    monkeypatch.setenv(f"OTEL_{name}", value)
    assert (open_tracer(), "Give http/protobuf" in caplog.text) == (None, value == "grpc")


def test_the_sdk_is_not_loaded_while_traces_are_off():
    program = "import sys, thinkproxy.app as a; a.create_app(upstream='http://127.0.0.1:1'); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()
    assert ("thinkproxy.app.api.tracing" in modules, "opentelemetry.sdk" in modules) == (True, False)


def test_the_requests_id_reaches_the_server_and_anthropics_sdk(client, upstream):
    sdk = anthropic.Anthropic(base_url=client.url, api_key="k", max_retries=0)
    message = sdk.messages.create(model="m", max_tokens=99, messages=HELLO)
    assert message._request_id == upstream.chats[-1].headers["x-request-id"]
    assert client.post("/v1/messages", headers={"x-request-id": "refused"}).headers["request-id"] == "refused"


def test_a_body_that_names_its_request_keeps_that_name(client, upstream):
    upstream.fields = None
    client.post(request_id="mine")
    assert "x-request-id" not in upstream.chats[-1].headers


def test_a_turns_second_request_has_an_id_of_its_own(start, upstream):
    upstream.template = source_of()
    upstream.routes["/_internal/tokenize"] = lambda got: (200, {"tokens": [1] * len(got.body["prompt"].split())})
    start().post(thinking_token_budget=1, headers={"x-request-id": "ours"})
    assert [got.headers["x-request-id"] for got in upstream.chats] == ["ours", "ours-2"]
