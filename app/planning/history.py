"""Past turns, taken in whichever form the client kept them, and sent in the form that the template reads."""

import contextlib
from functools import partial

from ...parsers import Dialect, Kind, Splitter
from ...parsers.dialects import THINK
from ...parsers.tool_calls import CallSyntax, write_calls
from ...templates.chat import Message, as_parts, function_of, items_of, string_at, with_field, without_fields
from ...templates.history import INLINE, PART
from ...templates.messages import text_of
from ...templates.prefill import Prefill
from ...templates.profile import Profile
from ..jsonio import loads, values_at
from ..offload import offloaded
from .draft import Draft
from .fitting import with_object_arguments, with_user_turn
from .system_messages import mend_system_messages

_FIELDS = ("reasoning_content", "reasoning", "reasoning_details")


async def fit_to_template(draft: Draft) -> None:
    fitted = await offloaded(partial(_fitted, draft), items=len(draft.body["messages"]))
    if fitted != draft.body["messages"]:  # the client's own list can be sent as the client wrote it
        draft.set_messages(fitted)


def _fitted(draft: Draft) -> list[Message]:
    profile, keep = draft.profile, draft.settings.history == "keep"
    messages = mend_system_messages(draft.body["messages"], profile, translated=draft.intent.translated)
    messages = with_user_turn(messages, profile)
    if "assistant" not in values_at(messages, "role"):
        return messages
    form = draft.adapter.history_form()
    moves_thoughts = form or not keep  # where the template reads no past reasoning, messages stay
    needed_field = form if profile.needs_thought_field else None
    unrendered = profile.calls if not profile.renders_calls and draft.model.tool_calls == "auto" else None

    def fitted(message: Message) -> Message:
        # A server may continue a final message. Taking its block apart would open the thought again.
        is_prefill = message is messages[-1] and not _in_fields(message)
        message = with_object_arguments(message)
        if moves_thoughts and not is_prefill:
            message = _rewritten(message, profile, form if keep else None)
        if needed_field and message.get(needed_field) is None:
            message = with_field(message, needed_field, "")
        return _with_calls_as_text(message, unrendered) if unrendered and message.get("tool_calls") else message

    return [fitted(message) if message.get("role") == "assistant" else message for message in messages]


def _with_calls_as_text(message: Message, syntax: CallSyntax) -> Message:
    calls = []
    for function in map(function_of, items_of(message["tool_calls"])):
        arguments = function.arguments or {}
        with contextlib.suppress(ValueError):
            arguments = loads(arguments) if isinstance(arguments, str) else arguments
        if function.name is not None and isinstance(arguments, dict):
            calls.append((function.name, arguments))
    text = text_of(message.get("content"))
    return message | {"content": "\n".join(filter(None, (text, write_calls(syntax, calls))))}


def paused_turn(message: Message, dialect: Dialect | None) -> Prefill:
    """What a final assistant message says that the model has written so far."""
    content = text_of(message.get("content"))
    if (block := _leading_block(content, dialect)) and not _in_fields(message):
        return block
    reasoning = _in_fields(message)
    return Prefill(reasoning, content, closed=bool(content))


def _rewritten(message: Message, profile: Profile, form: str | None) -> Message:
    thought, content = _in_fields(message), message.get("content")
    block = _leading_block(_first_text(content), profile.dialect) if content else None
    if block and _is_whole_thought(block, thought):
        thought, content = block.reasoning, _with_first_text(content, block.answer)
    elif not thought:
        return message
    plain = without_fields(message, _FIELDS)
    plain["content"] = content
    if form is None or not thought:
        return plain
    if form == PART:
        return plain | {"content": [{"type": "thinking", "thinking": thought}, *as_parts(content or [])]}
    if form == INLINE:
        return plain | {"content": profile.opening + thought + profile.closing + text_of(content)}
    plain["reasoning_content"] = thought  # every server knows it, and some hand the template nothing else
    has_text_and_calls = content and message.get("tool_calls")
    if profile.history_excludes_text and has_text_and_calls:
        return plain
    return plain if form == "reasoning_content" else with_field(plain, form, thought)


def _is_whole_thought(block: Prefill, in_fields: str) -> bool:
    """A block that differs from the thought in the fields belongs to an answer that is about markers."""
    return block.closed and in_fields.strip() in ("", block.reasoning)


def _first_text(content: object) -> str:
    if isinstance(content, str):
        return content
    return string_at(next(iter(items_of(content)), None), "text") or ""


def _with_first_text(content: object, text: str) -> object:
    if not isinstance(content, list):
        return text
    return ([content[0] | {"text": text}, *content[1:]] if text else content[1:]) or ""


def _in_fields(message: Message) -> str:
    for name in _FIELDS[:2]:
        if (text := message.get(name)) and isinstance(text, str):
            return text
    if not (details := items_of(message.get("reasoning_details"))):
        return ""
    texts, summaries = ([t for d in details if (t := string_at(d, key)) is not None] for key in ("text", "summary"))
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
