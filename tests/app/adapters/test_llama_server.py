"""A real llama-server with a scripted model."""

import anthropic
import pytest

from support import CALL, CHAT, OFF, SCHEMA, TOOLS, both_ways, browser, differential, http, long_runs, proxy, source_of
from support.rigs import llama
from thinkproxy.app.adapters.llama_server import LlamaServer

CITY = '{"city": "Oslo"}'
SCRIPTS = {
    "[sum]": "Add.\n</think>\n\nIt is 4.",
    "[plain]": "It is 4.",
    "[silent]": "Add.</think>",
    "[call]": f"Look.\n</think>\n\n{CALL}",
    "[words]": f"Look.\n</think>\n\n{CALL}\nDone.",
    "[json]": f"Norway.\n</think>\n\n{CITY}",
    "[long]": "hm " * 300 + "</think>It is 4.",
    "[stop]": "Say END.</think>4 END and more",
    "[rest]": " add.</think>It is 4.",
    # These cues reach the prompt only where the proxy continues the turn.
    "hm hm hm": "It is 4.",
    "Norway.": CITY,
}
ALWAYS_OPEN = source_of().replace("enable_thinking is defined", "false")
UNDECIDED = source_of().replace("""{{- "<think>\\n" -}}""", "")
# With no trace of past reasoning in it, the server's parser does not recognise a template.
UNRECOGNISED = source_of("demo-text-switch")


@pytest.fixture(scope="module", params=[source_of(), UNRECOGNISED], ids=["recognised", "unrecognised"])
def client(request):
    with llama.serve(SCRIPTS, request.param) as url, proxy(url) as client:
        client.recognised = request.param is not UNRECOGNISED
        yield client


@pytest.mark.parametrize("template", [source_of(), UNRECOGNISED], ids=["recognised", "unrecognised"])
def test_no_ordinary_request_comes_out_worse(template):
    with llama.serve(differential.SCRIPTS, template) as url, proxy(url) as client:
        differential.compare(url, client.url, "llama-server", parses=template is not UNRECOGNISED)


@pytest.mark.parametrize("slots", ["--slots", "--no-slots"])
def test_the_servers_own_budget_holds_with_tools_and_after_a_prefill(slots):
    with llama.serve(SCRIPTS, source_of(), "--reasoning-budget", "8", slots) as url, proxy(url) as client:
        for stream in False, True:
            reply = client.ask(stream, "[long]", tools=TOOLS, max_tokens=40)
            assert (reply.content, reply.finish) == ("It is 4.", "stop")
            reply = client.ask(stream, max_tokens=40, **paused("[long]", reasoning="So"))
            assert (reply.content, reply.finish) == ("It is 4.", "stop")


@pytest.mark.parametrize("budget", ["0", "1", "2"])
@pytest.mark.parametrize("opens", [True, False], ids=["open prompt", "undecided prompt"])
def test_the_server_outlives_the_probes_under_a_tiny_budget(opens, budget):
    template, start = (source_of(), "") if opens else (UNDECIDED, "<think>\n")
    scripts = {"[long]": start + SCRIPTS["[long]"]}
    with llama.serve(scripts, template, "--reasoning-budget", budget) as url, proxy(url) as client:
        request = {"messages": [{"role": "user", "content": "[long]"}], "tools": TOOLS, "max_tokens": 40}
        direct = http.post(url + CHAT, json=request).json()["choices"][0]
        assert client.ask(False, **request).finish == direct["finish_reason"]
        assert http.get(f"{url}/health").status_code == 200


@pytest.mark.parametrize("template", [ALWAYS_OPEN, source_of()], ids=["closed by the proxy", "closed by the template"])
def test_the_servers_budget_message_is_not_forced_into_a_format(template):
    flags = "--reasoning-budget", "1", "--reasoning-budget-message", " Time is up."
    formats = {"response_format": SCHEMA}, {"response_format": SCHEMA, "tools": TOOLS}, {"grammar": 'root ::= "{" .*'}
    with llama.serve({"[json]": CITY}, template, *flags) as url, proxy(url) as client:
        for fields in formats:
            assert client.ask(False, "[json]", think=False, **fields).content == CITY


