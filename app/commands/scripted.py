"""The demo's upstream: no model, only scripts that fail as real servers do.

It speaks as trtllm-serve does, whose completions route takes a whole prompt and has no parser. Under a grammar,
the model writes the first of its scripts that the grammar allows.
"""

import asyncio
import re
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse, Response
from sse_starlette import EventSourceResponse

from ...parsers import Dialect, PromptState, read_prompt
from ...templates import sources
from ...templates.renderer import Renderer
from ..adapters.trtllm import as_the_server_reads_it
from ..jsonio import Json, dig, dumps
from .gbnf import Matcher

_PACE = 0.03
_TOKEN = re.compile(r"</?[\w:]+>| ?\w+|.", re.DOTALL)
_CALL = '<tool_call>\n{"name": "weather", "arguments": %s}\n</tool_call>'


class _Script(NamedTuple):
    thought: str
    #: The one that the model prefers comes first.
    answers: tuple[str, ...]


_CAPITAL = _Script(
    "They ask for the capital of France. That is Paris, so one sentence will do.",
    ("The capital of France is Paris.", '{"city": "Paris"}'),
)
_WEATHER = _Script("I cannot know today's weather, but there is a tool for that.", (_CALL % '{"city": "Oslo"}',))
_FAHRENHEIT = _Script(
    _WEATHER.thought, tuple(_CALL % f'{{"city": "Oslo", "unit": "{unit}"}}' for unit in ("fahrenheit", "celsius"))
)


@dataclass(frozen=True)
class ScriptedModel:
    """`parser` is the server's mistake: to split nothing, to start inside a thought, or to split anywhere."""

    id: str
    parser: Literal["none", "inside", "anywhere"]

    @property
    def template(self) -> str:
        """The name of a built-in one."""
        return self.id.partition("/")[2]


LAGUNA = ScriptedModel("laguna/demo-lone-closer", "none")
LAGUNA_FLIPPED = ScriptedModel("laguna-flipped/demo-lone-closer", "inside")
NEX = ScriptedModel("nex-n2/demo-bare-opener", "none")
NEMOTRON = ScriptedModel("nemotron/demo-text-switch", "inside")
MINIMAX = ScriptedModel("minimax-m3/demo-own-markers", "anywhere")
SMOLLM = ScriptedModel("smollm3/demo-described-calls", "none")
MODELS = {model.id: model for model in (LAGUNA, LAGUNA_FLIPPED, NEX, NEMOTRON, MINIMAX, SMOLLM)}


def scripted_upstream() -> FastAPI:
    app = FastAPI(openapi_url=None)
    templates = {name: Renderer(sources.load(model.template)) for name, model in MODELS.items()}

    @app.get("/v1/models")
    async def models() -> Json:
        cards = [{"id": name, "object": "model", "owned_by": "tensorrt_llm"} for name in MODELS]
        return {"object": "list", "data": cards}

    @app.post("/v1/completions")
    @app.post("/v1/chat/completions")
    async def generate(http: Request) -> Response:
        try:
            request = await http.json()
        except ValueError:
            return _refusal(400, "The request body is not JSON.")
        if (name := str(dig(request, "model"))) not in MODELS:
            return _refusal(404, f"The demo's models are: {', '.join(MODELS)}")
        if "thinking_token_budget" in request:
            return _refusal(400, "This server has no thinking budget of its own.")
        is_chat, dialect = "chat" in http.url.path, (await templates[name].profile()).dialect
        assert dialect
        prompt = await templates[name].render(as_the_server_reads_it(request)) if is_chat else request.get("prompt")
        if (text := _write(request, str(prompt), dialect)) is None:
            return _refusal(400, "The demo's model has no script that this response_format allows.")
        tokens = _TOKEN.findall(text)
        limit = request["max_tokens"] if isinstance(request.get("max_tokens"), int) else len(tokens)
        reply = _Reply(
            head={"id": "chatcmpl-scripted", "created": int(time.time()), "model": name},
            deltas=_file(tokens[:limit], MODELS[name], dialect) if is_chat else [{"text": t} for t in tokens[:limit]],
            finish="length" if limit < len(tokens) else "stop",
            prompt_tokens=len(_TOKEN.findall(str(prompt))),
            is_chat=is_chat,
        )
        if request.get("stream"):
            return EventSourceResponse(reply.streamed(request.get("stream_options") or {}), sep="\n")
        return JSONResponse(reply.whole())

    return app


