"""The model's text, from token ids."""

import asyncio
import random

import pytest

from support import TEMPLATE, proxy
from support.rigs import standin
from thinkproxy.app.adapters.spelling import BLOCK, SEPARATOR, Spelling, separated, split_runs
from thinkproxy.app.errors import ApiError
from thinkproxy.app.generation.questions import Spell
from thinkproxy.app.generation.sources import Reading, Source, SpecialToken, reader_for
from thinkproxy.app.models.prompt import Prompt
from thinkproxy.parsers import PromptState
from thinkproxy.parsers.noise import Noise

END, SPECIAL = 256, 257
VOCABULARY = [bytes([byte]) for byte in range(256)] + [b"<|end|>", b"<|pad|>"]
NOISE = Noise(frozenset({"<|end|>", "<|pad|>"}))
TEXT = "Tromsø 東京の天気 🌧👨‍👩‍👧 \ufffd </think> ok"


class Server:
    """Decodes a vocabulary of single bytes, and counts how often."""

    def __init__(self, *, refuses_unknown=False, is_down=False):
        self.lookups, self._refuses_unknown, self._is_down = 0, refuses_unknown, is_down

    async def decode(self, runs):
        self.lookups += 1
        if self._is_down or (self._refuses_unknown and max(map(max, runs)) >= len(VOCABULARY)):
            return None
        return [b"".join(VOCABULARY[t] for t in run if t < len(VOCABULARY)).decode(errors="replace") for run in runs]


def read(entries, server=None, stops=(), keeps_stop=False):
    server, spelling = server or Server(), Spelling()
    reading = Reading(source=Source.TOKENS, noise=NOISE, stop_strings=stops, stop_key="stop_reason")
    reader = reader_for(reading, Prompt(PromptState.OPEN, None, "upstream"), spelling.texts, keeps_stop=keeps_stop)

    async def text_of(entry):
        work, answer = reader.read(entry, None), None
        try:
            while True:
                question = work.send(answer)
                is_spell = isinstance(question, Spell)
                answer = await (
                    spelling.learn(question.tokens, server.decode) if is_spell else server.decode(question.runs)
                )
        except StopIteration as done:
            return done.value.text

    async def texts():
        return [part for entry in entries for part in await text_of(entry)]

    return asyncio.run(texts())


def stream_of(tokens, sizes=lambda: 1, **last):
    entries = []
    while tokens:
        size = sizes()
        part, tokens = tokens[:size], tokens[size:]
        entries.append({"delta": {}, "token_ids": part})
    entries[-1] |= {"finish_reason": "stop"} | last
    return entries


def test_any_cut_of_the_tokens_gives_the_text():
    rng, text = random.Random(11), TEXT + "語" * 100
    for longest in (1, 2, 5, 40, 1000) * 4:
        entries = stream_of(
            list(text.encode()), lambda longest=longest: rng.randint(1, longest), finish_reason="length"
        )
        assert "".join(read(entries)) == text


def test_the_last_token_before_a_limit_is_text():
    assert "".join(read(stream_of(list(b"abc"), finish_reason="length"))) == "abc"


@pytest.mark.parametrize(("keeps", "text"), [(False, "a EN "), (True, "a EN END")])
def test_a_stop_string_is_cut_as_the_server_cuts_it(keeps, text):
    entries = stream_of(list(b"a EN END"), stop_reason="END")
    assert "".join(read(entries, stops=("END",), keeps_stop=keeps)) == text


def test_a_whole_reply_without_tokens_leaves_it_to_the_fields():
    assert read([{"message": {"content": "Hi"}, "finish_reason": "stop"}]) == ["Hi"]


def test_whole_characters_cost_one_lookup_for_their_block_and_parts_one_for_each_run():
    server = Server()
    read(stream_of([*b"Plain words. " * 50, END]), server)
    assert server.lookups == 1
    server = Server()
    read(stream_of([*("東京の天気 " * 10).encode(), END]), server)
    assert server.lookups == 1 + 10