def test_a_budget_near_the_servers_own_gets_none_of_its_message_into_the_answer():
    flags = "--reasoning-budget", "20", "--reasoning-budget-message", " Time is up, so I answer now."
    scripts = {"[long]": SCRIPTS["[long]"], "hm hm hm": CITY}
    with llama.serve(scripts, source_of(), *flags) as url, proxy(url) as client:
        for budget in 10, 20, 30, 40:
            for fields in {}, {"response_format": SCHEMA}:
                reply = client.ask(False, "[long]", tools=TOOLS, thinking_token_budget=budget, **fields)
                assert reply.content == CITY
                assert len(reply.reasoning) < budget + 8


def test_a_named_call_after_a_cut_thought_keeps_the_first_requests_prompt():
    tools = [*TOOLS, {"type": "function", "function": {"name": "other", "description": "Never called. " * 20}}]
    named = {"type": "function", "function": {"name": "weather"}}
    scripts = {"[long]": SCRIPTS["[long]"], "hm hm hm": CALL}
    with llama.serve(scripts, source_of(), "--reasoning-budget", "500") as url, proxy(url) as client:
        reply = client.ask(False, "[long]", tools=tools, tool_choice=named, thinking_token_budget=10)
        assert reply.calls == [("weather", {"city": "Oslo"})]
        timings = reply.completion.timings
        assert timings["cache_n"] + timings["prompt_n"] < reply.completion.usage.prompt_tokens + 30


def test_a_grammar_that_is_first_refused_after_the_thought_costs_no_answer(monkeypatch):
    def with_refused_grammar(self, body, grammar):  # this build refuses a lazy one, but ignores a malformed one
        return body | {"grammar": grammar.text, "grammar_lazy": True} if "prompt" in body else None

    monkeypatch.setattr(LlamaServer, "with_grammar", with_refused_grammar)
    with llama.serve(SCRIPTS, source_of(), "--reasoning-budget", "500") as url, proxy(url) as client:
        assert client.ask(False, "[long]", tools=TOOLS, thinking_token_budget=10).content == "It is 4."


def test_the_chat_route_goes_on_to_the_answer_from_the_same_prompt_as_the_completions_route():
    """One more line break there is enough for a format's grammar to refuse the request."""
    lengths = []
    with llama.serve(SCRIPTS, source_of()) as url:
        for tool_calls in "auto", "server":  # the server's parser keeps a request on the chat route
            with proxy(url, tool_calls=tool_calls) as client:
                reply = client.ask(False, "[long]", tools=TOOLS, thinking_token_budget=10)
                assert reply.content == "It is 4."
                lengths.append(reply.completion.timings["cache_n"] + reply.completion.timings["prompt_n"])
    assert lengths[0] == lengths[1]


def test_the_servers_budget_leaves_calls_to_the_proxy_where_thinking_is_off():
    example = f"Like so:\n```\n{CALL}\n```"  # the server's own parser would make a call of it
    with llama.serve({"[show]": example}, source_of(), "--reasoning-budget", "500") as url, proxy(url) as client:
        reply = client.ask(False, "[show]", tools=TOOLS, think=False)
        assert (reply.content, reply.calls) == (example, [])


@pytest.mark.parametrize("markers", [("<think>", "</think>"), ()], ids=["one token", "several"])
def test_hidden_slots_are_not_taken_for_a_budget(markers):
    example = f"Like so:\n```\n{CALL}\n```"  # the server's own parser would make a call of it
    scripts = {"[show]": f"<think>Hm.</think>{example}"}
    with llama.serve(scripts, UNDECIDED, "--no-slots", markers=markers) as url, proxy(url) as client:
        reply = client.ask(False, "[show]", tools=TOOLS)
        assert (reply.content, reply.calls) == (example, [])


def test_a_continued_answer_is_not_repeated_where_the_server_cannot_stream(client):
    messages = [{"role": "user", "content": "[sum]"}, {"role": "assistant", "content": "Well,"}]
    fields = {"messages": messages, "tools": TOOLS, "continue_final_message": True, "add_generation_prompt": False}
    assert client.ask(logprobs=True, **fields).fields == client.ask(**fields).fields


@both_ways
def test_thinking_on_and_off(client, stream):
    reply = client.ask(stream, "[sum]")
    assert reply.fields == ("Add.", "It is 4.")
    assert 4 <= reply.completion.usage.completion_tokens_details.reasoning_tokens <= 6
    assert client.ask(stream, "[plain]", reasoning_effort="none").fields == ("", "It is 4.")


@both_ways
def test_a_tool_call(client, stream):
    if client.recognised:
        reply = client.ask(stream, "[call]", tools=TOOLS)
        assert (reply.reasoning, reply.calls) == ("Look.", [("weather", {"city": "Oslo"})])
    else:
        assert client.ask(stream, "[sum]", tools=TOOLS, tool_choice="none").fields == ("Add.", "It is 4.")


