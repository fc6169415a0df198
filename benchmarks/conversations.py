"""A coding agent's request, in each of the three APIs."""

from pathlib import Path
from typing import Any

Json = dict[str, Any]

TESTS = Path(__file__).resolve().parents[1] / "tests"
TEMPLATE = TESTS / "support/tools.jinja"
ROUTES = {"chat": "/v1/chat/completions", "messages": "/v1/messages", "responses": "/v1/responses"}
SCHEMA = {"type": "object", "properties": {"text": {"type": "string", "description": "What to act on. " * 10}}}
TOOLS = [{"name": f"tool_{number}", "description": "Does one thing to the project. " * 15} for number in range(12)]
PLAN = "Read the next file. " * 15
RESULT = "def function(argument):\n    return argument + 1\n" * 24
FUNCTION = {"name": "tool_1", "arguments": '{"text": "a.py"}'}


def tool_loop(api: str, turns: int, task: str = "Mend the tests.") -> Json:
    history = [{"role": "user", "content": task}]
    for turn in range(turns):
        history += _turn(api, f"call_{turn}")
    if api == "chat":
        tools = [{"type": "function", "function": tool | {"parameters": SCHEMA}} for tool in TOOLS]
        return {"messages": history, "tools": tools, "stream_options": {"include_usage": True}}
    if api == "messages":
        return {"messages": history, "tools": [tool | {"input_schema": SCHEMA} for tool in TOOLS], "max_tokens": 2000}
    tools = [tool | {"type": "function", "parameters": SCHEMA} for tool in TOOLS]
    return {"input": history, "tools": tools, "store": False}


def _turn(api: str, call_id: str) -> list[Json]:
    if api == "chat":
        call = {"id": call_id, "type": "function", "function": FUNCTION}
        return [
            {"role": "assistant", "reasoning_content": PLAN, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call_id, "content": RESULT},
        ]
    if api == "messages":
        thought = {"type": "thinking", "thinking": PLAN, "signature": "x"}
        call = {"type": "tool_use", "id": call_id, "name": "tool_1", "input": {"text": "a.py"}}
        return [
            {"role": "assistant", "content": [thought, call]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": call_id, "content": RESULT}]},
        ]
    return [
        {"type": "reasoning", "id": "rs", "summary": [], "content": [{"type": "reasoning_text", "text": PLAN}]},
        {"type": "function_call", "call_id": call_id} | FUNCTION,
        {"type": "function_call_output", "call_id": call_id, "output": RESULT},
    ]
