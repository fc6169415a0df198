"""Fields that servers add to OpenAI's. A gateway can hide which server it is, so these count for all."""

#: A request's limits on its length, the one that wins first.
LIMITS = ("n_predict", "max_completion_tokens", "max_tokens")
#: Request fields that are about the prompt, and so belong to a turn's first request alone.
ABOUT_THE_PROMPT = ("echo", "return_prompt_text", "prompt_logprobs")
#: Where a reply repeats the prompt.
PROMPT_IN_REPLY = ("prompt_text", "prompt_token_ids")

#: What would give a hidden thought away, at each level of a reply.
TELLING_IN_ENVELOPE = ("__verbose", "sglext")
TELLING_IN_CHOICE = ("token_ids", "response_token_ids", "meta_info", "hidden_states", "routed_experts")
TELLING_IN_MESSAGE = ("reasoning_details", "thinking", "thinking_blocks")

#: Totals that a later chunk replaces.
RUNNING_TOTALS = ("usage", "timings")


def keeps_stop_string(body: dict[str, object]) -> bool:
    return bool(body.get("include_stop_str_in_output"))
