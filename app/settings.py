"""The options of `thinkproxy serve`, each declared once: for the command line, the environment and `create_app`."""

import json
import re
from collections.abc import Mapping
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Any, Literal
from urllib.parse import urlsplit

from pydantic import DirectoryPath, Field, FilePath, ValidationError, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from .errors import SetupError

ENV_PREFIX = "THINKPROXY_"
UPSTREAM_NEEDED = (
    f"--upstream (or {ENV_PREFIX}UPSTREAM) is needed, for example: --upstream http://127.0.0.1:8000. "
    "A config file can list [[upstreams]] instead"
)

Backend = Literal["auto", "vllm", "llama-server", "trtllm-serve", "sglang", "ollama", "openai"]


def _option(default: Any, metavar: str, panel: str, text: str, **limits: Any) -> Any:
    return Field(default, description=text, json_schema_extra={"metavar": metavar, "panel": panel}, **limits)


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix=ENV_PREFIX, env_ignore_empty=True, frozen=True, allow_inf_nan=False)

    #: Several are kept with a space between them. Each `Upstream` has a copy of the settings with its own alone.
    upstream: str = _option("", "URL", "Upstream", "A server to stand in front of, with or without /v1. Repeatable.")
    backend: Backend = _option(
        "auto", "KIND", "Upstream", "The server: auto, vllm, llama-server, trtllm-serve, sglang, ollama or openai."
    )
    lookup_api_key: str | None = _option(
        None, "KEY", "Upstream", "The upstream's key, for background look-ups only.", repr=False
    )
    upstream_ca: FilePath | None = _option(None, "FILE", "Upstream", "CA certificates (PEM) for an HTTPS upstream.")
    upstream_cert: FilePath | None = _option(None, "FILE", "Upstream", "A client certificate (PEM) to show upstream.")
    upstream_cert_key: FilePath | None = _option(
        None, "FILE", "Upstream", "Its private key, unless that is in the same file."
    )
    connect_timeout: float = _option(10, "SECONDS", "Upstream", "How long connecting may take.", gt=0)
    silence_timeout: float = _option(600, "SECONDS", "Upstream", "How long the upstream may send nothing.", gt=0)

    template: str | None = _option(
        None, "SOURCE", "Models", "A template file, tokenizer config, model folder, GGUF file, hub id or built-in name."
    )
    templates: DirectoryPath | None = _option(None, "DIR", "Models", "A folder of templates named after their models.")
    template_kwargs: Annotated[dict[str, Any], NoDecode] = _option(
        {}, "JSON", "Models", "Default chat_template_kwargs, both rendered and sent."
    )
    config: FilePath | None = _option(None, "FILE", "Models", "A TOML file of servers, overrides and aliases.")
    default_model: str | None = _option(None, "NAME", "Models", "The model or alias for names that no upstream lists.")

    thinking: Literal["on", "off"] | None = _option(None, "on|off", "Reasoning", "For requests that do not say.")
    reasoning_field: Literal["reasoning_content", "reasoning", "both", "inline", "hidden"] = _option(
        "reasoning_content", "FIELD", "Reasoning", "reasoning_content, reasoning, both, inline or hidden."
    )
    history: Literal["keep", "drop"] = _option("keep", "keep|drop", "Reasoning", "Past reasoning in requests.")
    unclosed: Literal["content", "reasoning"] = _option(
        "content", "FIELD", "Reasoning", "Where a thought goes that the model never closes: content or reasoning."
    )
    answer_reserve: int = _option(0, "TOKENS", "Reasoning", "End the thought this long before max_tokens.", ge=0)
    budget_message: str | None = _option(None, "TEXT", "Reasoning", "A sentence to end a thought with that is cut off.")
    break_loops: bool = _option(False, "", "Reasoning", "End a thought that has fallen into exact repetition.")
    tool_calls: Literal["auto", "server"] = _option(
        "auto", "auto|server", "Reasoning", "Read tool calls from the model's text, or leave them to the server."
    )
    strict_tools: bool = _option(False, "", "Reasoning", "Bind every tool's calls to its schema, as `strict` does.")

    store: str = _option(
        "memory", "STORE", "Memory", "For thoughts and stored responses: memory, off or a redis:// URL.", repr=False
    )
    store_size: int = _option(64 << 20, "BYTES", "Memory", "The most that the memory store holds.", gt=0)
    store_ttl: int = _option(86400, "SECONDS", "Memory", "How long an entry outlives its last use.", gt=0)
    secret: str | None = _option(
        None,
        "TEXT",
        "Memory",
        "Seals thoughts. Give replicas the same. Default: made at start.",
        repr=False,
        min_length=1,
    )

    host: str = _option("127.0.0.1", "HOST", "Serving", "The address to listen on.")
    port: int = _option(8400, "PORT", "Serving", "The port to listen on.", ge=1, le=65535)
    workers: int = _option(1, "N", "Serving", "Processes to serve with.", ge=1)
    api_key: Annotated[tuple[str, ...], NoDecode] = _option(
        (), "KEY", "Serving", "A key that clients must send. Not forwarded. Repeatable.", repr=False
    )
    admin_key: str | None = _option(None, "KEY", "Serving", "The operator's key: it opens every capture.", repr=False)
    metrics_key: str | None = _option(None, "KEY", "Serving", "A key that opens only the metrics.", repr=False)
    max_body: int = _option(64 << 20, "BYTES", "Serving", "The largest request body.", gt=0)
    max_streams: int = _option(4096, "N", "Serving", "Generations in flight per worker.", gt=0)
    heartbeat: float | None = _option(
        None,
        "SECONDS",
        "Serving",
        "Keep quiet streams alive; 0 never does. Default: 15, but 0 for unhidden chat.",
        ge=0,
    )
    grace: float = _option(30, "SECONDS", "Serving", "How long replies may go on after SIGTERM.", ge=0)
    pass_through: Annotated[frozenset[Literal["responses", "messages"]], NoDecode] = _option(
        frozenset(), "APIS", "Serving", "Leave these to the upstream: responses, messages, or both with a comma."
    )
    inspector: bool = _option(False, "", "Serving", "Serve the inspector page at /thinkproxy/.")
    log_format: Literal["text", "json"] = _option("text", "text|json", "Serving", "How log lines are written.")
    log_level: Literal["info", "warning", "error"] = _option("info", "LEVEL", "Serving", "info, warning or error.")

    capture: Path | None = _option(None, "DIR", "Captures", "Keep each generation in this folder, prompt and all.")
    capture_when: Literal["all", "repaired", "failed"] = _option("all", "WHEN", "Captures", "all, repaired or failed.")
    capture_size: int = _option(1 << 30, "BYTES", "Captures", "The most that the folder holds.", ge=1 << 20)

    @property
    def largest_capture(self) -> int:
        return min(self.capture_size // 8, 64 << 20)

    @field_validator("upstream", mode="before")
    @classmethod
    def _root_urls(cls, value: Any) -> Any:
        text = " ".join(map(str, value)) if isinstance(value, list | tuple) else value
        if not (text and isinstance(text, str)):
            return text
        return " ".join(dict.fromkeys(map(root_url, re.split(r"[\s,]+(?=https?://)", text.strip(" ,\n"), flags=re.I))))

    @field_validator("store")
    @classmethod
    def _known_store(cls, text: str) -> str:
        if text not in ("memory", "off") and not text.startswith(("redis://", "rediss://", "unix://")):
            raise ValueError("give memory, off, or a URL such as redis://127.0.0.1:6379")
        return text

    @field_validator("template_kwargs", mode="before")
    @classmethod
    def _json_object(cls, value: Any) -> Any:
        try:
            value = json.loads(value) if isinstance(value, str) else value
        except ValueError:
            value = None
        if not isinstance(value, Mapping):
            raise ValueError("""give a JSON object such as '{"enable_thinking": false}'""")
        return value

    @field_validator("pass_through", mode="before")
    @classmethod
    def _comma_list(cls, value: Any) -> Any:
        return value.replace(",", " ").split() if isinstance(value, str) else value

    @field_validator("port", mode="before")
    @classmethod
    def _not_a_service_link(cls, value: Any) -> Any:
        # Kubernetes sets THINKPROXY_PORT=tcp://... in every pod once a Service is named thinkproxy.
        return cls.model_fields["port"].default if str(value).startswith("tcp://") else value

    @field_validator("template", mode="before")
    @classmethod
    def _path_as_text(cls, value: Any) -> Any:
        return str(value) if isinstance(value, Path) else value

    @field_validator("api_key", mode="before")
    @classmethod
    def _one_key_a_line(cls, value: Any) -> Any:
        """A key may hold commas and spaces, but no line break."""
        if isinstance(value, str):
            return [line for line in value.splitlines() if line.strip()] or [value]
        return () if value is None else value

    @field_validator("api_key")
    @classmethod
    def _all_fit_a_header(cls, keys: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(map(usable_key, keys))

    @field_validator("admin_key", "metrics_key", "lookup_api_key")
    @classmethod
    def _fits_a_header(cls, key: str | None) -> str | None:
        return None if key is None else usable_key(key)


def root_url(text: str) -> str:
    url = urlsplit(text.strip())
    if re.search(r"[\s,]", url.netloc) or re.search(r"/(v1/?)?[\s,]", url.path):
        raise ValueError("give each server a whole URL, such as http://127.0.0.1:8000")
    is_http = url.scheme in ("http", "https") and url.hostname
    if not is_http or url.port == 0:
        raise ValueError("give a URL such as http://127.0.0.1:8000")
    has_tail = url.query or url.fragment
    if has_tail or url.username is not None:
        raise ValueError("leave out the query and any password; clients send their own keys")
    if not re.fullmatch("[!-~]+", url.geturl()):
        raise ValueError("percent-encode spaces and non-ASCII characters")
    return f"{url.scheme}://{url.netloc}{url.path.rstrip('/').removesuffix('/v1')}"


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def usable_key(key: str) -> str:
    if not re.fullmatch("[ -~]+", key := key.strip()):
        raise ValueError("a key must be printable ASCII, and not empty")
    return key


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def load_settings(options: Mapping[str, Any]) -> Settings:
    try:
        settings = Settings(**options)
    except ValidationError as error:
        raise SetupError("\n".join(map(_explain, error.errors()))) from None
    if not (settings.upstream or settings.config):
        raise SetupError(UPSTREAM_NEEDED)
    if settings.upstream_cert_key and not settings.upstream_cert:
        raise SetupError("--upstream-cert-key needs its certificate, as --upstream-cert")
    return settings


def _explain(problem: Mapping[str, Any]) -> str:
    name = str(problem["loc"][0])
    option = f"{flag(name)} (or {ENV_PREFIX}{name.upper()})"
    if problem["type"] == "extra_forbidden":
        return f"there is no option named {name}"
    given = (
        ""
        if name.endswith(("key", "secret", "store")) or "@" in str(problem["input"])
        else f" is {str(problem['input'])!r}"
    )
    return f"{option}{given}: {problem['msg'].removeprefix('Value error, ')}"
