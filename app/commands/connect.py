"""`thinkproxy connect`: a coding agent's set-up for a running proxy.

The set-up goes to standard output and all else to standard error, so that it can be redirected. It names the variable
that holds the key, and never the key.
"""

import json
import re
import shlex
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import httpx

from ..errors import SetupError, upstream_error
from ..jsonio import Json, dig, loads
from ..logs import printable

KEY_VARIABLE = "THINKPROXY_API_KEY"
_WINDOW_FIELDS = ("max_model_len", "context_length", "context_window", "max_context_length")
_LONGEST_REPLY = 32_000
_TIMEOUT_SECONDS = 20


@dataclass(frozen=True)
class Target:
    url: str
    model: str
    #: In tokens. None if the server does not say.
    window: int | None
    has_key: bool

    @property
    def reply_room(self) -> int:
        """Some servers refuse a request whose prompt and longest reply together exceed the window."""
        return min(_LONGEST_REPLY, self.window // 4) if self.window else _LONGEST_REPLY


def connect(client: str, url: str, model: str | None, window: int | None, key: str | None) -> None:
    if client not in _CLIENTS:
        raise SetupError(f"there is no set-up for {client!r}; the clients are {', '.join(_CLIENTS)}")
    if key and not re.fullmatch("[ -~]+", key):
        raise SetupError("--api-key must be printable ASCII")
    url = url.rstrip("/").removesuffix("/v1")
    with httpx.Client(
        headers={"authorization": f"Bearer {key.strip()}"} if key else {}, timeout=_TIMEOUT_SECONDS
    ) as http:
        entry = _choose(_list_models(http, url), model)
        target = Target(url, entry["id"], window or _window_of(http, url, entry), has_key=bool(key))
    write, place = _CLIENTS[client]
    notes = [place]
    if key:
        notes.append(f"It reads the key from {KEY_VARIABLE}.")
    if target.window is None:
        notes.append("The server does not say how long its context is, so the agent will guess. Give --context-window.")
    print(*notes, sep="\n", file=sys.stderr)
    print(write(target))


def _list_models(http: httpx.Client, url: str) -> list[Json]:
    try:
        reply = http.get(f"{url}/v1/models")
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise SetupError(f"cannot reach the proxy ({error}). Start `thinkproxy serve`, or give its --url") from None
    if reply.status_code != 200:
        cure = ". Give the key with --api-key" if reply.status_code in (401, 403) else ""
        message = upstream_error(reply.status_code, reply.content).message.rstrip(".")
        raise SetupError(f"the list of models is answered with {reply.status_code}: {message}{cure}")
    listed = dig(_json_in(reply), "data")
    return [entry for entry in listed if isinstance(dig(entry, "id"), str)] if isinstance(listed, list) else []


def _choose(entries: list[Json], model: str | None) -> Json:
    by_name = {entry["id"]: entry for entry in entries}
    if not by_name:
        if model is None:
            raise SetupError("the server lists no model; name one with --model")
        return {"id": model}
    if model is None:
        if others := list(by_name)[1:]:
            print(printable(f"For the first model. --model picks another: {', '.join(others)}."), file=sys.stderr)
        return entries[0]
    if model not in by_name:
        raise SetupError(f"there is no model {model!r}; the models are {', '.join(by_name)}")
    return by_name[model]


def _window_of(http: httpx.Client, url: str, entry: Json) -> int | None:
    """What the server was started with, which may be far less than the model was trained for."""
    if window := _first_count(*map(entry.get, _WINDOW_FIELDS), dig(entry, "meta", "n_ctx")):
        return window
    if entry.get("owned_by") != "llamacpp":  # behind the same proxy, /props would describe another server
        return None
    try:
        props = _json_in(http.get(f"{url}/props", params={"model": entry["id"]}))
    except httpx.HTTPError:
        return None
    return _first_count(dig(props, "default_generation_settings", "n_ctx"))


def _first_count(*values: Any) -> int | None:
    return next((value for value in values if type(value) is int and value > 0), None)


def _json_in(reply: httpx.Response) -> Any:
    try:
        return loads(reply.content)
    except ValueError:
        return None


def _codex(target: Target) -> str:
    top: Json = {"model": target.model, "model_provider": "thinkproxy"}
    if target.window:
        top["model_context_window"] = target.window
        top["model_auto_compact_token_limit"] = target.window - target.reply_room
    provider = {"name": "thinkproxy", "base_url": f"{target.url}/v1", "wire_api": "responses"}
    if target.has_key:
        provider["env_key"] = KEY_VARIABLE
    return f"{_toml(top)}\n\n[model_providers.thinkproxy]\n{_toml(provider)}"


def _toml(table: Json) -> str:
    """TOML reads JSON's strings and whole numbers."""
    return "\n".join(f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in table.items())


def _claude_code(target: Target) -> str:
    roles = ("MODEL", "DEFAULT_HAIKU_MODEL", "DEFAULT_SONNET_MODEL", "DEFAULT_OPUS_MODEL")
    variables = {
        "ANTHROPIC_BASE_URL": shlex.quote(target.url),
        "ANTHROPIC_AUTH_TOKEN": f'"${KEY_VARIABLE}"' if target.has_key else "unused",  # without one, it asks to log in
    } | {f"ANTHROPIC_{role}": shlex.quote(target.model) for role in roles}
    if target.window:
        variables["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] = str(target.window)
        variables["CLAUDE_CODE_MAX_OUTPUT_TOKENS"] = str(target.reply_room)
    return "\n".join(f"export {name}={value}" for name, value in variables.items())


def _opencode(target: Target) -> str:
    model: Json = {"reasoning": True, "tool_call": True}
    if target.window:
        model["limit"] = {"context": target.window, "output": target.reply_room}
    options = {"baseURL": f"{target.url}/v1"} | ({"apiKey": f"{{env:{KEY_VARIABLE}}}"} if target.has_key else {})
    provider = {"npm": "@ai-sdk/openai-compatible", "options": options, "models": {target.model: model}}
    return json.dumps({"model": f"thinkproxy/{target.model}", "provider": {"thinkproxy": provider}}, indent=2)


_CLIENTS: dict[str, tuple[Callable[[Target], str], str]] = {
    "codex": (_codex, "Put this at the top of ~/.codex/config.toml, with any other top-level keys above its table."),
    "claude-code": (_claude_code, "Run this in the shell from which you start claude."),
    "opencode": (_opencode, "Save this as opencode.json, in your project or in ~/.config/opencode."),
}