@both_ways
@pytest.mark.parametrize("client", [source_of()], indirect=True, ids=["recognised"])
def test_a_call_keeps_to_its_schema_and_words_may_follow_it(client, stream):
    bergen = TOOLS[0]["function"] | {"parameters": {"properties": {"city": {"const": "Bergen"}}, "required": ["city"]}}
    reply = client.ask(stream, "[call]", tools=[{"type": "function", "function": bergen}], max_tokens=200)
    assert reply.calls == [("weather", {"city": "Bergen"})]
    reply = client.ask(stream, "[words]", tools=TOOLS)
    assert (reply.content, reply.calls) == ("Done.", [("weather", {"city": "Oslo"})])


@both_ways
def test_with_tools_an_answer_that_was_never_closed_is_told_from_a_thought_with_no_answer(client, stream):
    assert client.ask(stream, "[plain]", tools=TOOLS).content == "It is 4."
    assert client.ask(stream, "[plain]", tools=TOOLS, stop="END").content == "It is 4."
    assert client.ask(stream, "[silent]", tools=TOOLS).fields == ("Add.", "")


@both_ways
def test_thinking_before_a_schema(client, stream):
    assert client.ask(stream, "[json]", response_format=SCHEMA, think=True).fields == ("Norway.", CITY)


@both_ways
def test_a_grammar_binds_at_once(client, stream):
    assert client.ask(stream, "[plain]", grammar='root ::= "It is 4."').fields == ("", "It is 4.")


@both_ways
def test_a_budget(client, stream):
    reply = client.ask(stream, "[long]", reasoning={"max_tokens": 12})
    assert (reply.content, reply.finish, reply.ignored) == ("It is 4.", "stop", None)
    assert 10 <= len(reply.reasoning) <= 14


@both_ways
def test_stop_strings(client, stream):
    reply = client.ask(stream, "[stop]", stop=["END"])
    assert (reply.fields, reply.completion.usage.completion_tokens) == (("Say END.", "4 "), 14)


@both_ways
def test_a_paused_thought(client, stream):
    messages = [{"role": "user", "content": "[rest]"}, {"role": "assistant", "reasoning": "First we"}]
    assert client.ask(stream, messages=messages, continue_final_message=True).fields == (" add.", "It is 4.")


def test_usage_of_several_choices_is_one_sum(client):
    one, two = (client.ask(True, "[sum]", n=n).completion.usage.completion_tokens for n in (1, 2))
    assert two == 2 * one


@both_ways
def test_an_overflow_is_told_in_each_apis_words(client, stream):
    long_runs.check_overflow(client, stream)


def test_a_broken_call_and_an_image_end_no_conversation(client):
    long_runs.check_awkward_history(client, "[sum]")


def test_counting_tokens(client):
    api, request = (
        anthropic.Anthropic(base_url=client.url, api_key="k").messages,
        [{"role": "user", "content": "[sum]"}],
    )
    assert (
        api.count_tokens(model="m", messages=request).input_tokens
        == client.ask(False, "[sum]").completion.usage.prompt_tokens
    )


@both_ways
def test_forcing_by_prefill_and_the_answer_reserve(stream):
    with llama.serve(SCRIPTS, ALWAYS_OPEN) as url, proxy(url, answer_reserve=20) as client:
        reply = client.ask(stream, "[plain]", think=False)
        assert (reply.fields, reply.ignored) == (("", "It is 4."), None)
        assert client.ask(stream, "[long]", max_tokens=40).content == "It is 4."
    with llama.serve(SCRIPTS, ALWAYS_OPEN.replace('{{- "<think>\\n" -}}', "")) as url, proxy(url) as client:
        assert client.ask(stream, "[sum]", thinking_forced_open=True).fields == ("Add.", "It is 4.")


def test_its_own_defaults_and_its_key_are_respected():
    flags = ("--reasoning", "off", "--api-key", "client-key")
    with llama.serve(SCRIPTS, source_of(), *flags) as url, proxy(url) as client:
        assert client.ask(True, "[plain]").fields == client.ask(True, "[plain]", **OFF).fields == ("", "It is 4.")
        assert client.ask(True, "[sum]", think=True).fields == ("Add.", "It is 4.")


