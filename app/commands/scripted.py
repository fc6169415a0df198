"""The demo's upstream: no model, only scripts that fail as real servers do."""

import asyncio
import re
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Literal

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse, Response
from sse_starlette import EventSourceResponse

from ...parsers import Dialect, PromptState, read_prompt
from ...templates import sources
from ...templates.renderer import Renderer
from ..jsonio import Json, dumps

_PACE = 0.03
_THOUGHT = "They ask for the capital of France. That is Paris, so one sentence will do."
_ANSWER = "The capital of France is Paris."


@dataclass(frozen=True)
class ScriptedModel:
    """`parser` is the server's mistake: to split nothing, to start inside a thought, or to split anywhere."""

    id: str  # its last part names a built-in template
    parser: Literal["none", "inside", "anywhere"]


LAGUNA = ScriptedModel("laguna/demo-lone-closer", "none")
LAGUNA_FLIPPED = ScriptedModel("laguna-flipped/demo-lone-closer", "inside")
NEX = ScriptedModel("nex-n2/demo-bare-opener", "none")
NEMOTRON = ScriptedModel("nemotron/demo-text-switch", "inside")
MINIMAX = ScriptedModel("minimax-m3/demo-own-markers", "anywhere")
_MODELS = {model.id: model for model in (LAGUNA, LAGUNA_FLIPPED, NEX, NEMOTRON, MINIMAX)}


def scripted_upstream() -> FastAPI:
    app = FastAPI(openapi_url=None)
    templates = {name: Renderer(sources.load(name.partition("/")[2])) for name in _MODELS}

    @app.get("/v1/models")
    async def models() -> Json:
        return {"object": "list", "data": [{"id": name, "object": "model", "owned_by": "scripted"} for name in _MODELS]}

    @app.post("/v1/chat/completions")
    async def chat(http: Request) -> Response:
        request = await http.json()
        name = str(request.get("model"))
        if name not in _MODELS:
            return JSONResponse({"error": {"message": f"The demo's models are: {', '.join(_MODELS)}"}}, 404)
        dialect = (await templates[name].profile()).dialect
        assert dialect
        state, _ = read_prompt(await templates[name].render(request) or "", dialect)
        tokens = _write(request, state, dialect)
        limit = request.get("max_tokens") if isinstance(request.get("max_tokens"), int) else len(tokens)
        deltas = _file(tokens[:limit], _MODELS[name], dialect)
        head = {"id": "chatcmpl-scripted", "created": int(time.time()), "model": name}
        finish = "length" if limit < len(tokens) else "stop"
        if request.get("stream"):
            return EventSourceResponse(_stream(head, deltas, finish), sep="\n")
        message = {key: "".join(d.get(key, "") for d in deltas) for key in ("reasoning_content", "content")}
        choice = {"index": 0, "message": {"role": "assistant"} | message, "finish_reason": finish}
        return JSONResponse(head | {"object": "chat.completion", "choices": [choice]})

    return app


def _write(request: Json, state: PromptState, dialect: Dialect) -> list[str]:
    """What the model would write after such a prompt, in tokens."""
    if request.get("response_format"):
        text = f'{{"tip": "Start a thought with {dialect.start} and keep it short."}}'
    elif state is PromptState.CLOSED:
        text = _ANSWER
    else:
        opener = dialect.start if state is PromptState.UNDECIDED else ""
        text = f"{opener}{_THOUGHT}{dialect.end}{_ANSWER}"
    return re.findall(rf"{re.escape(dialect.start)}|{re.escape(dialect.end)}| ?\w+|.", text)


def _file(tokens: list[str], model: ScriptedModel, dialect: Dialect) -> list[dict[str, str]]:
    """Put each token in the field that the server's parser would."""
    inside, deltas = model.parser == "inside", []
    for token in tokens:
        if (token == dialect.start and model.parser == "anywhere") or (token == dialect.end and inside):
            inside = token == dialect.start
        else:
            deltas.append({"reasoning_content" if inside else "content": token})
    return deltas


async def _stream(head: Json, deltas: list[dict[str, str]], finish: str) -> AsyncIterator[str]:
    for delta in {"role": "assistant"}, *deltas, {}:
        choice = {"index": 0, "delta": delta, "finish_reason": None if delta else finish}
        yield dumps(head | {"object": "chat.completion.chunk", "choices": [choice]}).decode()
        await asyncio.sleep(_PACE)
    yield "[DONE]"
