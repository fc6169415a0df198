"""Which source a request gets, and what the proxy learns where a server shows no prompt."""

import json

import pytest

from support import CALL, CITY, OFF, SCHEMA, TEMPLATE, TOOLS, both_ways, command, eventually, proxy, source_of
from support.offline import CONTINUING, HELLO, model_of, plan_for, request_of
from support.rigs import standin
from support.rigs.standin import Script
from thinkproxy.app.adapters.constraints import constraint_of, has_grammar

ON = {"chat_template_kwargs": {"enable_thinking": True}}
PICTURE = {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]}
STRICT = [{"type": "function", "function": TOOLS[0]["function"] | {"strict": True}}]


@pytest.mark.parametrize(
    ("parses", "fields", "source"),
    [
        (False, {}, "raw"),
        (False, {"tools": TOOLS}, "completion"),
        (None, {}, "completion"),
        (True, {"max_completion_tokens": 9, "logprobs": False, "seed": 1}, "completion"),
        (True, {"cache_salt": "tenant"}, "fields"),
        (True, {"a_field_of_next_year": 1}, "fields"),
        (True, {"logprobs": True}, "fields"),
        (True, PICTURE, "fields"),
        (True, {"response_format": SCHEMA}, "fields"),
        (True, {"tools": STRICT}, "fields"),
    ],
)
def test_trtllm_serve_gets_its_own_prompt_only_where_nothing_is_lost(parses, fields, source):
    model = model_of(can=CONTINUING, parses=parses)
    request = request_of(plan_for(fields, model), model)
    assert request.reading.source == source
    if source == "completion":
        assert (request.body["add_special_tokens"], "messages" in request.body) == (False, False)
        assert request.body.get("max_tokens") == fields.get("max_completion_tokens")
    else:
        assert (HELLO | fields).items() <= request.body.items()


@pytest.mark.parametrize(("fields", "count"), [({}, 20), ({"top_logprobs": 3}, 3)])
def test_llama_servers_completions_give_as_many_logprobs_as_its_chat(fields, count):
    assert (
        model_of(server="llama-server").adapter.as_completion(HELLO | fields | {"logprobs": True})["n_probs"] == count
    )


@both_ways
def test_nothing_is_lost_to_trtllm_serves_parsers(upstream, start, stream):
    upstream.parser, upstream.template = "awaits-opener", source_of()
    upstream.fields = standin.TRTLLM_FIELDS | {"thinking_token_budget"}
    client, upstream.script = start(), "Write <think> first."
    assert client.ask(stream, **OFF).fields == ("", "Write <think> first.")
    upstream.script = f"Look.</think>```\n{CALL}\n```\nSo:\n{CALL}\nDone."
    reply = client.ask(stream, tools=TOOLS)
    assert (reply.content.split(), len(reply.calls)) == (f"```\n{CALL}\n```\nSo: Done.".split(), 1)
    assert '"strict": null' in upstream.sent["prompt"]  # as the server hands its tools to a template


def lengths(upstream, chat, completion):
    """The server counts its prompts with these functions of the request, and has no fingerprint."""

    def counting(count):
        def answer(got):
            script = upstream.probe_script(got.body) if standin.is_probe(got.body) else "Hi"
            choice = {"message": {"content": script}, "text": script, "finish_reason": "stop"}
            return 200, {"choices": [choice], "usage": {"prompt_tokens": count(got.body)}}

        return answer

    upstream.routes |= {"/v1/chat/completions": counting(chat), "/v1/completions": counting(completion)}


def thinks_unless_off(request):
    return "OK" if request.get("chat_template_kwargs") == OFF["chat_template_kwargs"] else "Hm.</think>OK"


@pytest.mark.parametrize(
    ("with_tools", "says", "route"),
    [
        (9, thinks_unless_off, "/v1/completions"),
        (10, thinks_unless_off, "/v1/chat/completions"),
        (9, lambda _: "OK", "/v1/chat/completions"),
        (9, lambda _: "Hm.</think>OK", "/v1/chat/completions"),
    ],
    ids=["alike", "tools differ", "never open", "never closed"],
)
def test_a_local_prompt_is_sent_only_once_it_is_proved(upstream, start, with_tools, says, route):
    upstream.probe_script = says
    lengths(upstream, lambda body: with_tools if "tools" in body else 9, lambda _: 9)
    start().post(tools=TOOLS)
    assert upstream.chats[-1].path == route


