"""From the upstream's bytes to the client's bytes."""

import json
import random
import re
from functools import partial

import pytest

from support import CALL, CITY, OFF, SCHEMA, TOOLS, events_in, joined
from support.offline import CONTINUING, HELLO, chunk, model_of, pipeline_for
from thinkproxy.app.adapters import Ability
from thinkproxy.app.adapters.facts import ParserSample
from thinkproxy.app.api.chat.reply import Chat
from thinkproxy.app.api.messages.reply import Messages
from thinkproxy.app.api.responses.reply import Responses
from thinkproxy.app.errors import broken_reply
from thinkproxy.app.generation.completion import Completion
from thinkproxy.app.generation.events import Ending
from thinkproxy.app.generation.fast import FastPath
from thinkproxy.app.generation.questions import Count, FindPrompt
from thinkproxy.app.generation.sources import Reading, UpstreamRequest
from thinkproxy.app.models.prompt import Prompt
from thinkproxy.parsers import PromptState
from thinkproxy.parsers.dialects import THINK
from thinkproxy.templates.prefill import Prefill

DONE = b"data: [DONE]\n\n"
USAGE = {"prompt_tokens": 1, "completion_tokens": 900, "total_tokens": 901}
ODD_WORDS = ["", "\n", " ", "`", '"', "<", "</th", "ink>", "<think>", "</think>", "é\ud83d", "END", CALL, "a\\b"]
ODD_WORDS += ["<|im_start|>", "<|im_end|>", '"}}]}', "\ufffd", "[", "<b>", "[PAD]", "PAD]"]
OPENING, CLOSING = CALL.split("Oslo")
SPELLING = dict(enumerate([" word", " other", *ODD_WORDS, OPENING, CLOSING]))
TOKENS = {text: token for token, text in SPELLING.items()}
IN_DELTA = [{"x": value} for value in (False, 0, None, "", [], {}, "y")] + [{"role": "assistant"}]
IN_DELTA += [{"reasoning_content": ""}, {"reasoning": "Hm"}, {"tool_calls": []}, {"content": None}]
IN_CHOICE = [{"logprobs": None}, {"logprobs": {"content": [{"token": "a"}]}}, {"prompt_text": "x"}, {"token_ids": [0]}]
IN_ENVELOPE = [{"usage": None}, {"usage": USAGE}, {"id": "other"}, {"error": None}, {"x": False}, {"content": "x"}]
REQUESTS = [{}, OFF, {"tools": TOOLS}, {"stop": "END"}, {"include_reasoning": False}, {"n": 2}]
REQUESTS += [{"stream_options": {"include_usage": True}}, {"return_token_ids": True}]
EXACT = (Ability.GIVES_TOKEN_IDS, Ability.PARSES_CALLS, Ability.TOKENIZES, Ability.TAKES_KWARGS)
WORDS = ["", "</think>", " word", " other", "E", "ND", " EN", "é", "Let", " me", " check", " again", "."]


def some_model(server):
    if server != "vllm":
        return model_of(server=server, can=EXACT[1:])
    model = model_of(server=server, can=EXACT, parses=True, special_tokens={1: "<|im_start|>", 2: "[PAD]"})
    model.adapter.spelling.texts.update(SPELLING)
    return model


@pytest.fixture
def short_ways(monkeypatch):
    """Whether each event that was offered to the fast path went that way."""
    taken, take = [], FastPath.take

    def counting(self, event):
        taken.append((data := take(self, event)) is not None)
        return data

    monkeypatch.setattr(FastPath, "take", counting)
    return taken


def written(pipeline, form, parts):
    """All that the client gets, and all that the turn learns."""
    data = form.begin()
    for step in *(partial(pipeline.feed, part) for part in parts), pipeline.close:
        data += step()
        while question := pipeline.question:
            data += pipeline.answer(len(question.text) if isinstance(question, Count) else ["?"] * len(question.runs))
    data = re.sub(rb'_[0-9a-f]{24}|(?<="created_at":)\d+|(?<=id":")\w{9}(?=")', b"0", data + form.end())  # by chance
    pipeline.catch_up()
    learned = [
        (c.repairs, str(c.record.thought), c.misreads and c.misreads.sign, c.thought_tokens) for c in pipeline.choices
    ]
    return events_in(data), learned


