"""How a template frames turns, and where it takes system messages."""

import re
from collections.abc import Iterable
from typing import Literal

from ..parsers import Dialect
from ..parsers.dialects import candidates
from . import tags
from .chat import Message
from .probes import ANSWER, FOLLOW_UP, QUESTION, RESULT, TOOL, Prober, assistant, system, tool_turn, user
from .request import Kwargs

#: How a conversation can begin with no user's message after the system's.
Opening = Literal["system alone", "no user", "late user"]

_RULE, _SECOND_RULE, _EOS = "Szqx", "Lzqx", "Ozqx"  # sentinels
# For a template that ends turns with `eos_token`, given without the file that spells it.
_USUAL_EOS = ("</s>", "<eos>", "<|endoftext|>", "<|end_of_text|>", "<|im_end|>", "<|eot_id|>", "<｜end▁of▁sentence｜>")
# Spellings that prose, markup and code have no use for, unlike <user> or [INST].
_SPECIAL = re.compile(r"\W[|｜]\w[^\s]*\W|\W\w[^\s]*[|｜]\W|<(\w+_of_turn|\w+:[be]os|SPECIAL_\d+)>")
# A token whose brackets do not pair, such as [e~[
_ODD_TOKEN = re.compile(r"[<\[\]][^\s<\[\]]{1,16}[<\[](?=\s|$)")


def find_turn_ends(prober: Prober, dialect: Dialect | None, eos: str | None) -> tuple[str, ...]:
    """The tokens at which the model stops: after an answer, in the last turn, and after a tool call."""
    markers = dialect.markers if dialect else ()
    between = _past_turn(prober).partition(ANSWER)[2].partition(FOLLOW_UP)[0]
    between = between or _after_question(prober)  # the past turn was refused, but the user's ends alike
    closer = _last_turn(prober, assistant()).partition(ANSWER)[2]
    ends = _tokens(between, markers)[:1] + _tokens(closer, markers)[:1]
    ends += _after_call(prober, ends, closes_turns=bool(closer.strip()))
    if eos:
        ends.append(eos)
    elif _writes_unknown_eos(prober):
        ends += _USUAL_EOS
    return tuple(dict.fromkeys(_apart_from(markers, ends)))


def find_frame_tokens(prober: Prober, dialect: Dialect | None, turn_ends: tuple[str, ...]) -> frozenset[str]:
    """The other special-looking tags between messages. Those of thoughts and tool calls are needed in the output."""
    needed = [marker for candidate in candidates(dialect) for marker in candidate.markers]
    found = _apart_from([*needed, *turn_ends, _call_opening(prober)], tags.tags_in(_after_question(prober)))
    return frozenset(filter(_SPECIAL.fullmatch, found))


def takes_several_systems(prober: Prober) -> bool:
    return _keeps_both_rules(prober.render([system(_RULE), system(_SECOND_RULE), user()]))


def takes_late_system(prober: Prober) -> bool:
    """After a user's message, an answer and a tool result, as far as the template takes those at all."""
    places = [([user()], []), ([user(), assistant()], [user(FOLLOW_UP)]), ([user(), *tool_turn(assistant())], [])]
    return all(
        _keeps_both_rules(prober.render([system(_RULE), *before, system(_SECOND_RULE), *after]))
        for before, after in places
        if prober.render([*before, *after]) is not None
    )


def places_late_system(prober: Prober) -> bool:
    """Some templates move it to the top, and some write it where the model's turn should begin."""
    prompt = prober.render([system(_RULE), user(), assistant(), user(FOLLOW_UP), system(_SECOND_RULE)]) or ""
    return bool(prompt.partition(FOLLOW_UP)[2].partition(_SECOND_RULE)[2].strip())


def takes_developer(prober: Prober) -> bool:
    """True also where a system message would fare no better."""
    as_system, as_developer = (
        _RULE in (prober.render([system(_RULE) | {"role": role}, user()]) or "") for role in ("system", "developer")
    )
    return as_developer or not as_system


def refused_openings(prober: Prober) -> tuple[Opening, ...]:
    """Those that the template refuses, and would take with a user's message first."""
    loop = tool_turn(assistant())
    rests: dict[Opening, list[Message]] = {"system alone": [], "no user": loop}
    rests["late user"] = [*loop, assistant(), user(FOLLOW_UP)]
    return tuple(
        opening
        for opening, rest in rests.items()
        if prober.render([system(_RULE), *rest]) is None and prober.render([system(_RULE), user(), *rest]) is not None
    )


def _keeps_both_rules(prompt: str | None) -> bool:
    return all(rule in (prompt or "") for rule in (_RULE, _SECOND_RULE))


def _past_turn(prober: Prober, kwargs: Kwargs | None = None) -> str:
    return prober.render([user(), assistant(), user(FOLLOW_UP)], kwargs) or ""


def _after_question(prober: Prober) -> str:
    """Leaves out the system prompt, which may mention any tag."""
    return (_past_turn(prober) or prober.prompt() or "").partition(QUESTION)[2]


def _last_turn(prober: Prober, message: Message) -> str:
    return prober.render([user(), message], add_generation_prompt=False) or ""


def _call_opening(prober: Prober) -> str:
    """What stands between an assistant's text and the name of the tool that it calls."""
    loop = prober.render([user(), *tool_turn(assistant())]) or ""
    opening, name, _ = loop.partition(RESULT)[0].partition(ANSWER)[2].partition(TOOL)
    return opening if name else ""


def _after_call(prober: Prober, known: list[str], *, closes_turns: bool) -> list[str]:
    """The token that ends a turn with a tool call, if that has one of its own."""
    calling, result = tool_turn(assistant(""))
    between = _from_call((prober.render([user(), calling, result]) or "").partition(RESULT)[0])
    if not between or any(end in between for end in known):
        return []
    call = _from_call(_last_turn(prober, calling)).rstrip()
    if not call or not between.startswith(call):
        return []
    if not closes_turns:  # the model stops at the result's header
        return tags.tags_in(between[len(call) :])[:1]
    # A closing tag, like </tool_call> or <tool_call|>, is a part of the call.
    last = [tag for tag in tags.tags_in(call)[-1:] if call.endswith(tag)]
    return [tag for tag in last if tag[1] in "|｜" and not tags.looks_closing(tag)]


def _from_call(prompt: str) -> str:
    return prompt.partition(QUESTION)[2].partition(TOOL)[2]


def _writes_unknown_eos(prober: Prober) -> bool:
    if prober.clues is None:  # the server renders, and knows it
        return False
    marked = _past_turn(prober, {"eos_token": _EOS})
    return _EOS in marked and marked.replace(_EOS, "") == _past_turn(prober)


def _tokens(text: str, markers: tuple[str, ...]) -> list[str]:
    odd = _ODD_TOKEN.match(text.lstrip())
    return _apart_from(markers, [odd[0]] if odd else tags.tags_in(text))


def _apart_from(texts: Iterable[str], tokens: list[str]) -> list[str]:
    joined = "\0".join(texts)
    return [token for token in tokens if token not in joined]
