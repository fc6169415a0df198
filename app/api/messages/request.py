"""An Anthropic Messages request, as a chat request."""

import re

from ....templates.chat import Message, Part, Tool, text_part
from ....templates.request import ChatRequest
from ...jsonio import Json, dig, dumps
from ...memory.locker import Locker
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
    texts_in,
)

PLAIN_SIGNATURE = "dGhpbmtwcm94eQ=="  # clients insist on one, also where the block itself holds the thought
_SAME_IN_CHAT = ("model", "max_tokens", "temperature", "top_p", "top_k", "thinking")
_OWN_FIELDS = frozenset(
    [
        "anthropic_beta",
        "anthropic_version",
        "betas",
        "billing_policy",
        "cache_control",
        "compaction",
        "container",
        "context_management",
        "diagnostics",
        "fallback_credit_token",
        "fallbacks",
        "include",
        "inference_geo",
        "mcp_servers",
        "messages",
        "metadata",
        "output_config",
        "output_format",
        "prompt_cache_key",
        "resumption",
        "server_timeout_minutes",
        "service_tier",
        "speed",
        "stop_sequences",
        "store",
        "stream",
        "system",
        "thread",
        "tool_choice",
        "tools",
        "user_profile_id",
        "workspace_id",
    ]
)
_CHOICES = {"auto": "auto", "any": "required", "none": "none"}
# Claude Code's note to Anthropic's billing. It differs in each request, so in a prompt it defeats the prefix cache.
_BILLING_LINE = re.compile(r"x-anthropic-billing-header:(?:[ \t]*[\w.-]+=[^;\n]*;?)*[ \t\r]*\n*")
_ONLY_REMINDERS = re.compile(r"(?>\s*<system-reminder>.*?</system-reminder>)+\s*", re.S)


