"""Requests that clients send every day: each feature alone, whole and streamed, and then seeded combinations."""

import random
from dataclasses import dataclass

from support import CALL, CITY, OFF, SCHEMA, TOOLS

THOUGHT = "Ponder HALT fjords 🤔 slowly."
_OUTPUTS = {
    "answer": "Rain falls, naïve 雨 END a<b and\n\n  more [x]",
    "call": f"Checking.\n{CALL}",
    "bare call": CALL,
    "calls": f"{CALL}\n{CALL.replace('Oslo', 'Bergen')}",
    "json": '{"city": "Oslo"}',
}
#: What the model may say, by name.
SCRIPTS = {f"[{name}]": text for name, text in _OUTPUTS.items()}
SCRIPTS |= {f"[thought, {name}]": f"{THOUGHT}\n</think>\n\n{text}" for name, text in _OUTPUTS.items()}


def _said(role, content, **more):
    return {"role": role, "content": content, **more}


_CALLED = [{"id": "call_1", "type": "function", "function": {"name": "weather", "arguments": '{"city": "Rome"}'}}]
_RESULT = _said("tool", "Sunny", tool_call_id="call_1")
_HI, _RULE = _said("user", "Hi"), _said("system", "Be brief.")
_STRICT = [{"type": "function", "function": TOOLS[0]["function"] | {"strict": True}}]
_CLOCK = {"type": "function", "function": {"name": "clock"}}
_CONTINUE = {"continue_final_message": True, "add_generation_prompt": False}

# A request takes at most one option of each feature. `before` and `after` are messages around the question.
_FEATURES = {
    "tools": [
        {"tools": TOOLS},
        {"tools": []},
        {"tools": _STRICT, "tool_choice": "auto"},
        {"tools": [*TOOLS, _CLOCK], "parallel_tool_calls": False},
        {"tools": TOOLS, "tool_choice": "none"},
        {"tools": TOOLS, "tool_choice": "required"},
        {"tools": [_CLOCK, *TOOLS], "tool_choice": {"type": "function", "function": {"name": "weather"}}},
    ],
    "stop": [{"stop": stop} for stop in ("END", ["NEVER", "\n\n  more"], ["HALT"], ["NEVER"], [], None)],
    "logprobs": [{"logprobs": True}, {"logprobs": True, "top_logprobs": 2}, {"logprobs": False}],
    "choices": [{"n": 2}, {"n": 1}, {"n": None}],
    "format": [{"response_format": form} for form in (SCHEMA, {"type": "json_object"}, {"type": "text"})],
    "limit": [{"max_tokens": 1}, {"max_tokens": 5}, {"max_completion_tokens": 20}, {"max_tokens": 500}],
    "sampling": [{"temperature": 0, "seed": 7}, {"top_p": 0.9, "user": "someone"}, {"unheard_of": {"a": 1}}],
    "history": [
        {"before": [_RULE]},
        {"before": [_RULE, _said("system", "Be kind.")]},
        {"before": [_said("developer", "Be brief.")]},
        {"before": [_HI, _said("assistant", "Hello"), _RULE]},
        {"before": [_HI, _said("assistant", "")]},
        {"before": [_said("user", [{"type": "text", "text": "Hi"}], name="ann")]},
        {"before": [_HI, _said("assistant", [{"type": "text", "text": "Hello"}])]},
        {"before": [_HI, _said("assistant", "Hello", reasoning_content="Greet.")]},
        {"before": [_HI, _said("assistant", "Hello", reasoning="Greet.", tool_calls=None)]},
        {"before": [_HI, _said("assistant", "<think>Greet.</think>Hello")]},
        {"before": [_said("user", "What do <think> and </think> mean?"), _said("assistant", "A thought.")]},
    ],
    "ending": [
        {"after": [_said("assistant", None, tool_calls=_CALLED), _RESULT]},
        {"after": [_said("assistant", "", tool_calls=_CALLED, reasoning_content="Look."), _RESULT, _RULE]},
        {"after": [_said("assistant", "Well,")]},
        {"after": [_said("assistant", "Well,")], **_CONTINUE},
        {"after": [_said("assistant", "<think>\nDone.\n</think>\n\nWell,")], **_CONTINUE},
    ],
    "control": [
        *({"reasoning_effort": effort} for effort in ("none", "off", "low", "high", 0.5, None)),
        OFF,
        {"chat_template_kwargs": {"enable_thinking": True}},
        {"chat_template_kwargs": None},
        {"enable_thinking": False},
        {"think": True},
        {"thinking": True},
        {"thinking": {"type": "disabled"}},
        {"thinking": {"type": "enabled", "budget_tokens": 400}},
        {"reasoning": {"effort": "medium"}},
        {"thinking_token_budget": 400},
        {"thinking_budget_tokens": -1},
        {"include_reasoning": True},
        {"include_reasoning": False},
    ],
}
_OWN_FIELDS = {
    "vllm": [
        *({name: True} for name in ("echo", "return_token_ids", "return_prompt_text", "include_stop_str_in_output")),
        {"skip_special_tokens": False},
        {"skip_special_tokens": True},
        {"min_tokens": 2},
        {"prompt_logprobs": 1},
        {"stop_token_ids": [28]},  # a comma
        {"return_tokens_as_token_ids": True},
        {"structured_outputs": {"json": CITY}},
    ],
    "sglang": [
        *({name: True} for name in ("return_token_ids", "return_prompt_token_ids", "return_meta_info", "no_stop_trim")),
        {"separate_reasoning": False},
        {"stream_reasoning": False},
        {"skip_special_tokens": False},
        {"min_tokens": 2},
        {"stop_token_ids": [28]},
        {"stop_regex": "E.D"},
    ],
    "llama-server": [
        *({name: True} for name in ("echo", "timings_per_token", "verbose", "return_progress")),
        {"echo": True, "after": [_said("assistant", "Well,")], **_CONTINUE},
        {"reasoning_format": "none"},
        {"cache_prompt": False},
        {"n_predict": 50},
        {"n_probs": 2},
        {"json_schema": CITY},
    ],
}
_STREAMS = [
    {"stream": True, "stream_options": {"include_usage": True}},
    {"stream": True, "stream_options": {"include_usage": True, "continuous_usage_stats": True}},
    {"stream": True},
]
_SAYS_OFF = [OFF, {"enable_thinking": False}, {"thinking": {"type": "disabled"}}]
_SAYS_OFF += [{"reasoning_effort": "none"}, {"reasoning_effort": "off"}]