def test_another_fingerprint_disproves_a_template(upstream, start):
    upstream.template = source_of().replace("You may call", "You can call")
    start().post(tools=TOOLS)
    assert upstream.chats[-1].path == "/v1/chat/completions"


def test_a_proof_that_has_failed_proves_nothing(upstream, start):
    upstream.template = source_of()
    upstream.routes["/v1/completions"] = lambda _: (503, {})
    assert start(wait_for="metrics").ask(tools=TOOLS).fields == ("Add them.", "It is 4.")
    assert [got.path for got in upstream.chats] == ["/v1/chat/completions"]


def test_a_proof_ends_when_the_server_has_another_template(upstream, start):
    upstream.template = source_of()
    (client := start()).post(tools=TOOLS)
    assert upstream.chats[-1].path == "/v1/completions"
    upstream.template = source_of().replace("You may call", "You can call")  # with no outage, as behind a balancer
    eventually(lambda: client.post(tools=TOOLS).is_success and upstream.chats[-1].path == "/v1/chat/completions", 20)


def test_a_completions_route_that_has_gone_gives_way_to_chat(upstream, start):
    upstream.template = source_of()
    client, upstream.routes["/v1/completions"] = start(), lambda _: (404, {})
    assert [client.ask(tools=TOOLS).fields for _ in range(3)] == [("Add them.", "It is 4.")] * 3
    assert [got.path for got in upstream.chats].count("/v1/completions") == 2


@both_ways
@pytest.mark.parametrize("parser", [None, "awaits-opener", "starts-inside"])
def test_without_a_template_the_model_shows_how_each_prompt_ends(upstream, start, parser, stream):
    def is_on(request):
        kwargs = request.get("chat_template_kwargs") or {}
        return kwargs.get("enable_thinking") or kwargs.get("thinking_mode") == "deep"

    upstream.parser, answer = parser, 'It ends at "</think>".' if parser is None else "Oui."
    upstream.probe_script = lambda request: "Easy.</think>OK" if is_on(request) else "OK"
    upstream.script = lambda request: f"Okay.</think>{answer}" if is_on(request) else answer
    client = start(template=None)
    for fields in ON, {"chat_template_kwargs": {"thinking_mode": "deep", "date": "today"}}:
        assert client.ask(stream, **fields).fields == ("Okay.", answer)
    for fields in OFF, {}:
        assert client.ask(stream, **fields).fields == ("", answer)
    assert client.metric('prompt_states_total{source="probe"') == 4


@pytest.mark.parametrize("role", ["system", "user"])
def test_without_a_template_a_switch_in_the_text_is_probed_too(upstream, start, role):
    def answer(request):
        is_off = any(message["role"] == role and "/no_think" in message["content"] for message in request["messages"])
        return "OK" if is_off else "Hm.</think>OK"

    upstream.script = upstream.probe_script = answer
    client, messages = start(template=None), [{"role": role, "content": "Be brief. /no_think"}]
    assert client.ask(True, messages=messages + HELLO["messages"] * (role == "system")).fields == ("", "OK")
    assert client.ask(True).fields == ("Hm.", "OK")


@pytest.mark.parametrize(
    "fields", [{"continue_final_message": True}, {"add_generation_prompt": False}, {"chat_template": "{{ messages }}"}]
)
def test_a_probe_says_nothing_of_a_prompt_that_the_client_ends(upstream, start, fields):
    upstream.owner, upstream.fields = "somebody", None
    upstream.probe_script, upstream.script = "Easy.</think>OK", " is Paris, of course."
    messages = [*HELLO["messages"], {"role": "assistant", "content": "The capital"}]
    assert start(template=None).ask(messages=messages, max_tokens=2, **fields).fields == ("", " is Paris")


@both_ways
def test_without_a_template_a_stop_string_spares_the_thought_of_a_model_that_was_seen_to_think(upstream, start, stream):
    upstream.parser, upstream.probe_script = "starts-inside", "Easy.</think>OK"
    upstream.script = "Say END.</think>4 END more"
    assert start(template=None).ask(stream, stop="END").fields == ("Say END.", "4 ")