def random_stream(rng, choices=1, with_ids=False):
    """A server's habits hold for a whole stream, with an exception now and then."""

    def rarely(options, usual):
        return rng.choice(options) if rng.random() < 0.06 else usual

    habits, chunks = [rng.choice(options + [{}] * 12) for options in (IN_DELTA, IN_CHOICE, IN_ENVELOPE)], []
    field = rng.choice(["content", "reasoning"]) if with_ids else "content"
    for _ in range(rng.randrange(60)):
        token = rng.randrange(len(SPELLING) if rng.random() < 0.25 else 2)
        delta = {field: rarely(ODD_WORDS, SPELLING[token])} | rarely(IN_DELTA, habits[0])
        entry = rarely(IN_CHOICE, habits[1]) | ({"token_ids": rarely([[], [0, 1]], [token])} if with_ids else {})
        chunks.append(chunk(delta, index=rng.randrange(choices), entry=entry, **rarely(IN_ENVELOPE, habits[2])))
    chunks += [chunk(" end", rng.choice(["stop", "length", None]), index=index) for index in range(choices)]
    return [*chunks, b"data: %b\n\n" % json.dumps({"choices": [], "usage": USAGE}).encode(), DONE]


def random_calls(rng, with_ids):
    """Drafts and calls, short and long. With token ids, the server's own parse of them comes along."""
    beside, chunks = rng.choice([*IN_ENVELOPE[:1], {"x": "y"}, {}]), []

    def add(text, call=None, held_back=0):
        delta = {"tool_calls": [call]} if call and with_ids else {"content": text}
        delta = {} if with_ids and rng.random() < held_back else delta
        chunks.append(chunk(delta, entry={"token_ids": [TOKENS[text]]} if with_ids else {}, **beside))

    for index in range(3):
        for word in rng.choice([[" word"], [" word", "</think>"], []]):
            add(word)
        add(OPENING, {"index": index, "id": f"s{index}", "function": {"name": "weather", "arguments": '{"city": "'}})
        oddness, held_back = rng.choice([0, 0, 0.05]), rng.choice([0, 0.1, 1])
        for _ in range(rng.choice([3, 40, 450])):
            word = rng.choice(ODD_WORDS if rng.random() < oddness else [" word", " other"])
            add(word, {"index": index, "function": {"arguments": word}}, held_back)
        if rng.random() < 0.9:
            add(CLOSING, {"index": index, "function": {"arguments": '"}'}})
    return [*chunks, chunk({}, rng.choice(["stop", "length"])), DONE]


def assert_both_ways_agree(monkeypatch, stream, *set_up, **options):
    short = written(*pipeline_for(*set_up, **options), stream)
    with monkeypatch.context() as patch:
        patch.setattr(FastPath, "take", lambda *_: None)
        assert short == written(*pipeline_for(*set_up, **options), stream)


@pytest.mark.parametrize("server", ["openai", "vllm"])
@pytest.mark.parametrize(
    ("form", "body"),
    [
        (Chat, HELLO | {"tools": TOOLS}),
        (Messages, HELLO | {"tools": [{"name": "weather", "input_schema": CITY}]}),
        (Responses, {"input": "Hello", "tools": [{"type": "function", "name": "weather", "parameters": CITY}]}),
    ],
)
def test_arguments_take_the_fast_path_and_give_the_same_calls(server, form, body, short_ways, monkeypatch):
    rng, model = random.Random(15), some_model(server)
    for _ in range(15):
        assert_both_ways_agree(monkeypatch, random_calls(rng, with_ids=server == "vllm"), body, form, model)
    assert sum(short_ways) > (4800 if server == "vllm" else 2800)


@pytest.mark.parametrize("server", ["openai", "trtllm-serve", "llama-server", "vllm"])
@pytest.mark.parametrize(
    ("form", "delivery"),
    [(Chat, "reasoning_content"), (Chat, "both"), (Chat, "inline"), (Messages, "both"), (Responses, "both")],
)
def test_the_fast_path_gives_what_the_full_way_does(server, form, delivery, short_ways, monkeypatch):
    rng, model = random.Random(10), some_model(server)
    for _ in range(50):
        body = (HELLO | rng.choice(REQUESTS)) if form is Chat else HELLO if form is Messages else {"input": "Hello"}
        stream = random_stream(rng, body.get("n", 1), with_ids=server == "vllm")
        assert_both_ways_agree(monkeypatch, stream, body, form, model, reasoning_field=delivery)
    assert sum(short_ways) > 50


