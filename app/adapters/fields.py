"""Fields that servers add to OpenAI's. A gateway can hide which server it is, so these count for all."""

from collections.abc import Iterable
from typing import Any

from ...templates.chat import function_of, type_of
from ...templates.request import ChatRequest
from ..jsonio import dig

#: A request's limits on its length, the one that wins first.
LIMITS = ("n_predict", "max_completion_tokens", "max_tokens")
#: Request fields that are about the prompt, and so belong to a turn's first request alone.
ABOUT_THE_PROMPT = ("echo", "return_prompt_text", "prompt_logprobs")
#: The same for the thought, which llama-server can end on its chat route.
ABOUT_THE_THOUGHT = ("thinking_budget_tokens", "reasoning_budget_tokens", "reasoning_control")
#: Where a reply repeats the prompt.
PROMPT_IN_REPLY = ("prompt_text", "prompt_token_ids")

#: Request fields that a server refuses in a stream, or that make a stream differ from the whole response.
ONLY_WHOLE = (
    *("prompt_logprobs", "use_beam_search", "best_of"),
    *("return_prompt_token_ids", "return_meta_info", "return_hidden_states"),
    *("verbose", "return_tokens", "return_progress"),
)

#: What would give a hidden thought away, wherever in a chunk it stands.
REVEALING = (
    *("reasoning", "reasoning_content", "reasoning_details", "thinking", "thinking_blocks"),
    *("token_ids", "response_token_ids", "internal_content", "hidden_states", "routed_experts"),
    *("__verbose", "sglext", "meta_info"),
)

#: Totals that a later chunk replaces.
RUNNING_TOTALS = ("usage", "timings")


def keeps_stop_string(body: ChatRequest) -> bool:
    return bool(body.get("include_stop_str_in_output") or body.get("no_stop_trim"))


def stop_strings(body: ChatRequest) -> list[str]:
    stop = body.get("stop")
    return [text for text in (stop if isinstance(stop, list) else [stop]) if isinstance(text, str)]


def offers_tools(body: ChatRequest) -> bool:
    return bool(body.get("tools")) and body.get("tool_choice") != "none"


def forces_call(body: ChatRequest) -> bool:
    choice = body.get("tool_choice")
    is_forcing = choice == "required" or type_of(choice) == "function"
    return is_forcing and bool(body.get("tools"))


def has_strict_tool(tools: Iterable[object]) -> bool:
    return any(function_of(tool).is_strict for tool in tools)


def max_tokens_of(body: ChatRequest) -> int | None:
    for limit in filter(None, map(body.get, LIMITS)):
        if type(limit) is int and limit > 0:
            return limit
    return None


def ends_with_assistant(body: ChatRequest) -> bool:
    return any(last.get("role") == "assistant" for last in body.get("messages", [])[-1:])


def bytes_of(logprob: Any) -> bytes:
    """The token of one entry of a choice's logprobs."""
    try:
        return bytes(logprob["bytes"])
    except (LookupError, TypeError, ValueError):
        return str(dig(logprob, "token")).encode(errors="replace")
