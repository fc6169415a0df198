"""What the Responses and Messages formats share in reading a request."""

from typing import Any, TypeVar

from ..jsonio import Json

T = TypeVar("T")

_TYPE_NAMES: dict[type, str] = {str: "a string", list: "a list", dict: "an object", bool: "true or false"}


class Untranslatable(Exception):
    """The request has no chat form. The upstream's own route may still know what to do with it."""

    def __init__(self, param: str, problem: str, code: str = "invalid_request") -> None:
        super().__init__(f"`{param}` {problem}")
        self.param, self.code = param, code


class LostId(Untranslatable):
    """It names an id that looks like the proxy's own. An upstream's refusal would only hide that it is gone."""


def need(value: Any, kind: type[T], param: str) -> T:
    if not isinstance(value, kind):
        raise Untranslatable(param, f"must be {_TYPE_NAMES[kind]}")
    return value


def objects(value: Any, param: str) -> list[Json]:
    return [
        need(item, dict, f"{param}[{i}]") for i, item in enumerate(need([] if value is None else value, list, param))
    ]


def base_request(body: Json, defined: frozenset[str], same_in_chat: tuple[str, ...]) -> Json:
    """The fields that chat spells the same way, and those that the API does not define: server extensions."""
    request = {k: v for k, v in body.items() if k not in defined or (k in same_in_chat and v is not None)}
    if request.get("chat_template_kwargs") is not None:
        need(request["chat_template_kwargs"], dict, "chat_template_kwargs")
    if body.get("stream") is True:
        request |= {"stream": True, "stream_options": {"include_usage": True}}
    return request


def function_tool(name: Any, description: Any, parameters: Any, strict: Any) -> Json:
    function = {"name": need(name, str, "tools.name"), "parameters": parameters or {"type": "object", "properties": {}}}
    # Some templates fail on a tool without a description.
    return {
        "type": "function",
        "function": function | {"description": description or ""} | ({"strict": True} if strict else {}),
    }


def named_choice(name: Any) -> Json:
    return {"type": "function", "function": {"name": need(name, str, "tool_choice.name")}}


def text_part(text: Any, param: str) -> Json:
    return {"type": "text", "text": need(text, str, param)}


def note_part(kind: str, title: Any = None) -> Json:
    """Stands for what chat cannot express, so that the model does not take it for empty."""
    named = f" {title[:200]!r}" if isinstance(title, str) else ""
    return {"type": "text", "text": f"[The {kind[:64]}{named} was left out here, because this model cannot read it.]"}


def unparsed(arguments: str) -> Json:
    """Holds a broken call's arguments where only an object will do."""
    return {"unparsed_arguments": arguments}


def image_part(url: str) -> Json:
    return {"type": "image_url", "image_url": {"url": url}}


class Conversation:
    """Chat messages, built from the items or blocks of another API."""

    def __init__(self) -> None:
        self._messages: list[Json] = []
        #: Texts for the last message's fields. They are joined once, since a message may have thousands.
        self._texts: dict[str, list[str]] = {}

    @property
    def last_role(self) -> str | None:
        return self._messages[-1]["role"] if self._messages else None

    def finished(self) -> list[Json]:
        self._join_texts()
        return self._messages

    def instruct(self, parts: list[Json]) -> None:
        """Leading ones become one message. A later one keeps its place, for the planner to fit to the template."""
        if text := "\n\n".join(part["text"] for part in parts if part["type"] == "text" and part["text"]):
            if not (len(self._messages) == 1 and self.last_role == "system"):
                self._begin({"role": "system"})
            self._texts.setdefault("content", []).append(text)
        self.user([part for part in parts if part["type"] != "text"])

    def user(self, parts: list[Json]) -> None:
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
        call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
        self._assistant().setdefault("tool_calls", []).append(call)

    def result(self, call_id: str, parts: list[Json]) -> None:
        """Its images are placed later, when the model is known: see images.py."""
        self._begin({"role": "tool", "tool_call_id": call_id, "content": _content(parts)})

    def _assistant(self) -> Json:
        if self.last_role != "assistant":
            self._begin({"role": "assistant", "content": ""})
        return self._messages[-1]

    def _begin(self, message: Json) -> None:
        self._join_texts()
        self._messages.append(message)

    def _join_texts(self) -> None:
        for field, texts in self._texts.items():
            self._messages[-1][field] = ("\n\n" if self.last_role == "system" else "\n").join(texts)
        self._texts.clear()


def _content(parts: list[Json]) -> str | list[Json]:
    return "\n".join(part["text"] for part in parts) if all(part["type"] == "text" for part in parts) else parts