def counted_stream(rng, source, counts_key):
    """Words of a thought and of an answer, as `source` gets them, each with the tokens so far."""
    words = [" word", " other", "E", "ND", " EN", "é"]
    thought, answer = ([rng.choice(words) for _ in range(rng.choice([5, 500]))] for _ in range(2))
    thought = rng.choice([thought, ["Let", " me", " check", " again", "."] * 120])
    chunks = []
    for made, text in enumerate([*thought, "</think>", *answer, ""], 1):
        entry = {"index": 0, "text": text} if source == "completion" else {"index": 0, "delta": {"content": text}}
        if source == "fields" and made <= len(thought) + 1:
            entry["delta"] = {"reasoning_content": text.removesuffix("</think>")}
        entry |= {"token_ids": [WORDS.index(text)]} if source == "tokens" else {}
        usage = {"prompt_tokens": 9, "completion_tokens": made, "total_tokens": 9 + made}
        counts = usage if counts_key == "usage" else {"prompt_n": 9, "predicted_n": made, "predicted_ms": made / 7}
        event = {"id": "x", "choices": [entry | {"finish_reason": None if text else "stop"}]}
        chunks.append(b"data: %b\n\n" % json.dumps(event | ({counts_key: counts} if counts_key else {})).encode())
    return [*chunks, DONE]


@pytest.mark.parametrize(
    ("fields", "options"),
    [
        ({"stop": ["END", "\n\nHuman:"]}, {}),
        ({"thinking_token_budget": 300}, {}),
        ({"stop": "Never", "include_reasoning": False}, {}),
        ({}, {"break_loops": True}),
        ({"tools": TOOLS}, {}),
    ],
    ids=["stop strings", "budget", "hiding", "loops", "tools"],
)
@pytest.mark.parametrize("source", ["raw", "tokens", "completion", "fields"])
def test_no_feature_or_source_turns_the_fast_path_off(source, fields, options, short_ways, monkeypatch):
    server = {"raw": "llama-server", "tokens": "vllm", "completion": "trtllm-serve", "fields": "sglang"}[source]
    samples = (ParserSample(PromptState.OPEN, False, True),)
    model = model_of(server=server, can=(*CONTINUING, *EXACT[:1] * (source == "tokens")), parser_samples=samples)
    model.adapter = model.adapter.knowing(
        {"parses": True, Ability.GIVES_RAW_TEXT: False, Ability.PARSES_CALLS: source != "raw"}
    )
    model.adapter.spelling.texts.update(enumerate(WORDS))
    body = HELLO | fields | {"stream_options": {"include_usage": True}}
    reading, rng = pipeline_for(body, model=model, **options)[0].readers[0].reading, random.Random(22)
    assert reading.source == source
    for _ in range(6):
        stream = counted_stream(rng, source, reading.counts_key)
        assert_both_ways_agree(monkeypatch, stream, body, Chat, model, **options)
    assert sum(short_ways) > 0.8 * len(short_ways) > 400


def test_a_stream_adds_up_to_the_same_whole_reply_by_the_fast_path(short_ways, monkeypatch):
    def whole(stream):
        pipeline, form = pipeline_for(HELLO, encoder=(completion := Completion()))
        for part in stream:
            pipeline.feed(part)
        return form.whole(completion)

    rng = random.Random(12)
    streams = [random_stream(rng) for _ in range(60)]
    short = list(map(whole, streams))
    assert sum(short_ways) > 50
    monkeypatch.setattr(FastPath, "take", lambda *_: None)
    assert short == list(map(whole, streams))


@pytest.mark.parametrize("words", [19, 20, 21, 40])
def test_words_that_went_the_fast_way_count_towards_the_longest_thought_taken_back(words, short_ways, monkeypatch):
    monkeypatch.setattr("thinkproxy.parsers.splitter.MAX_RETRACTED", 20 * len("-word"))
    pipeline, _ = pipeline_for(HELLO)
    texts = ["-word"] * (words - 10) + [""] + ["-word"] * 10
    data = b"".join(map(pipeline.feed, [*map(chunk, texts), chunk({}, "stop"), DONE]))
    assert joined(events_in(data), "content") == ("-word" * words if words <= 20 else "")
    assert sum(short_ways) >= words - 2


@pytest.mark.parametrize("fields", [{}, OFF, {"tools": TOOLS}], ids=["thought", "answer", "tools"])
@pytest.mark.parametrize("server", ["openai", "trtllm-serve", "vllm"])
def test_words_take_the_fast_path_also_with_null_usage(server, fields, short_ways):
    pipeline, _ = pipeline_for(HELLO | fields, model=some_model(server))
    for _ in range(20):
        pipeline.feed(chunk(" word", entry={"token_ids": [0]}, usage=None))
    assert sum(short_ways) >= 18


