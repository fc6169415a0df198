"""The ways in which the proxy's reply can be worse than the server's own."""

import json
import re

from .matrix import SCRIPTS, THOUGHT

_MARKUP = re.compile(r'</?think>|</?tool_call>|"name"|"arguments"')
_END_OF_TURN = "<|im_end|>"
# SGLang has this only in a whole response, which the proxy may have to stream. Its docs page says so.
_ONLY_WHOLE = {"metadata"}
_COUNT_OF_THOUGHT = "usage.completion_tokens_details"
_NAME_THE_STOP = {"choice.stop_reason", "choice.matched_stop"}
_REVEAL_THOUGHT = {"choice.logprobs", "choice.token_ids", "choice.response_token_ids", "choice.meta_info", "__verbose"}


def harms(case, direct, proxied):
    if proxied.error:
        yield f"an error: {proxied.error}"
        return
    if direct.choices.keys() != proxied.choices.keys():
        yield f"the choices {sorted(proxied.choices)}"
        return
    for index, choice in direct.choices.items():
        yield from _to_text(case, choice, proxied.choices[index])
        yield from _to_the_rest(case, choice, proxied.choices[index])
    yield from _to_fields(case, direct, proxied)


def _to_text(case, direct, proxied):
    spoken = set(_words(SCRIPTS[case.script])) - set(_words(THOUGHT) if _hides(case) else ())
    kept = " ".join(_words(_all_text(proxied)))
    if lost := [word for word in _words(_all_text(direct)) if word in spoken and word not in kept]:
        yield f"lost the words {lost}"
    if case.thinks and "Ponder" in proxied.content and "Ponder" not in direct.content:
        yield "leaked the thought"
    if "think>" in proxied.content and "think>" not in direct.content:
        yield "put a marker into the answer"
    if "<|" in _all_text(proxied) and "<|" not in _all_text(direct):
        yield "showed a special token"
    answer = direct.content.strip()
    if case.body.get("skip_special_tokens") is not False:
        answer = answer.removesuffix(_END_OF_TURN)
    if case.body.get("continue_final_message") and not case.body.get("echo"):  # the proxy gives only the new text
        answer = answer.rpartition("Well,")[2].strip()
    # With stop strings, vLLM may leak the first letters of a marker, depending on how its chunks fall.
    has_markup = _MARKUP.search(answer) or "<tool" in answer or "<tool".startswith(answer)
    is_clean = not (has_markup or (case.thinks and not direct.reasoning))
    spent_on_thought = proxied.finish == "length" and _made_room_to_think(case, proxied)
    if is_clean and answer not in proxied.content and not spent_on_thought:
        yield f"the answer {proxied.content!r} for {direct.content!r}"


def _to_the_rest(case, direct, proxied):
    wanted = direct.calls[:-1] if direct.finish == "length" else direct.calls  # one that is cut off stays text
    if proxied.calls[: len(wanted)] != wanted:
        yield f"the calls {proxied.calls} for {direct.calls}"
    if (
        proxied.finish != direct.finish
        and not (proxied.finish == "tool_calls" and proxied.calls)
        and not _goes_on(case)
    ):
        yield f"the finish reason {proxied.finish} for {direct.finish}"
    if _hides(case) or _goes_on(case) or _made_room_to_think(case, proxied):
        return
    ours, theirs = "".join(proxied.logprobs), "".join(direct.logprobs)
    if not (_is_within(theirs, ours) and _is_within(ours, SCRIPTS[case.script])):  # none is lost, none is doubled
        yield f"logprobs of {ours!r} for {theirs!r}"
    if not _is_within(direct.token_ids, proxied.token_ids):
        yield f"the token ids {proxied.token_ids} for {direct.token_ids}"


def _to_fields(case, direct, proxied):
    excused = (_REVEAL_THOUGHT if _hides(case) else set()) | (_NAME_THE_STOP if _goes_on(case) else set())
    if lost := direct.fields - proxied.fields - excused - _ONLY_WHOLE:
        yield f"lost the fields {sorted(lost)}"
    if added := proxied.fields - direct.fields - excused - _NAME_THE_STOP - {_COUNT_OF_THOUGHT}:
        yield f"added the fields {sorted(added)}"
    if not case.alters_prompt and direct.usage.get("prompt_tokens") != proxied.usage.get("prompt_tokens"):
        yield f"the usage {proxied.usage} for {direct.usage}"


def _hides(case):
    return case.body.get("include_reasoning") is False


def _goes_on(case):
    """The server stops inside the thought, and the proxy is meant not to."""
    return case.thinks and case.body.get("stop") == ["HALT"]


def _made_room_to_think(case, proxied):
    """The client asked for a thought before the schema, which the server alone does not allow."""
    controls = {"think", "thinking", "reasoning", "reasoning_effort", "thinking_token_budget"}
    return case.script == "[json]" and bool(proxied.reasoning) and not controls.isdisjoint(case.body)


def _is_within(some, more):
    """Whether `more` has all of `some`, in order."""
    rest = iter(more)
    return all(item in rest for item in some)


def _all_text(choice):
    calls = [json.dumps(parts, ensure_ascii=False) for parts in choice.call_parts.values()]
    return " ".join([choice.reasoning, choice.content, *calls])


def _words(text):
    return re.findall(r"\w+|🤔", _MARKUP.sub(" ", text))
