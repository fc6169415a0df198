"""A chat request, with each field that the proxy reads or writes. Any other passes through.

A field is typed `object` unless it is checked when the request arrives, since it is for the server to refuse one.
A completions request has the same type, because it is made from one of these.
"""

from collections.abc import Container, Mapping
from typing import TypedDict, cast

from .chat import Message

#: A template's own arguments, which pass through.
Kwargs = dict[str, object]


class ChatRequest(TypedDict, total=False):
    messages: list[Message]
    chat_template_kwargs: Kwargs | None
    stream_options: dict[str, object] | None

    # OpenAI's
    model: object
    stream: object
    n: object
    temperature: object
    seed: object
    max_tokens: object
    max_completion_tokens: object
    stop: object
    logit_bias: object
    logprobs: object
    top_logprobs: object
    tools: object
    tool_choice: object
    parallel_tool_calls: object
    response_format: object
    reasoning_effort: object
    reasoning: object
    prompt: str
    echo: object

    # Several servers'
    chat_template: object
    add_generation_prompt: object
    continue_final_message: object
    add_special_tokens: object
    skip_special_tokens: object
    spaces_between_special_tokens: object
    min_tokens: object
    stop_token_ids: object
    thinking_token_budget: object
    return_token_ids: object
    json_schema: object

    # vLLM's
    structured_outputs: object
    guided_regex: object
    guided_choice: object
    return_prompt_text: object
    kv_transfer_params: object

    # SGLang's
    separate_reasoning: object
    input_ids: object

    # llama-server's
    grammar: object
    reasoning_format: object
    thinking_budget_tokens: object
    reasoning_budget_message: object
    timings_per_token: object
    preserved_tokens: object
    n_probs: object
    backend_sampling: object
    verbose: object

    # trtllm-serve's
    prompt_token_ids: object


def extended(request: ChatRequest, fields: Mapping[str, object]) -> ChatRequest:
    """For fields whose names come from a table, an operator or a client."""
    return cast(ChatRequest, {**request, **fields})


def without(request: ChatRequest, names: Container[str]) -> ChatRequest:
    return cast(ChatRequest, {name: value for name, value in request.items() if name not in names})


def only(request: ChatRequest, names: Container[str]) -> ChatRequest:
    """Those of `names` that are not null."""
    return cast(ChatRequest, {name: value for name, value in request.items() if name in names and value is not None})


def kwargs_of(request: ChatRequest) -> Kwargs:
    return request.get("chat_template_kwargs") or {}