@pytest.mark.parametrize("place", ["answer", "argument", "held argument"])
@pytest.mark.parametrize("odd", [["[PAD]"], ["[PAD]", "[", "PAD]"], ["</think>"], ["<b>"]], ids=str)
def test_a_bracket_amid_words_is_still_noticed_where_it_matters(place, odd, short_ways, monkeypatch):
    def token(text):
        call = {"tool_calls": [{"index": 0, "function": {"arguments": text}}]}
        delta = {"answer": {"content": text}, "argument": call, "held argument": {}}[place]
        return chunk(delta, entry={"token_ids": [TOKENS[text]]})

    words, is_call = [" word"] * 10, place != "answer"
    texts = [*[OPENING] * is_call, *words, odd[0], *words, *odd[1:], *words, odd[0]]
    stream = [*map(token, texts), chunk({}, "stop"), DONE]
    body = HELLO | OFF | ({"tools": TOOLS} if is_call else {})
    assert_both_ways_agree(monkeypatch, stream, body, Chat, some_model("vllm"))
    assert sum(short_ways) > 12


@pytest.mark.parametrize("word", [" word", "[", "<b>", "\n"])
def test_an_argument_that_the_server_holds_back_takes_the_fast_path(word, short_ways):
    pipeline, _ = pipeline_for(HELLO | {"tools": TOOLS}, model=some_model("vllm"))
    tokens = [TOKENS[text] for text in (" word", "</think>", OPENING, *[word, " other"] * 50, CLOSING)]
    data = b"".join(pipeline.feed(chunk({}, entry={"token_ids": [token]})) for token in tokens)
    [call] = events_in(data)[-1]["choices"][0]["delta"]["tool_calls"]
    assert json.loads(call["function"]["arguments"], strict=False) == {"city": f"{word} other" * 50}
    assert sum(short_ways) >= (45 if word == "\n" else 85)  # JSON must escape a line break


def test_a_field_that_is_false_is_kept():
    pipeline, _ = pipeline_for(HELLO)
    data = pipeline.feed(chunk({"content": "a", "final": False}) * 3)
    assert events_in(data)[-1]["choices"][0]["delta"] == {"reasoning_content": "a", "final": False}


def test_a_paused_choice_goes_on_in_another_reply():
    model = model_of(can=CONTINUING, parses=False)
    pipeline, _ = pipeline_for(HELLO | {"think": True, "response_format": SCHEMA, "n": 2}, model=model)
    data = pipeline.feed(chunk("A</think>x", index=0) + chunk("B</think>x", index=1))
    assert (pipeline.over, [choice.ending for choice in pipeline.choices]) == (True, [Ending.PAUSED] * 2)
    first, second = pipeline.choices
    data += pipeline.end_paused(first, "length")
    request = UpstreamRequest({}, Reading(prefill=Prefill("B", closed=True)))
    pipeline.begin(request, Prompt(PromptState.CLOSED, THINK, "prefill"), second)
    data += b"".join(map(pipeline.feed, [chunk("{"), chunk("1"), chunk("2"), chunk("}", "stop"), DONE]))
    chunks = [event["choices"][0] for event in events_in(data)]
    assert "".join(entry["delta"].get("content", "") for entry in chunks if entry["index"] == 1) == "{12}"
    assert [(entry["index"], entry["finish_reason"]) for entry in chunks if entry["finish_reason"]] == [
        (0, "length"),
        (1, "stop"),
    ]


def test_the_cut_of_the_bytes_never_matters():
    rng = random.Random(11)
    for _ in range(40):
        data, size = b"".join(random_stream(rng)), rng.randrange(1, 300)
        parts = [data[start : start + size] for start in range(0, len(data), size)]
        assert written(*pipeline_for(HELLO), parts) == written(*pipeline_for(HELLO), [data])


def test_a_question_pauses_it_and_loses_nothing():
    model = model_of(server="vllm", can=[Ability.RETURNS_PROMPT, Ability.TOKENIZES], special_tokens={})
    pipeline, _ = pipeline_for(HELLO | {"stream_options": {"include_usage": True}}, model=model, bring_prompt=True)
    assert (pipeline.feed(chunk("Hm.") + chunk("</think>")), pipeline.question) == (b"", FindPrompt())
    assert pipeline.feed(chunk("Hi", "stop", usage=USAGE) + DONE) == b""
    chunks = events_in(pipeline.answer(Prompt(PromptState.OPEN, THINK, "local")))
    assert (joined(chunks, "reasoning_content"), joined(chunks, "content"), pipeline.over) == ("Hm.", "Hi", True)
    assert (pipeline.close(), pipeline.question) == (b"", Count("Hm."))
    assert events_in(pipeline.answer(2))[0]["usage"]["completion_tokens_details"] == {"reasoning_tokens": 2}


