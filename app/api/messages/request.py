"""An Anthropic Messages request, as a chat request."""

import re
from typing import Any

from ...jsonio import Json, dig, dumps
from ...memory.locker import Locker
from ..translation import (
    Conversation,
    Untranslatable,
    base_request,
    function_tool,
    image_part,
    named_choice,
    need,
    note_part,
    objects,
    text_part,
)

PLAIN_SIGNATURE = "dGhpbmtwcm94eQ=="  # clients insist on one, also where the block itself holds the thought
_SAME_IN_CHAT = ("model", "max_tokens", "temperature", "top_p", "top_k", "thinking")
_DEFINED = frozenset(_SAME_IN_CHAT) | frozenset(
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


class MessagesRequest:
    def __init__(self, body: Json, locker: Locker | None = None) -> None:
        self._locker = locker
        self.ignored: list[str] = [name for name in ("mcp_servers", "container") if body.get(name)]
        self.chat = chat = base_request(body, _DEFINED, _SAME_IN_CHAT)
        if body.get("stop_sequences"):
            chat["stop"] = body["stop_sequences"]
        if effort := dig(body, "output_config", "effort"):
            chat["reasoning_effort"] = effort
        if schema := dig(body, "output_config", "format", "schema") or dig(body, "output_format", "schema"):
            chat["response_format"] = {"type": "json_schema", "json_schema": {"name": "response", "schema": schema}}
        if functions := self._functions(objects(body.get("tools"), "tools")):
            chat |= {"tools": functions} | self._tool_choice(body.get("tool_choice"), functions)
        chat["messages"] = self._messages(body)
        if dig(chat, "messages", -1, "role") == "assistant" and not chat["messages"][-1].get("tool_calls"):
            chat["continue_final_message"] = True  # in this API, a final assistant message is a prefill

    def _functions(self, tools: list[Json]) -> list[Json]:
        self.ignored += [str(tool["type"]) for tool in tools if _is_hosted(tool)]
        return [
            function_tool(tool.get("name"), tool.get("description"), tool.get("input_schema"), tool.get("strict"))
            for tool in tools
            if not _is_hosted(tool)
        ]

    def _tool_choice(self, choice: Any, functions: list[Json]) -> Json:
        if choice is None:
            return {}
        kind = need(choice, dict, "tool_choice").get("type")
        fields: Json = {"parallel_tool_calls": False} if choice.get("disable_parallel_tool_use") else {}
        if isinstance(kind, str) and kind in _CHOICES:
            return fields | {"tool_choice": _CHOICES[kind]}
        if kind != "tool":
            raise Untranslatable("tool_choice.type", "must be auto, any, tool or none")
        if any(function["function"]["name"] == choice.get("name") for function in functions):
            return fields | {"tool_choice": named_choice(choice["name"])}
        self.ignored.append("tool_choice")
        return fields

    def _messages(self, body: Json) -> list[Json]:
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
        is_sealed = signature not in (None, "", PLAIN_SIGNATURE)
        thought = self._locker.open_thought(signature) if self._locker and is_sealed else ""
        if thought is None:
            self.ignored.append("signature")
        return thought or ""

    def _add_user_blocks(self, conversation: Conversation, blocks: list[Json]) -> None:
        results = [block for block in blocks if block.get("type") == "tool_result"]
        for block in results:
            self._add_result(conversation, block)
        parts = self._parts([block for block in blocks if block.get("type") != "tool_result"], "messages.content")
        follows_result = conversation.last_role == "tool"
        if follows_result and parts and all(_ONLY_REMINDERS.fullmatch(part.get("text", "")) for part in parts):
            conversation.instruct(parts)  # as the user's words, they would end the tool loop
        else:
            conversation.user(parts)

    def _add_result(self, conversation: Conversation, block: Json) -> None:
        parts = self._parts(block.get("content"), "messages.content.content")
        if block.get("is_error") and not any("error" in part.get("text", "")[:64].lower() for part in parts):
            parts.insert(0, text_part("Error:", ""))  # chat has no flag for it
        conversation.result(need(block.get("tool_use_id"), str, "messages.content.tool_use_id"), parts)

    def _parts(self, content: Any, param: str) -> list[Json]:
        parts = []
        for block in _blocks(content, param):
            kind, source = block.get("type"), dig(block, "source", "type")
            if kind == "text":
                parts.append(text_part(block.get("text"), f"{param}.text"))
            elif kind == "image" and source == "base64":
                parts.append(
                    image_part(f"data:{block['source'].get('media_type')};base64,{block['source'].get('data')}")
                )
            elif kind == "image" and source == "url":
                parts.append(image_part(need(block["source"].get("url"), str, f"{param}.source.url")))
            elif kind == "document" and source == "text":
                parts.append(text_part(block["source"].get("data"), f"{param}.source.data"))
            elif kind == "search_result" or (kind == "document" and source == "content"):
                parts += self._parts(block.get("content") or dig(block, "source", "content"), param)
            elif kind == "tool_reference":
                parts.append(text_part(block.get("tool_name"), f"{param}.tool_name"))
            else:
                self.ignored.append(need(kind, str, f"{param}.type"))
                parts.append(note_part(str(kind), block.get("title")))
        return parts


def _is_hosted(tool: Json) -> bool:
    return "input_schema" not in tool and tool.get("type") not in (None, "custom")


def _without_billing(parts: list[Json]) -> list[Json]:
    return [part | {"text": _BILLING_LINE.sub("", part["text"])} if "text" in part else part for part in parts]


def _blocks(content: Any, param: str) -> list[Json]:
    return [text_part(content, param)] if isinstance(content, str) else objects(content, param)
