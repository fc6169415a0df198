"""A Responses request, as a chat request."""

import re
from dataclasses import dataclass

from ....templates.chat import Message, Part, Tool, items_of, text_part
from ....templates.request import ChatRequest
from ...jsonio import Json, dig, dumps, loads
from ...memory.locker import Locker
from ...planning.fitting import unparsed
from ..translation import (
    Conversation,
    Translation,
    Untranslatable,
    function_tool,
    image_part,
    named_choice,
    need,
    note_part,
    objects,
)

_STATEFUL = ("conversation", "background", "prompt")
_SAME_IN_CHAT = ("model", "temperature", "top_p")
_OWN_FIELDS = frozenset(
    (*_STATEFUL, "input", "instructions", "max_output_tokens", "parallel_tool_calls", "reasoning")
) | frozenset(
    [
        "access_programs",
        "background_options",
        "cache_control",
        "client_metadata",
        "context_management",
        "image",
        "include",
        "max_tool_calls",
        "metadata",
        "moderation",
        "previous_response_id",
        "prompt_cache_key",
        "prompt_cache_options",
        "prompt_cache_retention",
        "safety_identifier",
        "service_tier",
        "storage_routing",
        "store",
        "stream",
        "stream_options",
        "text",
        "tool_choice",
        "tools",
        "top_logprobs",
        "truncation",
        "user",
    ]
)
_ECHOED = (
    "instructions",
    "max_output_tokens",
    "metadata",
    "previous_response_id",
    "reasoning",
    "temperature",
    "text",
    "top_p",
    "truncation",
)
_BUILT_IN_TOOLS_ITEM = re.compile(r"(mcp|tool_search)_.*|.*_call(_output)?")
_ONE_STRING = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}


@dataclass(frozen=True)
class ClientTool:
    """How the client knows a function that the model is given."""

    name: str
    namespace: str | None = None
    takes_text: bool = False