def _refusal(status: int, message: str) -> Response:
    return JSONResponse({"error": {"message": message}}, status)


def _write(request: Json, prompt: str, dialect: Dialect) -> str | None:
    """What the model would write after this prompt. None if a grammar allows nothing that it knows."""
    grammar = dig(request, "response_format", "format", "grammar")
    if request.get("response_format") and not grammar:
        return f'{{"tip": "Start a thought with {dialect.start} and keep it short."}}'
    script, state = _script_for(request, prompt, dialect), read_prompt(prompt, dialect)[0]
    opener = dialect.start if state is PromptState.UNDECIDED else ""
    thought = "" if state is PromptState.CLOSED else f"{opener}{script.thought}{dialect.end}"
    texts = [thought + answer for answer in script.answers]
    return _first_allowed(str(grammar), texts) if grammar else texts[0]


def _first_allowed(grammar: str, texts: list[str]) -> str | None:
    try:
        matcher = Matcher(grammar)
        return next(filter(matcher.accepts, texts), None) or matcher.sole_text()
    except (LookupError, RecursionError, SyntaxError, TypeError, ValueError):  # a client's own may be in any notation
        return None


def _script_for(request: Json, prompt: str, dialect: Dialect) -> _Script:
    if not _wants_call(request, prompt, dialect):
        return _CAPITAL
    return _FAHRENHEIT if "Fahrenheit" in prompt else _WEATHER


def _wants_call(request: Json, prompt: str, dialect: Dialect) -> bool:
    """Most of the demo's templates leave tools out, so on the completions route only a begun thought shows them."""
    if "<|im_start|>tool" in prompt or dig(request, "messages", -1, "role") == "tool":
        return False
    begun = prompt.rpartition(dialect.start)[2].partition(dialect.end)[0].strip()
    goes_on = bool(begun) and _WEATHER.thought.startswith(begun)
    return bool(request.get("tools")) or "Your tools" in prompt or goes_on


def _file(tokens: list[str], model: ScriptedModel, dialect: Dialect) -> list[dict[str, str]]:
    """Put each token in the field that the server's parser would. A marker that it reads leaves an empty delta."""
    inside, deltas = model.parser == "inside", list[dict[str, str]]()
    for token in tokens:
        opens, closes = token == dialect.start and model.parser == "anywhere", token == dialect.end and inside
        if opens or closes:
            inside = opens
            deltas.append({})
        else:
            deltas.append({"reasoning_content" if inside else "content": token})
    return deltas


@dataclass(frozen=True)
class _Reply:
    head: Json
    deltas: list[dict[str, str]]  # one for each token
    finish: str
    prompt_tokens: int
    is_chat: bool

    def whole(self) -> Json:
        keys = ("reasoning_content", "content") if self.is_chat else ("text",)
        texts = {key: "".join(delta.get(key, "") for delta in self.deltas) for key in keys}
        choice = {"message": {"role": "assistant"} | texts} if self.is_chat else texts
        choices = [{"index": 0, **choice, "finish_reason": self.finish}]
        kind = "chat.completion" if self.is_chat else "text_completion"
        return self.head | {"object": kind, "choices": choices} | self._usage(len(self.deltas))

    async def streamed(self, options: Json) -> AsyncIterator[str]:
        head = self.head | {"object": "chat.completion.chunk" if self.is_chat else "text_completion"}
        for made, delta in enumerate([{"role": "assistant"} if self.is_chat else {"text": ""}, *self.deltas]):
            finish = self.finish if made == len(self.deltas) else None
            choice = {"index": 0, **({"delta": delta} if self.is_chat else delta), "finish_reason": finish}
            running = self._usage(made) if options.get("continuous_usage_stats") else {}
            yield dumps(head | {"choices": [choice]} | running).decode()
            await asyncio.sleep(_PACE)
        if options.get("include_usage"):
            yield dumps(head | {"choices": []} | self._usage(len(self.deltas))).decode()
        yield "[DONE]"

    def _usage(self, made: int) -> Json:
        prompt = self.prompt_tokens
        return {"usage": {"prompt_tokens": prompt, "completion_tokens": made, "total_tokens": prompt + made}}