@both_ways
@pytest.mark.parametrize(
    ("shown", "script", "fields", "route"),
    [
        ("Easy.</think>OK", "Add.</think>4", ("Add.", "4"), "/v1/chat/completions"),
        ("<think>Easy.</think>OK", "It is 4.", ("", "It is 4."), "/v1/completions"),
        ("OK", "It is 4.", ("", "It is 4."), "/v1/completions"),
    ],
    ids=["thinks with no start marker", "writes one", "does not think"],
)
def test_a_parser_stays_where_it_alone_sees_the_thought(upstream, start, write, stream, shown, script, fields, route):
    upstream.parser, upstream.probe_script, upstream.script = "starts-inside", shown, script
    upstream.template = source_of().replace('{{- "<think>\\n" -}}', "").replace("enable_thinking is defined", "false")
    assert start(template=write("undecided.jinja", upstream.template)).ask(stream).fields == fields
    assert upstream.chats[-1].path == route


def test_a_setting_is_probed_once_and_without_the_clients_other_kwargs(upstream, start):
    client = start(template=None)
    before = len(upstream.received)
    for day in range(3):
        client.ask(chat_template_kwargs={"thinking": True, "date": day})
    posted = [got.body for got in upstream.received[before:] if got.data]
    assert [body["chat_template_kwargs"] for body in posted if standin.is_probe(body)] == [{"thinking": True}]


@both_ways
def test_traffic_corrects_what_a_probe_has_shown_and_can_take_that_back(upstream, start, stream):
    client = start(template=None)
    first = client.ask(stream).fields
    assert first == (("", "Add them.\n</think>\n\nIt is 4.") if stream else ("Add them.", "It is 4."))
    assert client.ask(True).fields == ("Add them.", "It is 4.")
    upstream.script = "Plain."
    assert [client.ask(True).fields for _ in range(2)] == [("Plain.", "Plain."), ("", "Plain.")]
    assert client.ask(True, **OFF).fields == ("", "Plain.")


def test_one_unclosed_thought_does_not_undo_a_probe(upstream, start):
    upstream.probe_script = "Easy.</think>OK"
    client, upstream.script = start(template=None), Script("Plain.")
    client.ask(True)
    upstream.script = "Hm.</think>Hi"
    assert client.ask(True).fields == ("Hm.", "Hi")


def test_doctor_says_how_the_state_was_learned(upstream):
    upstream.probe_script = thinks_unless_off
    report = json.loads(command("doctor", "--upstream", upstream.url, "--json").stdout)
    assert report["shown_states"] == "default: open, thinking on: open, thinking off: undecided"


def tag(**fields):
    return {"response_format": {"type": "structural_tag", **fields}}


THOUGHT = {"type": "tag", "begin": "", "content": {"type": "any_text"}, "end": "</think>"}
DOCUMENT = {"type": "json_schema", "json_schema": CITY}


@pytest.mark.parametrize(
    ("fields", "constraint"),
    [
        (tag(format=DOCUMENT), "json"),
        ({"structured_outputs": {"structural_tag": json.dumps({"format": DOCUMENT})}}, "json"),
        (tag(format={"type": "regex", "pattern": "yes|no"}), "other"),
        (tag(format={"type": "sequence", "elements": [THOUGHT, DOCUMENT]}), None),
        (tag(structures=[], triggers=["<call>"]), None),
    ],
)
def test_a_structural_tag_without_free_text_forbids_thinking(fields, constraint):
    assert (constraint_of(fields), has_grammar(fields)) == (constraint, True)


@pytest.mark.parametrize("reads_them", [True, False])
def test_guided_fields_bind_only_on_a_vllm_that_reads_them(reads_them):
    with standin.serve(owner="vllm", fields=None) as server:
        refusal = Script(raw=b"HTTP/1.1 400 No\r\n\r\n{}")
        server.probe_script = lambda request: refusal if reads_them and "guided_choice" in request else "Hi"
        server.script = "yes" if reads_them else "Hm.</think>yes"
        with proxy(server.url, template=TEMPLATE) as client:
            reply = client.ask(True, guided_regex="yes|no")
    assert (reply.fields, reply.ignored) == ((("", "yes"), None) if reads_them else (("Hm.", "yes"), "guided_regex"))
