"""Run an engine's own tool parsers, in that engine's Python: `python engine_parsers.py vllm|sglang TOKENIZER`.

It reads {"tools", "markers", "outputs": {parser: [text]}} from stdin. Its last line holds the engine's version and, for
each text, the calls as pairs of a name and the arguments' text. A parser that raises, or never returns, has
delivered nothing.
"""

import json
import logging
import signal
import sys
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import Any, NoReturn

MAX_CPU_SECONDS = 2  # for one text

Written = list[tuple[str, str]]  # each call's name, and its arguments' text
Parse = Callable[[str], Written]


def vllm_parser(name: str, job: dict[str, Any]) -> Parse:
    from transformers import AutoTokenizer
    from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
    from vllm.tool_parsers import ToolParserManager

    tokenizer = AutoTokenizer.from_pretrained(sys.argv[2])
    tokenizer.add_tokens(job["markers"][name])  # the parsers look their markers up
    request = ChatCompletionRequest(model="m", messages=[], tools=job["tools"], tool_choice="auto")
    kind = ToolParserManager.get_tool_parser(name)

    def parse(text: str) -> Written:
        calls = kind(tokenizer, request.tools).extract_tool_calls(text, request).tool_calls
        return [(call.function.name, call.function.arguments) for call in calls]

    return parse


def sglang_parser(name: str, job: dict[str, Any]) -> Parse:
    from sglang.srt.entrypoints.openai.protocol import Tool
    from sglang.srt.function_call.function_call_parser import FunctionCallParser

    tools = [Tool(**tool) for tool in job["tools"]]

    def parse(text: str) -> Written:
        return [(call.name, call.parameters) for call in FunctionCallParser(tools, name).parse_non_stream(text)[1]]

    return parse


def calls_in(text: str, parse: Parse) -> Written:
    signal.setitimer(signal.ITIMER_VIRTUAL, MAX_CPU_SECONDS)
    try:
        return parse(text)
    except Exception:
        return []
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def give_up(*_: object) -> NoReturn:
    print("A parser did not return.", file=sys.stderr)
    raise TimeoutError


def main() -> None:
    signal.signal(signal.SIGVTALRM, give_up)
    engine, job = sys.argv[1], json.load(sys.stdin)
    if engine == "sglang":
        sys.path.append(str(Path(__file__).parents[1] / "tests" / "support" / "rigs"))
        from sglang_engine import stub_missing_libraries

        stub_missing_libraries()
    logging.disable()
    calls = {}
    for name, texts in job["outputs"].items():
        parse = (vllm_parser if engine == "vllm" else sglang_parser)(name, job)
        parse(texts[0])  # the flawless one, so an error here is no result
        calls[name] = [calls_in(text, parse) for text in texts]
    print("\n" + json.dumps({"version": version(engine), "calls": calls}))


if __name__ == "__main__":
    main()
