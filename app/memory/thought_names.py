"""The names under which a conversation's thoughts are stored. They are a stored format: see tests/stored/.

A thought is filed under its end user, the model, all that was said before its turn, and every call with its id.
For clients that rewrite ids or take parallel calls apart, an alias leads there. It has the first call without its id,
so it could fit another's reply, and therefore covers all else that the model saw.
"""

import hashlib
import json
from typing import Any, NamedTuple

from ...templates.chat import Message, items_of, object_at, type_of
from ...templates.messages import text_of
from ...templates.request import ChatRequest
from ..jsonio import dumps

# Any other field may reach the model, as tools and template arguments do.
_UNSEEN_IN_REQUEST = (
    {"messages", "model", "stream", "stream_options", "tool_choice", "parallel_tool_calls"}
    | {"n", "stop", "max_tokens", "max_completion_tokens", "logprobs", "top_logprobs"}
    | {"seed", "temperature", "top_p", "top_k", "min_p", "frequency_penalty", "presence_penalty", "repetition_penalty"}
    | {"user", "safety_identifier", "metadata", "store", "service_tier", "prompt_cache_key", "request_id"}
)
# What is in the conversation's digest already, and what a client may change from one request to the next.
_SETTLED_IN_MESSAGE = frozenset(("role", "content", "tool_calls", "tool_call_id", "id", "cache_control"))
_decode = json.JSONDecoder(parse_int=float).decode  # JavaScript writes 1.0 back as 1
_encode = json.JSONEncoder(sort_keys=True, check_circular=False).encode


class PastCall(NamedTuple):
    id: Any
    name: Any
    arguments: Any

    @property
    def has_predictable_id(self) -> bool:
        """Some models read the tool's name from it, as in `functions.weather:0`. Then every caller gets the same."""
        return f"{self.name}" in f"{self.id}"

    def canonical(self) -> str:
        """The same for the same call, however a client has written its arguments again. The id is left out."""
        arguments = self.arguments or "{}"
        try:
            return f"{self.name!r} {_encode(_decode(arguments if isinstance(arguments, str) else _encode(arguments)))}"
        except (ValueError, RecursionError):
            return f"{self.name!r} {arguments!r}"


class ThoughtNames:
    """Each method names the thought of a turn by its place among the messages, and its calls.

    They may run in a thread. So there is no `cached_property`, whose lock all instances share in Python 3.11.
    """

    def __init__(self, end_user: bytes, model: Any, request: ChatRequest) -> None:
        self._end_user, self._model, self._request = end_user, model, request
        self._digests_of_said: list[str] = []
        self._digests_of_rest: list[str] = []

    def exact(self, place: int, calls: list[PastCall]) -> str:
        could_be_anothers = not self._end_user and all(call.has_predictable_id for call in calls)
        all_seen = self._all_seen(place) if could_be_anothers else ""
        return self._for_end_user("thought", all_seen + self.exact_in_format_1(place, calls))

    def alias(self, place: int, calls: list[PastCall]) -> str:
        return self._for_end_user("alias", f"{self._all_seen(place)} {calls[0].canonical()}")

    def exact_in_format_1(self, place: int, calls: list[PastCall]) -> str:
        return " ".join((self._said(place), *sorted(f"{call.canonical()} {call.id!r}" for call in calls)))

    def loose_in_format_1(self, place: int, calls: list[PastCall]) -> str:
        return f"{self._said(place)} {calls[0].canonical()}"

    def _for_end_user(self, kind: str, text: str) -> str:
        data = self._end_user + b"\0" + text.encode(errors="surrogatepass")
        return f"{kind} {hashlib.sha256(data).hexdigest()}"

    def _said(self, place: int) -> str:
        self._digests_of_said = self._digests_of_said or _digests_of_said(self._model, self._request["messages"])
        return self._digests_of_said[place]

    def _all_seen(self, place: int) -> str:
        self._digests_of_rest = self._digests_of_rest or _digests_of_rest(self._request)
        return self._digests_of_rest[place] + self._said(place)


def _digests_of_said(model: Any, messages: list[Message]) -> list[str]:
    """For each place, the one after the last too: a digest of all that came before the assistant's turn there.

    Reasoning and ids are left out, as is whatever else a client may spell in two ways.
    """
    running = hashlib.sha256(dumps(model))
    digests = [running.hexdigest()]
    for message in messages:
        role, calls = message.get("role"), [call.canonical() for call in calls_in(message)]
        speaker = [message["name"]] if role == "user" and message.get("name") else []
        running.update(dumps([role, _canonical_content(message.get("content")), calls, *speaker]))
        # Some clients split a turn into its text and its calls.
        digests.append(digests[-1] if role == "assistant" else running.hexdigest())
    return digests


def _digests_of_rest(request: ChatRequest) -> list[str]:
    """The same for what those leave out: the tools, other fields, and the reasoning that the client sent."""
    fields = {name: value for name, value in request.items() if name not in _UNSEEN_IN_REQUEST}
    if isinstance(tools := fields.get("tools"), list):
        fields["tools"] = list(map(_without_hints, tools))
    running = hashlib.sha256(dumps(sorted(fields.items()), any_depth=True))
    digests = [running.hexdigest()]
    for message in request["messages"]:
        running.update(dumps(_beside_the_text(message), any_depth=True))
        digests.append(digests[-1] if message.get("role") == "assistant" else running.hexdigest())
    return digests


def calls_in(message: Message) -> list[PastCall]:
    return list(map(_past_call, items_of(message.get("tool_calls"))))


def _past_call(call: object) -> PastCall:
    function = object_at(call, "function")
    return PastCall(call.get("id") if isinstance(call, dict) else None, function.get("name"), function.get("arguments"))


def _canonical_content(content: Any) -> list[Any]:
    """The text and the media, without hints such as `cache_control`, which move from one request to the next."""
    parts: list[Any] = [text_of(content).strip()]
    if isinstance(content, list):
        for part in content:
            if isinstance(part, dict) and part.get("type") not in ("text", "thinking"):
                parts.append(_without_hints(part))
    return parts


def _beside_the_text(message: Message) -> list[Any]:
    fields = sorted((name, value) for name, value in message.items() if value and name not in _SETTLED_IN_MESSAGE)
    parts = content if isinstance(content := message.get("content"), list) else []
    return fields + [_without_hints(part) for part in parts if type_of(part) == "thinking"]


def _without_hints(part: Any) -> Any:
    return {key: value for key, value in part.items() if key != "cache_control"} if isinstance(part, dict) else part