class MessagesRequest(Translation):
    def __init__(self, body: Json, locker: Locker | None = None) -> None:
        super().__init__(body, locker, own_fields=_OWN_FIELDS, shared=_SAME_IN_CHAT)
        self.sealing = locker if dig(body, "thinking", "display") == "omitted" else None
        self.ignored += [name for name in ("mcp_servers", "container") if body.get(name)]
        chat = self.chat
        if body.get("stop_sequences"):
            chat["stop"] = body["stop_sequences"]
        if effort := dig(body, "output_config", "effort"):
            chat["reasoning_effort"] = effort
        if schema := dig(body, "output_config", "format", "schema") or dig(body, "output_format", "schema"):
            chat["response_format"] = {"type": "json_schema", "json_schema": {"name": "response", "schema": schema}}
        if tools := self._tools(body.get("tools")):
            chat |= {"tools": tools, **self._tool_choice(body.get("tool_choice"), tools)}
        chat["messages"] = messages = self._messages(body)
        if messages and _is_prefill(messages[-1]):
            chat["continue_final_message"] = True

    def _tools(self, given: object) -> list[Tool]:
        tools = []
        for tool in objects(given, "tools"):
            if "input_schema" in tool or tool.get("type") in (None, "custom"):
                name = need(tool.get("name"), str, "tools.name")
                tools.append(function_tool(name, tool.get("description"), tool.get("input_schema"), tool.get("strict")))
            else:  # Anthropic hosts it
                self.ignored.append(str(tool["type"]))
        return tools

    def _tool_choice(self, choice: object, tools: list[Tool]) -> ChatRequest:
        if choice is None:
            return {}
        choice = need(choice, dict, "tool_choice")
        kind = choice.get("type")
        fields: ChatRequest = {"parallel_tool_calls": False} if choice.get("disable_parallel_tool_use") else {}
        if isinstance(kind, str) and kind in _CHOICES:
            return fields | {"tool_choice": _CHOICES[kind]}
        if kind != "tool":
            raise Untranslatable("tool_choice.type", "must be auto, any, tool or none")
        if any(tool["function"]["name"] == choice.get("name") for tool in tools):
            return fields | {"tool_choice": named_choice(choice["name"])}
        self.ignored.append("tool_choice")
        return fields

    def _messages(self, body: Json) -> list[Message]:
        conversation = Conversation()
        conversation.instruct(_without_billing(self._parts(body.get("system"), "system")))
        for message in objects(need(body.get("messages"), list, "messages"), "messages"):
            role, blocks = message.get("role"), _blocks(message.get("content"), "messages.content")
            if role == "assistant":
                for block in blocks:
                    self._add_assistant_block(conversation, block)
            elif role == "user":
                self._add_user_blocks(conversation, blocks)
            elif role == "system":
                conversation.instruct(_without_billing(self._parts(blocks, "messages.content")))
            else:
                raise Untranslatable("messages.role", "must be user or assistant")
        return conversation.finished()

    def _add_assistant_block(self, conversation: Conversation, block: Json) -> None:
        kind = need(block.get("type"), str, "messages.content.type")
        if kind == "text":
            conversation.say(need(block.get("text"), str, "messages.content.text"))
        elif kind == "thinking":
            shown = need(block.get("thinking"), str, "messages.content.thinking")
            conversation.think(shown or self._opened(block.get("signature")))
        elif kind == "tool_use":
            call_id, name = (need(block.get(key), str, f"messages.content.{key}") for key in ("id", "name"))
            conversation.call(call_id, name, dumps(block.get("input") or {}, any_depth=True).decode())
        elif kind.endswith(("_tool_use", "_tool_result")):  # a hosted tool's
            self.ignored.append(kind)
        elif kind != "redacted_thinking":
            self.ignored.append(kind)
            conversation.say(note_part(kind, block.get("title"))["text"])

    def _opened(self, signature: object) -> str:
        return "" if signature in (None, "", PLAIN_SIGNATURE) else self._unsealed(signature, "signature")

    def _add_user_blocks(self, conversation: Conversation, blocks: list[Json]) -> None:
        results = [block for block in blocks if block.get("type") == "tool_result"]
        for block in results:
            self._add_result(conversation, block)
        parts = self._parts([block for block in blocks if block.get("type") != "tool_result"], "messages.content")
        if conversation.last_role == "tool" and all(map(_is_reminder, parts)):
            conversation.instruct(parts)  # as the user's words, they would end the tool loop
        else:
            conversation.user(parts)

    def _add_result(self, conversation: Conversation, block: Json) -> None:
        parts = self._parts(block.get("content"), "messages.content.content")
        if block.get("is_error") and not any("error" in text[:64].lower() for text in texts_in(parts)):
            parts.insert(0, text_part("Error:"))  # chat has no flag for it
        conversation.result(need(block.get("tool_use_id"), str, "messages.content.tool_use_id"), parts)

    def _parts(self, content: object, param: str) -> list[Part]:
        if isinstance(content, str):
            return [text_part(content)]
        parts: list[Part] = []
        for block in objects(content, param):
            match block:
                case {"type": "text"}:
                    parts.append(text_part(need(block.get("text"), str, f"{param}.text")))
                case {"type": "image", "source": {"type": "base64"} as source}:
                    parts.append(image_part(f"data:{source.get('media_type')};base64,{source.get('data')}"))
                case {"type": "image", "source": {"type": "url"} as source}:
                    parts.append(image_part(need(source.get("url"), str, f"{param}.source.url")))
                case {"type": "document", "source": {"type": "text"} as source}:
                    parts.append(text_part(need(source.get("data"), str, f"{param}.source.data")))
                case {"type": "search_result"} | {"type": "document", "source": {"type": "content"}}:
                    parts += self._parts(block.get("content") or dig(block, "source", "content"), param)
                case {"type": "tool_reference"}:
                    parts.append(text_part(need(block.get("tool_name"), str, f"{param}.tool_name")))
                case _:
                    self.ignored.append(kind := need(block.get("type"), str, f"{param}.type"))
                    parts.append(note_part(kind, block.get("title")))
        return parts


def _is_prefill(last: Message) -> bool:
    """In this API, the model goes on from a final assistant message."""
    return last["role"] == "assistant" and "tool_calls" not in last


def _is_reminder(part: Part) -> bool:
    return part["type"] == "text" and bool(_ONLY_REMINDERS.fullmatch(part["text"]))


def _without_billing(parts: list[Part]) -> list[Part]:
    return [text_part(_BILLING_LINE.sub("", part["text"])) if part["type"] == "text" else part for part in parts]


def _blocks(content: object, param: str) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else objects(content, param)