def test_a_server_that_refuses_ids_beyond_its_vocabulary_is_asked_for_those_in_use():
    assert len(VOCABULARY) < BLOCK
    assert read(stream_of([*b"a", SPECIAL, END]), Server(refuses_unknown=True)) == [
        "a",
        "<|pad|>",
    ]


def test_such_a_server_is_not_asked_again_for_each_token():
    server = Server(refuses_unknown=True)
    read(stream_of([*range(32, 127), END]), server)
    assert server.lookups == 2 + 3 + 2  # two sizes of block are refused, three small ones are not, and the last token


def test_only_a_special_token_is_one_and_not_its_text():
    parts = read(stream_of([SPECIAL, *b"<|pad|>", END], lambda: 99))
    assert [(part, isinstance(part, SpecialToken)) for part in parts] == [("<|pad|>", True), ("<|pad|>", False)]


def test_tokens_that_cannot_be_looked_up_are_an_error_that_names_the_cure():
    with pytest.raises(ApiError, match="--template"):
        read(stream_of([*b"Hi"], finish_reason="length"), Server(is_down=True))


@pytest.mark.parametrize("space", ["", " "], ids=["byte-level", "sentencepiece"])
def test_runs_are_decoded_together_and_keep_their_leading_space(space):
    pieces = {0: space + SEPARATOR, 1: " a", 2: "b "}
    text = "".join(pieces[token] for token in separated([[1], [2], [1, 2]], [0])).lstrip()
    assert split_runs(text, 3) == [" a", "b ", " ab "]
    assert split_runs(text, 2) is None


@pytest.fixture
def vllm():
    """Each character is a token, and its parser drops an answer's last word. `down` has the routes that fail."""

    def chat(got):
        text = "Hm.</think>Hi" if standin.is_probe(got.body) else server.script
        thought, _, answer = text.partition("</think>")
        message = {"reasoning": thought, "content": answer.rpartition(" ")[0]}
        choice = {"index": 0, "message": message, "finish_reason": "stop", "token_ids": [*map(ord, text), 0]}
        usage = standin.usage(9) | {"completion_tokens_details": {}}
        return {"prompt_text": "<think>\n", "choices": [choice], "usage": usage}

    def decoded(tokens):
        return "".join(map(chr, tokens))

    def unless_down(answer):
        return lambda got: (503, {}) if got.path in server.down else (200, answer(got))

    routes = {
        "/v1/chat/completions": chat,
        "/tokenize": lambda got: {"tokens": list(map(ord, got.body.get("prompt", "")))},
        "/detokenize": lambda got: {"prompt": decoded(got.body["tokens"])},
        "/v1/completions": lambda got: {"choices": [{"text": decoded(got.body["prompt"]) * got.body["echo"]}]},
    }
    with standin.serve(owner="vllm", fields=None) as server:
        server.routes, server.down = {path: unless_down(answer) for path, answer in routes.items()}, set()
        with proxy(server.url, template=TEMPLATE) as server.client:
            yield server


def test_the_completions_route_spells_a_long_reply_while_detokenize_fails(vllm):
    answer = " ".join(map(chr, range(0x4E00, 0x4E00 + 400)))
    vllm.script, vllm.down = f"Hm.</think>{answer}", {"/detokenize"}
    assert vllm.client.ask().fields == ("Hm.", answer)


def test_while_no_route_decodes_tokens_the_servers_own_fields_serve(vllm):
    vllm.script, vllm.down = "Hm.</think>It is 4.", {"/detokenize", "/v1/completions"}
    assert vllm.client.post().status_code == 502
    assert [vllm.client.ask().fields for _ in range(2)] == [("Hm.", "It is")] * 2
    vllm.down = set()
    assert vllm.client.ask().fields == ("Hm.", "It is 4.")
