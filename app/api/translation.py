"""What the Responses and Messages formats share in reading a request."""

from typing import Any, TypeVar

from ..jsonio import Json

T = TypeVar("T")

_TYPE_NAMES: dict[type, str] = {str: "a string", list: "a list", dict: "an object"}


class Untranslatable(Exception):
    """The request has no chat form. The upstream's own route may still know what to do with it."""

    def __init__(self, param: str, problem: str) -> None:
        super().__init__(f"`{param}` {problem}")
        self.param = param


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


def image_part(url: str) -> Json:
    return {"type": "image_url", "image_url": {"url": url}}


class Conversation:
    """Chat messages, built in the shape that every template takes."""

    def __init__(self) -> None:
        self.messages: list[Json] = []
        self._images: list[Json] = []

    def finish(self) -> list[Json]:
        self._show_images()
        return self.messages

    def instruct(self, parts: list[Json]) -> None:
        """Leading ones become one message. A later one keeps its place, for the planner to fit to the template."""
        self._images += [part for part in parts if part["type"] != "text"]
        text = "\n\n".join(part["text"] for part in parts if part["type"] == "text" and part["text"])
        if not text:
            return
        if len(self.messages) == 1 and self.messages[0]["role"] == "system":
            self.messages[0]["content"] += "\n\n" + text
            return
        if self.messages:
            self._show_images()
        self.messages.append({"role": "system", "content": text})

    def user(self, parts: list[Json]) -> None:
        parts, self._images = self._images + parts, []
        if parts:
            self.messages.append({"role": "user", "content": _content(parts)})

    def think(self, text: str) -> None:
        if text:
            turn = self._assistant()
            turn["reasoning_content"] = "\n".join(filter(None, (turn.get("reasoning_content"), text)))

    def say(self, text: str) -> None:
        turn = self._assistant()
        turn["content"] = "\n".join(filter(None, (turn["content"], text)))

    def call(self, call_id: str, name: str, arguments: str) -> None:
        call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments or "{}"}}
        self._assistant().setdefault("tool_calls", []).append(call)

    def result(self, call_id: str, parts: list[Json]) -> None:
        """A tool message holds only text, so its images follow the last result as the user's."""
        self._images += [part for part in parts if part["type"] != "text"]
        text = _content([part for part in parts if part["type"] == "text"])
        self.messages.append({"role": "tool", "tool_call_id": call_id, "content": text})

    def _assistant(self) -> Json:
        self._show_images()
        if not self.messages or self.messages[-1]["role"] != "assistant":
            self.messages.append({"role": "assistant", "content": ""})
        return self.messages[-1]

    def _show_images(self) -> None:
        self.user([])


def _content(parts: list[Json]) -> str | list[Json]:
    return "\n".join(part["text"] for part in parts) if all(part["type"] == "text" for part in parts) else parts
