"""What the Responses and Messages formats share in reading a request. Past them, nothing sees the client's JSON."""

from typing import Literal, TypeVar

from ...templates.chat import ImagePart, Message, Part, TextPart, Tool, ToolCall, text_part, tool_call
from ...templates.request import extended
from ..jsonio import Json
from ..memory.locker import Locker

T = TypeVar("T")

_TYPE_NAMES: dict[type, str] = {str: "a string", list: "a list", dict: "an object", bool: "true or false"}


class Untranslatable(Exception):
    """The request has no chat form. The upstream's own route may still know what to do with it."""

    def __init__(self, param: str, problem: str, code: str = "invalid_request") -> None:
        super().__init__(f"`{param}` {problem}")
        self.param, self.code = param, code


class LostId(Untranslatable):
    """It names an id that looks like the proxy's own. An upstream's refusal would only hide that it is gone."""


def need(value: object, kind: type[T], param: str) -> T:
    if not isinstance(value, kind):
        raise Untranslatable(param, f"must be {_TYPE_NAMES[kind]}")
    return value


def objects(value: object, param: str) -> list[Json]:
    items: list[Json] = [] if value is None else need(value, list, param)
    for place, item in enumerate(items):
        if not isinstance(item, dict):
            raise Untranslatable(f"{param}[{place}]", "must be an object")
    return items


class Translation:
    """A request of another API, once it is checked: the chat request, and what the reply's writer must know."""

    def __init__(
        self, body: Json, locker: Locker | None, *, own_fields: frozenset[str], shared: tuple[str, ...]
    ) -> None:
        """`shared` are the fields that chat spells the same way. Those that the API does not define pass through."""
        self._locker = locker
        self.model = model if isinstance(model := body.get("model"), str) else ""
        self.streams = body.get("stream") is True
        #: Given where the client has asked for sealed thoughts.
        self.sealing: Locker | None = None
        #: What chat cannot express.
        self.ignored: list[str] = []
        left_out = own_fields.union(name for name in shared if body.get(name) is None)
        self.chat = extended({}, {name: value for name, value in body.items() if name not in left_out})
        if body.get("chat_template_kwargs") is not None:
            need(body["chat_template_kwargs"], dict, "chat_template_kwargs")
        if self.streams:
            self.chat |= {"stream": True, "stream_options": {"include_usage": True}}

    def _unsealed(self, sealed: object, param: str) -> str:
        thought = self._locker.open_thought(sealed) if self._locker else ""
        if thought is None:
            self.ignored.append(param)
        return thought or ""


def function_tool(name: str, description: object, parameters: object, strict: object) -> Tool:
    # Some templates fail on a tool without a description.
    parameters, description = parameters or {"type": "object", "properties": {}}, description or ""
    tool: Tool = {"type": "function", "function": {"name": name, "parameters": parameters, "description": description}}
    if strict:
        tool["function"]["strict"] = True
    return tool


def named_choice(name: object) -> Json:
    return {"type": "function", "function": {"name": need(name, str, "tool_choice.name")}}


def note_part(kind: str, title: object = None) -> TextPart:
    """Stands for what chat cannot express, so that the model does not take it for empty."""
    named = f" {title[:200]!r}" if isinstance(title, str) else ""
    return text_part(f"[The {kind[:64]}{named} was left out here, because this model cannot read it.]")


def texts_in(parts: list[Part]) -> list[str]:
    return [part["text"] for part in parts if part["type"] == "text"]


def image_part(url: str) -> ImagePart:
    return {"type": "image_url", "image_url": {"url": url}}


class Conversation:
    """Chat messages, built from the items or blocks of another API."""

    def __init__(self) -> None:
        self._messages: list[Message] = []
        #: Texts for the last message's fields. They are joined once, since a message may have thousands.
        self._texts: dict[Literal["content", "reasoning_content"], list[str]] = {}
        self._calls: list[ToolCall] = []

    @property
    def last_role(self) -> str | None:
        return self._messages[-1]["role"] if self._messages else None

    def finished(self) -> list[Message]:
        self._join_texts()
        return self._messages

    def instruct(self, parts: list[Part]) -> None:
        """Leading ones become one message. A later one keeps its place, for the planner to fit to the template."""
        if text := "\n\n".join(filter(None, texts_in(parts))):
            if not (len(self._messages) == 1 and self.last_role == "system"):
                self._begin({"role": "system"})
            self._texts.setdefault("content", []).append(text)
        self.user([part for part in parts if part["type"] != "text"])

    def user(self, parts: list[Part]) -> None:
        if parts:
            self._begin({"role": "user", "content": _content(parts)})

    def think(self, text: str) -> None:
        if text:
            self._assistant()
            self._texts.setdefault("reasoning_content", []).append(text)

    def say(self, text: str) -> None:
        self._assistant()
        if text:
            self._texts.setdefault("content", []).append(text)

    def call(self, call_id: str, name: str, arguments: str) -> None:
        if "tool_calls" not in (message := self._assistant()):
            message["tool_calls"] = self._calls = []
        self._calls.append(tool_call(call_id, name, arguments))

    def result(self, call_id: str, parts: list[Part]) -> None:
        """Its images are placed later, when the model is known: see images.py."""
        self._begin({"role": "tool", "tool_call_id": call_id, "content": _content(parts)})

    def _assistant(self) -> Message:
        if self.last_role != "assistant":
            self._begin({"role": "assistant", "content": ""})
        return self._messages[-1]

    def _begin(self, message: Message) -> None:
        self._join_texts()
        self._messages.append(message)

    def _join_texts(self) -> None:
        for field, texts in self._texts.items():
            self._messages[-1][field] = ("\n\n" if self.last_role == "system" else "\n").join(texts)
        self._texts.clear()


def _content(parts: list[Part]) -> str | list[Part]:
    texts = texts_in(parts)
    return "\n".join(texts) if len(texts) == len(parts) else parts