def test_messages_name_their_stop_sequence_count_a_prefill_and_force_a_tool():
    with llama.serve(SCRIPTS, source_of()) as url, proxy(url) as client:
        api, off = anthropic.Anthropic(base_url=client.url, api_key="k").messages, {"type": "disabled"}
        request = {"model": "m", "messages": [{"role": "user", "content": "[plain]"}], "thinking": off}
        assert api.create(**request, max_tokens=50, stop_sequences=[" 4"]).stop_sequence == " 4"
        longer = request | {"messages": [*request["messages"], {"role": "assistant", "content": "x" * 50}]}
        assert api.count_tokens(**longer).input_tokens == api.count_tokens(**request).input_tokens + 50
        forced = {"tools": [{"name": "weather", "input_schema": {"type": "object"}}], "max_tokens": 40}
        assert (
            api.create(**request, **forced, tool_choice={"type": "tool", "name": "weather"}).stop_reason != "end_turn"
        )


def paused(cue, **said):
    return {
        "messages": [{"role": "user", "content": cue}, {"role": "assistant", **said}],
        "continue_final_message": True,
    }


@both_ways
@pytest.mark.parametrize("ending", ["</think>", "\n</think>\n\n"])
def test_what_follows_a_final_message_that_closes_the_thought_is_the_answer(client, stream, ending):
    messages = [{"role": "user", "content": "[plain]"}, {"role": "assistant", "content": f"<think>Add.{ending}"}]
    reply = client.ask(stream, messages=messages)
    assert (reply.content.endswith("It is 4."), "It is 4." in reply.reasoning) == (True, False)


@both_ways
def test_a_continued_answer_is_echoed_without_markers_to_a_client_that_asks(client, stream):
    assert client.ask(stream, echo=True, **paused("[plain]", content="Well,")).fields == ("", "Well,It is 4.")


@both_ways
def test_a_budget_counts_only_the_new_part_of_a_paused_thought(client, stream):
    reply = client.ask(stream, thinking_token_budget=12, **paused("[long]", reasoning="x" * 30))
    assert (reply.content, 10 <= len(reply.reasoning) <= 14) == ("It is 4.", True)


@both_ways
def test_a_channel_format_is_continued_exactly(stream):
    template = (
        "{% for m in messages %}<|start|>{{ m.role }}<|message|>{{ m.content }}<|end|>{% endfor %}<|start|>assistant"
    )
    scripts = {"[rest]": " add.<|end|><|start|>assistant<|channel|>final<|message|>4", "[stop]": "4 END more"}
    # Without the last two, the server takes <|end|> for the end of the turn.
    tokens = ("<|start|>", "<|end|>", "<|message|>", "<|channel|>", "<|return|>", "<|call|>")
    with (
        llama.serve(scripts, "{# <|channel|>analysis #}" + template, markers=(), control=tokens) as url,
        proxy(url) as client,
    ):
        assert client.ask(stream, **paused("[rest]", reasoning="First we")).fields == (" add.", "4")
        assert client.ask(stream, "[stop]", think=False, stop="END").fields == ("", "4 ")


def test_the_inspector_page_shows_the_proxys_prefill_a_budget_and_a_bound_call(stack, tmp_path):
    page = stack.enter_context(browser.page_in(stack.enter_context(browser.chromium())))
    url = stack.enter_context(llama.serve(SCRIPTS, ALWAYS_OPEN))
    browser.visit(page, stack.enter_context(proxy(url, inspector=True, capture=tmp_path)))
    page.get_by_label("Thinking").select_option("off")
    browser.ask(page, "[plain]")
    shown = ("#state", "#prompt mark", "#prompt ins", "#source", "#answer")
    expected = ["closed", "<think>↵\n↵\n</think>↵\n↵\n", "↵\n</think>↵\n↵\n", "completion", "It is 4."]
    assert (browser.texts(page, *shown), "[plain]" in page.text_content("#prompt")) == (expected, True)
    browser.open_newest_capture(page, 1)
    assert browser.texts(page, *shown) == expected

    page.go_back()
    page.get_by_label("Thinking").select_option("")
    page.get_by_label("Budget").fill("12")
    browser.ask(page, "[long]")
    assert browser.texts(page, "#source", "#answer") == ["raw, then completion", "It is 4."]

    page.get_by_label("Budget").fill("")
    page.get_by_role("switch").check()
    browser.ask(page, "[call]")
    assert browser.texts(page, "#reasoning", "#calls") == ["Look.", f"weather {CITY}"]
    assert page.text_content("#source") == "completion + grammar"
    assert page.text_content("#reading").endswith("A grammar of the proxy's binds it.")
