"""A reply, whole or streamed, as what a client can learn from it."""

import json
import re
from collections import defaultdict
from dataclasses import dataclass, field

from support import events_in

# A stream may lack the logprobs of tokens that make no delta: markers, blank lines, parts of a character.
_IS_WORD = re.compile(r" ?\w+").fullmatch
_TEXTS = ("content", "reasoning", "reasoning_content", "tool_calls")


@dataclass
class Choice:
    reasoning: str = ""
    content: str = ""
    finish: str | None = None
    logprobs: list = field(default_factory=list)
    token_ids: list = field(default_factory=list)
    call_parts: dict = field(default_factory=lambda: defaultdict(lambda: ["", ""]))

    @property
    def calls(self):
        """Those that a client could run."""
        calls = []
        for name, arguments in self.call_parts.values():
            try:
                calls.append((name, json.loads(arguments)))
            except ValueError:
                continue
        return calls

    def add(self, entry, message):
        self.reasoning += message.get("reasoning_content") or message.get("reasoning") or ""
        self.content += message.get("content") or ""
        self.finish = entry.get("finish_reason") or self.finish
        tokens = [token["token"] for token in (entry.get("logprobs") or {}).get("content") or ()]
        self.logprobs += [token for token in tokens if _IS_WORD(token)]
        self.token_ids += entry.get("token_ids") or entry.get("response_token_ids") or ()
        for place, call in enumerate(message.get("tool_calls") or ()):
            parts, function = self.call_parts[call["index"] if "delta" in entry else place], call.get("function", {})
            parts[0] += function.get("name") or ""
            parts[1] += function.get("arguments") or ""


@dataclass
class Reply:
    error: str = ""
    choices: dict = field(default_factory=lambda: defaultdict(Choice))
    usage: dict = field(default_factory=dict)
    #: The paths of all other fields that have a value.
    fields: set = field(default_factory=set)


def read(response):
    if response.status_code != 200:
        return Reply(f"{response.status_code} {response.text[:200]}")
    reply, is_stream = Reply(), "event-stream" in response.headers["content-type"]
    for chunk in events_in(response.content) if is_stream else [response.json()]:
        if chunk == "[DONE]":
            continue
        if "error" in chunk:
            return Reply(str(chunk["error"]))
        for entry in chunk.pop("choices", ()):
            message = entry.get("delta") or entry.get("message") or {}
            reply.choices[entry["index"]].add(entry, message)
            reply.fields |= _paths(message, "message.", _TEXTS) | _paths(entry, "choice.", ("delta", "message"))
        reply.usage = chunk.get("usage") or reply.usage
        reply.fields |= _paths(chunk, "") | _paths(chunk.get("usage") or {}, "usage.")
    return reply


def _paths(fields, prefix, but=()):
    return {prefix + name for name, value in fields.items() if value not in (None, "", [], {}) and name not in but}
