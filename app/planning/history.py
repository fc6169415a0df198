"""Past turns, taken in whichever form the client kept them, and sent in the form that the template reads."""

import contextlib

from ...parsers import Dialect, Kind, Splitter
from ...parsers.dialects import THINK
from ...parsers.tool_calls import CallSyntax, write_calls
from ...templates.history import INLINE, PART
from ...templates.messages import text_of
from ...templates.prefill import Prefill
from ...templates.profile import Profile
from ..jsonio import Json, dig, loads, values_at
from ..offload import offloaded
from .draft import Draft
from .fitting import with_object_arguments, with_user_turn
from .system_messages import mend_system_messages

_FIELDS = ("reasoning_content", "reasoning", "reasoning_details")


async def fit_to_template(draft: Draft) -> None:
    fitted = await offloaded(lambda: _fitted(draft), items=len(draft.body["messages"]))
    if fitted != draft.body["messages"]:  # the client's own list can be sent as the client wrote it
        draft.set_messages(fitted)


def _fitted(draft: Draft) -> list[Json]:
    profile, keep = draft.profile, draft.settings.history == "keep"
    messages = mend_system_messages(draft.body["messages"], profile, translated=draft.intent.translated)
    messages = with_user_turn(messages, profile)
    if "assistant" not in values_at(messages, "role"):
        return messages
    form = draft.adapter.history_form()
    unrendered = profile.calls if not profile.renders_calls and draft.model.tool_calls == "auto" else None

    def fitted(message: Json) -> Json:
        # A server may continue a final message. Taking its block apart would open the thought again.
        is_prefill = message is messages[-1] and not _in_fields(message)
        message = with_object_arguments(message)
        if (form or not keep) and not is_prefill:  # where the template reads no past reasoning, messages stay
            message = _rewritten(message, profile, form if keep else None)
        if form and profile.needs_thought_field and message.get(form) is None:
            message = message | {form: ""}
        return _with_calls_as_text(message, unrendered) if unrendered and message.get("tool_calls") else message

    return [fitted(message) if message.get("role") == "assistant" else message for message in messages]


def _with_calls_as_text(message: Json, syntax: CallSyntax) -> Json:
    calls = []
    for call in message["tool_calls"] if isinstance(message["tool_calls"], list) else ():
        name, arguments = dig(call, "function", "name"), dig(call, "function", "arguments") or {}
        with contextlib.suppress(ValueError):
            arguments = loads(arguments) if isinstance(arguments, str) else arguments
        if isinstance(name, str) and isinstance(arguments, dict):
            calls.append((name, arguments))
    text = text_of(message.get("content"))
    return message | {"content": "\n".join(filter(None, (text, write_calls(syntax, calls))))}


def paused_turn(message: Json, dialect: Dialect | None) -> Prefill:
    """What a final assistant message says that the model has written so far."""
    content = text_of(message.get("content"))
    if (block := _leading_block(content, dialect)) and not _in_fields(message):
        return block
    reasoning = _in_fields(message)
    return Prefill(reasoning, content, closed=bool(content))


def _rewritten(message: Json, profile: Profile, form: str | None) -> Json:
    thought, content = _in_fields(message), message.get("content")
    first = content if isinstance(content, str) else dig(content, 0, "text")
    block = _leading_block(first, profile.dialect) if isinstance(first, str) else None
    if block and block.closed and thought.strip() in ("", block.reasoning):  # else the answer is about markers
        thought = block.reasoning
        if isinstance(content, list):
            content = ([content[0] | {"text": block.answer}, *content[1:]] if block.answer else content[1:]) or ""
        else:
            content = block.answer
    elif not thought:
        return message
    plain = {key: value for key, value in message.items() if key not in _FIELDS} | {"content": content}
    if form is None or not thought:
        return plain
    if form in (PART, INLINE):
        if form == PART:
            parts = [{"type": "text", "text": content}] if content and isinstance(content, str) else content or []
            return plain | {"content": [{"type": "thinking", "thinking": thought}, *parts]}
        return plain | {"content": profile.opening + thought + profile.closing + text_of(content)}
    if profile.history_excludes_text and content and message.get("tool_calls"):
        form = "reasoning_content"
    # Every server knows reasoning_content, and some hand the template nothing else.
    return plain | {"reasoning_content": thought, form: thought}


def _in_fields(message: Json) -> str:
    for name in _FIELDS[:2]:
        if (text := message.get(name)) and isinstance(text, str):
            return text
    if not isinstance(details := message.get("reasoning_details"), list):
        return ""
    texts, summaries = ([t for d in details if isinstance(t := dig(d, key), str)] for key in ("text", "summary"))
    return "".join(texts) or "\n".join(summaries)


def _leading_block(content: str, own: Dialect | None) -> Prefill | None:
    """A thought at the very start of `content`, in the model's markers or in those of inline delivery."""
    beginning = content[:256].lstrip()
    dialect = next((d for d in (own, THINK) if d and beginning.startswith(d.starts)), None)
    if dialect is None:
        return None
    splitter = Splitter(dialect)
    pieces = splitter.feed(content) + splitter.finish(complete=False)
    reasoning, answer = ("".join(p.text for p in pieces if p.kind is kind) for kind in (Kind.REASONING, Kind.ANSWER))
    return Prefill(reasoning, answer, closed=not splitter.thinking)