class ResponsesRequest(Translation):
    def __init__(self, body: Json, locker: Locker | None = None) -> None:
        """What `body` refers to by id must be in its input by now."""
        for name in _STATEFUL:
            if body.get(name):
                raise Untranslatable(name, "needs state that the proxy does not keep")
        super().__init__(body, locker, own_fields=_OWN_FIELDS, shared=_SAME_IN_CHAT)
        self.sealing = locker if "reasoning.encrypted_content" in items_of(body.get("include")) else None
        self.ignored += ["top_logprobs"] if body.get("top_logprobs") else []
        self.tools: dict[str, ClientTool] = {}
        self._by_namespace: dict[str, list[str]] = {}
        self._by_short_name: dict[str, list[str]] = {}
        chat = self.chat
        if body.get("max_output_tokens") is not None:
            chat["max_tokens"] = body["max_output_tokens"]
        if body.get("reasoning") is not None:
            chat["reasoning"] = body["reasoning"]
        if wanted := _response_format(dig(body, "text", "format")):
            chat["response_format"] = wanted
        if tools := self._functions(objects(body.get("tools"), "tools")):
            chat |= {"tools": tools, **self._tool_choice(body.get("tool_choice"), tools)}
            if body.get("parallel_tool_calls") is False:
                chat["parallel_tool_calls"] = False
        chat["messages"] = self._messages(body)

        self.may_store = body.get("store") is None or need(body["store"], bool, "store")
        summary = dig(body, "reasoning", "summary") or dig(body, "reasoning", "generate_summary")
        self.wants_summary = summary not in (None, "none")
        #: The fields that a response repeats.
        self.echoed = {
            "parallel_tool_calls": body.get("parallel_tool_calls") is not False,
            "tool_choice": body.get("tool_choice") or "auto",
            "tools": body.get("tools") or [],
        } | {name: body.get(name) for name in _ECHOED}

    def _functions(self, tools: list[Json], namespace: str | None = None) -> list[Tool]:
        functions = []
        for tool in tools:
            kind = tool.get("type", "function")
            if kind == "namespace":
                functions += self._functions(
                    objects(tool.get("tools"), "tools.tools"), need(tool.get("name"), str, "tools.name")
                )
            elif kind in ("function", "custom"):
                name = _full_name(need(tool.get("name"), str, "tools.name"), namespace)
                self._note_tool(name, ClientTool(tool["name"], namespace, takes_text=kind == "custom"))
                description, parameters = tool.get("description"), tool.get("parameters")
                if kind == "custom":
                    texts = filter(None, (description, _grammar_in_words(tool.get("format"))))
                    description, parameters = "\n\n".join(map(str, texts)), _ONE_STRING
                functions.append(function_tool(name, description, parameters, tool.get("strict")))
            else:
                self.ignored.append(str(kind))
        return functions

    def _note_tool(self, full_name: str, tool: ClientTool) -> None:
        self.tools[full_name] = tool
        if tool.namespace:
            self._by_namespace.setdefault(tool.namespace, []).append(full_name)
            for name in tool.name, f"{tool.namespace}.{tool.name}":
                self._by_short_name.setdefault(name, []).append(full_name)

    def _tool_choice(self, choice: object, tools: list[Tool]) -> ChatRequest:
        match choice:
            case None | "":
                return {}
            case str():
                return {"tool_choice": choice}
            case dict({"type": "function" | "custom"}):
                return {"tool_choice": named_choice(next(iter(self._meant_by(choice)), choice.get("name")))}
            case dict({"type": "allowed_tools"}):
                chosen = objects(choice.get("tools"), "tool_choice.tools")
                names = {name for tool in chosen for name in self._meant_by(tool)}
                if allowed := [tool for tool in tools if tool["function"]["name"] in names]:
                    return {"tools": allowed, "tool_choice": choice.get("mode", "auto")}
                return {"tool_choice": "none"}
        self.ignored.append("tool_choice")
        return {}

    def _meant_by(self, choice: Json) -> list[str]:
        """The model's names for the tools that a client has chosen. It may leave out a namespace, or choose one."""
        name, namespace = choice.get("name"), choice.get("namespace")
        if not isinstance(name, str):
            return []
        if choice.get("type") == "namespace":
            return self._by_namespace.get(name, [])
        if (full := _full_name(name, namespace)) in self.tools:
            return [full]
        return [] if namespace else self._by_short_name.get(name, [])

    def _messages(self, body: Json) -> list[Message]:
        conversation = Conversation()
        if body.get("input") is None and body.get("instructions") is None:
            raise Untranslatable("input", "is missing")
        if body.get("instructions") is not None:
            conversation.instruct([text_part(need(body["instructions"], str, "instructions"))])
        for item in input_items(body):
            self._add_item(conversation, item)
        return conversation.finished()

    def _add_item(self, conversation: Conversation, item: Json) -> None:
        kind = item.get("type") or "message"
        if kind == "message":
            self._add_message(conversation, item.get("role"), self._parts(item.get("content"), "input.content"))
        elif kind == "reasoning":
            conversation.think(self._thought(item))
        elif kind in ("function_call", "custom_tool_call"):
            name = _full_name(need(item.get("name"), str, "input.name"), item.get("namespace"))
            conversation.call(_call_id(item), name, _arguments(item))
        elif kind in ("function_call_output", "custom_tool_call_output"):
            conversation.result(_call_id(item), self._parts(item.get("output"), "input.output"))
        elif _BUILT_IN_TOOLS_ITEM.fullmatch(str(kind)):
            self.ignored.append(kind)
        else:
            raise Untranslatable("input", f"has an item of type {kind!r}, which chat cannot express")

    def _add_message(self, conversation: Conversation, role: object, parts: list[Part]) -> None:
        if role == "assistant":
            self.ignored += ["input_image" for part in parts if part["type"] != "text"]
            texts = [part if part["type"] == "text" else note_part("image") for part in parts]
            conversation.say("".join(part["text"] for part in texts))
        elif role in ("system", "developer"):
            conversation.instruct(parts)
        elif role == "user":
            conversation.user(parts or [text_part("")])
        else:
            raise Untranslatable("input.role", "must be user, assistant, system or developer")

    def _thought(self, item: Json) -> str:
        parts = objects(item.get("content"), "input.content") or objects(item.get("summary"), "input.summary")
        if shown := "\n".join([need(part.get("text"), str, "input.content.text") for part in parts]):
            return shown
        return self._unsealed(sealed, "encrypted_content") if (sealed := item.get("encrypted_content")) else ""

    def _parts(self, content: object, param: str) -> list[Part]:
        if isinstance(content, str):
            return [text_part(content)]
        parts: list[Part] = []
        for part in objects(content, param):
            kind = part.get("type")
            if kind in ("input_text", "output_text", "text", "refusal"):
                text = part.get("refusal" if kind == "refusal" else "text")
                parts.append(text_part(need(text, str, f"{param}.text")))
            elif kind == "input_image" and isinstance(part.get("image_url"), str):
                parts.append(image := image_part(part["image_url"]))
                if part.get("detail") in ("low", "high"):
                    image["image_url"]["detail"] = part["detail"]
            else:
                self.ignored.append(kind := need(kind, str, f"{param}.type"))
                parts.append(note_part(kind.removeprefix("input_"), part.get("filename")))
        return parts


def input_items(body: Json) -> list[Json]:
    given = body.get("input")
    return [{"role": "user", "content": given}] if isinstance(given, str) else objects(given, "input")


def _grammar_in_words(form: object) -> str:
    if not (isinstance(form, dict) and form.get("definition")):
        return ""
    return f"`input` must follow this {form.get('syntax')} grammar:\n{form['definition']}"


def _response_format(wanted: object) -> Json | None:
    if not isinstance(wanted, dict):
        return None
    kind = wanted.get("type")
    if kind == "json_schema":
        schema = {key: value for key, value in wanted.items() if key != "type" and value is not None}
        return {"type": kind, "json_schema": {"name": "response"} | schema}
    if kind not in (None, "text", "json_object"):
        raise Untranslatable("text.format.type", "must be text, json_object or json_schema")
    return {"type": kind} if kind == "json_object" else None


def _arguments(call: Json) -> str:
    """Always JSON. Servers refuse a conversation with a call that was cut short, so no later turn would be served."""
    if call["type"] == "custom_tool_call":
        return dumps({"input": call.get("input")}).decode()
    text = need(call.get("arguments"), str, "input.arguments")
    try:
        loads(text)
    except ValueError:
        return dumps(unparsed(text) if text.strip() else {}).decode()
    return text


def _call_id(item: Json) -> str:
    return need(item.get("call_id"), str, "input.call_id")


def _full_name(name: str, namespace: object) -> str:
    return f"{namespace}__{name}" if namespace else name
