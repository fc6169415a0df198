"""`thinkproxy demo`: the real proxy in front of a scripted upstream."""

import asyncio
import contextlib
import json
import shutil
import signal
import tempfile
from pathlib import Path

import httpx
from rich.console import Console

from ...templates.request import ChatRequest, extended
from ...templates.sources import BUILTIN
from ..errors import SetupError
from ..server import Proxy
from ..settings import Settings
from . import scripted
from .asking import ask, side_by_side
from .doctor.trials import TOOL, WEATHER
from .serve import check_address, serving

_QUESTION = "What is the capital of France?"
_CITY_AND_UNIT = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "unit": {"enum": ["celsius", "kelvin"]}},
    "required": ["city", "unit"],
}
_STRICT_TOOL = {"type": "function", "function": {"name": "weather", "strict": True, "parameters": _CITY_AND_UNIT}}


def _request(model: scripted.ScriptedModel, question: str = _QUESTION, **fields: object) -> ChatRequest:
    return extended({"model": model.id, "messages": [{"role": "user", "content": question}]}, fields)


_FAILURES = {
    "1a. Laguna on trtllm-serve, thinking on: the thought leaks": _request(scripted.LAGUNA),
    "1b. The same with the parser flipped, thinking off: the answer is misfiled": _request(
        scripted.LAGUNA_FLIPPED, chat_template_kwargs={"enable_thinking": False}
    ),
    "2. Nex-N2 on llama-server: a bare <think> is prefilled, and the trace leaks": _request(scripted.NEX),
    "3. Nemotron Nano v2 with /no_think: the answer streams as reasoning": _request(
        scripted.NEMOTRON, f"{_QUESTION} /no_think", stream=True
    ),
    "4. MiniMax-M3 on vLLM: JSON that quotes a marker is cut in half": _request(
        scripted.MINIMAX, "Give one prompting tip as JSON.", response_format={"type": "json_object"}
    ),
    "5. SmolLM3 on a server with no tool parser: the call arrives as text": _request(
        scripted.SMOLLM, WEATHER, tools=[TOOL], chat_template_kwargs={"enable_thinking": False}
    ),
    "6. A strict tool takes celsius or kelvin: with no grammar, the model writes fahrenheit": _request(
        scripted.SMOLLM,
        "The weather in Oslo, in Fahrenheit?",
        tools=[_STRICT_TOOL],
        chat_template_kwargs={"enable_thinking": False},
    ),
}


def demo(host: str, port: int | None, *, once: bool) -> None:
    usual: int = Settings.model_fields["port"].default
    try:
        check_address(host, port or (0 if once else usual))
    except SetupError:
        if port:
            raise
        usual = 0
    with contextlib.suppress(KeyboardInterrupt), tempfile.TemporaryDirectory(prefix="demo-") as folder:
        # The proxy continues no turn from a built-in template, since those get only a prompt's ending right.
        for model in scripted.MODELS.values():
            shutil.copy(BUILTIN / f"{model.template}.jinja", folder)
        asyncio.run(_run(Path(folder), host, port or (0 if once else usual), once))


async def _run(templates: Path, host: str, port: int, once: bool) -> None:
    console = Console(highlight=False, markup=False)
    async with serving(scripted.scripted_upstream()) as upstream:
        # Not validated, so that THINKPROXY_* variables meant for a real proxy stay out of it.
        settings = Settings.model_construct(upstream=upstream, templates=templates, inspector=True)
        async with serving(Proxy(settings), host, port) as url:
            console.print(f"The upstream at {upstream} is scripted: it replays known failures. The proxy is real.\n")
            async with httpx.AsyncClient(trust_env=False, timeout=30) as client:
                for title, request in _FAILURES.items():
                    replies = await asyncio.gather(ask(client, upstream, request), ask(client, url, request))
                    console.print(side_by_side(title, *replies))
            if not once:
                console.print(_invitation(url, upstream), soft_wrap=True)
                await _interrupted()


def _invitation(url: str, upstream: str) -> str:
    body = json.dumps(_request(scripted.LAGUNA))
    return (
        f"\n  the inspector page   {url}/thinkproxy/\n"
        f"  the proxy            {url}/v1\n"
        f"  the upstream alone   {upstream}/v1\n\n"
        "They stay up until Ctrl+C. Try this in another terminal:\n\n"
        f"curl {url}/v1/chat/completions -H 'Content-Type: application/json' -d '{body}'"
    )


async def _interrupted() -> None:
    stop = asyncio.Event()
    with contextlib.suppress(NotImplementedError):
        for number in signal.SIGINT, signal.SIGTERM:
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
    await stop.wait()