def test_a_thought_that_nobody_can_count_is_neither_kept_nor_said_to_have_no_tokens():
    body = HELLO | {"stream_options": {"include_usage": True}}
    pipeline, _ = pipeline_for(body, model=model_of(server="openai", can=[]))
    pipeline.feed(chunk("Hm.") + chunk("</think>") + chunk("Hi", "stop", usage=USAGE) + DONE)
    assert (events_in(pipeline.close())[0]["usage"], pipeline.question) == (USAGE, None)
    assert [str(choice.record.thought) for choice in pipeline.choices] == [""]


@pytest.mark.parametrize("hides", [True, False])
@pytest.mark.parametrize("place", ["words", "choices", "own chunk", "usage chunk"])
def test_token_ids_go_with_the_thought_in_whichever_chunk_they_come(place, hides):
    def extra(here):
        return {"sglext": {"output_ids": [[777]]}} if here == place else {}

    ids = {"token_ids": [777]} if place == "choices" else {}
    texts = [" a"] * 8 + ["</think>"] + [" b"] * 8
    events = [chunk(text, entry=ids, **extra("words")) for text in texts]
    events += [chunk({}, "stop"), chunk({}, choices=[], **extra("own chunk"))]
    events += [chunk({}, choices=[], usage=USAGE, **extra("usage chunk")), DONE]
    body = HELLO | {"include_reasoning": not hides, "stream_options": {"include_usage": True}}
    pipeline, _ = pipeline_for(body, model=model_of(can=[]))
    data = b"".join(map(pipeline.feed, events)) + pipeline.close()
    assert (b"[777]" not in data, joined(events_in(data), "content").strip()) == (hides, "b b b b b b b b")


@pytest.mark.parametrize("hides", [True, False])
@pytest.mark.parametrize(
    ("in_choice", "in_delta"),
    [
        ({"internal_content": {"output_ids": [777]}}, {}),
        ({"gateway": {"token_ids": [777], "region": "north"}}, {}),
        ({}, {"gateway": {"reasoning": "777", "region": "north"}}),
        ({}, {"parts": [{"reasoning": "777", "region": "north"}]}),
    ],
)
def test_a_hidden_thought_is_dropped_from_within_other_fields(in_choice, in_delta, hides):
    entries = [{"index": 0, "delta": {"content": text} | in_delta} | in_choice for text in [" a"] * 8 + ["</think>b"]]
    events = [b"data: %b\n\n" % json.dumps({"id": "c", "choices": [entry]}).encode() for entry in entries]
    pipeline, _ = pipeline_for(HELLO | {"include_reasoning": not hides}, model=model_of(can=[]))
    data = b"".join(map(pipeline.feed, [*events, chunk({}, "stop"), DONE]))
    assert (b"777" not in data, b"north" in data) == (hides, b"north" in events[0])


@pytest.mark.parametrize("hides", [True, False])
def test_fields_that_follow_the_finish_reason_pass_but_text_does_not(hides):
    late = chunk({"content": "late", "hidden_states": [0.25]})
    pipeline, _ = pipeline_for(HELLO | {"include_reasoning": not hides}, model=model_of(can=[]))
    data = b"".join(map(pipeline.feed, [chunk("a</think>b"), chunk({}, "stop"), late, DONE]))
    assert (b"[0.25]" not in data, joined(events_in(data), "content"), data.count(b'"stop"')) == (hides, "b", 1)


def test_a_fault_comes_after_the_text_that_was_held():
    pipeline, _ = pipeline_for(HELLO)
    data = pipeline.feed(chunk("a </th") + b'data: {"error": {"message": "no memory"}}\n\n' + chunk("late"))
    assert (joined(events_in(data), "reasoning_content"), pipeline.error.message) == ("a </th", "no memory")


def test_a_connection_that_breaks_after_the_finish_reason_is_no_fault():
    pipeline, _ = pipeline_for(HELLO)
    pipeline.feed(chunk("Hm.</think>Hi", "stop"))
    assert (pipeline.break_off(broken_reply("closed the connection")), pipeline.error) == (b"", None)