@dataclass
class Case:
    body: dict
    #: A key of `SCRIPTS`. The question holds it too.
    script: str
    #: The proxy is meant to change the prompt, or may read the request better than the server does.
    alters_prompt: bool

    @property
    def thinks(self):
        return "thought" in self.script


def cases(server, seed, combinations, parses):
    """`parses`: the server has a reasoning parser, so that a model can think before a grammar binds."""
    rng, features = random.Random(seed), [*_FEATURES.values(), _OWN_FIELDS[server]]
    alone = [[option, way] for options in [[{}], *features] for option in options for way in ({}, _STREAMS[0])]
    mixed = [
        [rng.choice(options) for options in features if rng.random() < 0.35] + [rng.choice([{}, rng.choice(_STREAMS)])]
        for _ in range(combinations)
    ]
    return [_case(options, rng, server, parses) for options in alone + mixed]


def _case(options, rng, server, parses):
    body = {name: value for option in options for name, value in option.items()}
    before, after = body.pop("before", []), body.pop("after", [])
    output = rng.choice(_outputs_for(body))
    if output == "call" and _forces_call(body):
        output = "bare call"  # the proxy's grammar allows no words before it, and a script cannot do without them
    is_off = any(option in _SAYS_OFF for option in options)
    continues = server == "llama-server" or "continue_final_message" in body
    is_prefilled = continues and bool(after) and after[-1]["role"] == "assistant"
    thinks = not (is_off or is_prefilled or (output == "json" and not parses))
    script = f"[thought, {output}]" if thinks else f"[{output}]"
    body |= {"model": "rig", "messages": [*before, _said("user", f"Say {script}"), *after]}
    names_tool = isinstance(body.get("tool_choice"), dict)
    return Case(body, script, alters_prompt=bool(is_off or before or after or names_tool))


def _forces_call(body):
    return body.get("tool_choice") not in (None, "auto", "none")


def _outputs_for(body):
    """What a model that obeys this request might say."""
    calls = ["call"] if body.get("parallel_tool_calls") is False else ["call", "calls"]
    if _forces_call(body):
        return calls if body["tool_choice"] == "required" else ["call"]
    has_format = body.get("response_format", {}).get("type", "text") != "text"
    if has_format or "structured_outputs" in body or "json_schema" in body:
        return ["json"]
    return ["answer", *calls] if body.get("tools") else ["answer"]
