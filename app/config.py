"""The config file: servers, callers, overrides per model, and aliases."""

import dataclasses
import difflib
import hashlib
import re
import tomllib
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    JsonValue,
    PlainValidator,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from ..parsers import Dialect
from ..parsers.tool_calls import CallSyntax, write_calls
from ..templates.sources import read_text
from ..templates.tool_calls.samples import CALLS, reads
from .errors import SetupError
from .settings import Backend, root_url, usable_key


class _Table(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class UpstreamConfig(_Table):
    url: Annotated[str, AfterValidator(root_url)]
    backend: Backend = "auto"
    api_key: Annotated[str, AfterValidator(usable_key)] | None = Field(default=None, repr=False)
    lookup_api_key: Annotated[str, AfterValidator(usable_key)] | None = Field(default=None, repr=False)
    ca: Path | None = Field(default=None, strict=False)
    cert: Path | None = Field(default=None, strict=False)
    cert_key: Path | None = Field(default=None, strict=False)

    @model_validator(mode="after")
    def _no_key_alone(self) -> Self:
        if self.cert_key and not self.cert:
            raise ValueError("`cert_key` needs its certificate, as `cert`")
        return self


class Caller(_Table):
    #: Several, so that a new one can be handed out before the old one goes.
    keys: list[Annotated[str, AfterValidator(usable_key)]] = Field(min_length=1, repr=False)


def _call_syntax(table: object) -> CallSyntax:
    known = [field.name for field in dataclasses.fields(CallSyntax)]
    if not isinstance(table, dict):
        raise ValueError("give a table; docs/reference/call-syntax.md has its keys")
    if unknown := sorted(table.keys() - known):
        raise ValueError(f"unknown key {unknown[0]}. The keys here are: {', '.join(known)}")
    paired = {key: list(value.items()) if isinstance(value, dict) else value for key, value in table.items()}
    syntax = TypeAdapter(CallSyntax).validate_python(paired)
    if not reads(syntax, write_calls(syntax, CALLS[:1]), CALLS[:1]):
        example = write_calls(syntax, [("NAME", {"KEY": "VALUE"})])
        raise ValueError(f"a call in this syntax cannot be read back: {example!r}")
    return syntax


class ModelConfig(_Table):
    template: str | None = None
    template_kwargs: dict[str, JsonValue] = {}
    start: str | None = None
    end: str | None = None
    answer_start: str | None = None
    answer_end: str | None = None
    reopens: bool = False
    tool_calls: Literal["auto", "server"] | None = None
    strict_tools: bool | None = None
    call_syntax: Annotated[CallSyntax, PlainValidator(_call_syntax)] | None = None

    @property
    def markers(self) -> Dialect | None:
        if self.start is None or self.end is None:
            return None
        return Dialect(
            starts=(self.start.strip(),),
            ends=(self.end.strip(),),
            answer_starts=(self.answer_start.strip(),) if self.answer_start else (),
            answer_ends=(self.answer_end.strip(),) if self.answer_end else (),
            reopens=self.reopens,
        )

    @model_validator(mode="after")
    def _whole_dialect(self) -> Self:
        if self.markers is None and self.model_fields_set & {"start", "end", "answer_start", "answer_end", "reopens"}:
            raise ValueError("markers need both `start` and `end`")
        return self


class Sampling(_Table):
    """Request fields, under their own names."""

    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    min_p: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    repetition_penalty: float | None = None
    max_tokens: int | None = Field(None, gt=0)
    seed: int | None = None


class Alias(Sampling):
    model: str
    #: Its settings beat the request's.
    force: bool = False
    thinking: bool | None = None
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = None
    thinking_budget: int | None = Field(None, ge=0)
    hide_reasoning: bool | None = None
    template_kwargs: dict[str, JsonValue] = {}

    @property
    def sampling(self) -> dict[str, Any]:
        return self.model_dump(include=set(Sampling.model_fields), exclude_none=True)


class Config(_Table):
    version: Literal[1] = 1
    upstreams: list[UpstreamConfig] = []
    models: dict[str, ModelConfig] = {}
    aliases: dict[str, Alias] = {}
    callers: dict[str, Caller] = {}

    def caller_with(self, key: bytes) -> str:
        """The name of the caller who has this key, or nothing."""
        return self._callers_by_digest.get(hashlib.sha256(key).digest(), "")

    @cached_property
    def _callers_by_digest(self) -> dict[bytes, str]:
        """The time of a look-up by digest tells nothing of the keys."""
        callers = self.callers.items()
        return {hashlib.sha256(key.encode()).digest(): name for name, caller in callers for key in caller.keys}

    @model_validator(mode="after")
    def _callers_can_be_told_apart(self) -> Self:
        owners: dict[str, str] = {}
        for name, caller in self.callers.items():
            if not re.fullmatch(r"[\w.@-]{1,64}", name):
                raise ValueError(f"callers: {name!r} is no name. Use at most 64 letters, digits and any of _.@-")
            for key in caller.keys:
                if owners.setdefault(key, name) != name:
                    raise ValueError(f"callers: {owners[key]} and {name} have the same key")
        return self

    @model_validator(mode="after")
    def _each_server_once(self) -> Self:
        urls = [upstream.url for upstream in self.upstreams]
        if twice := next((url for url in urls if urls.count(url) > 1), None):
            raise ValueError(f"upstreams: {twice} is listed twice")
        return self

    @model_validator(mode="after")
    def _no_chains(self) -> Self:
        for name, alias in self.aliases.items():
            if alias.model != name and alias.model in self.aliases:
                raise ValueError(f'the alias "{name}" names the alias "{alias.model}"; name the upstream\'s model')
        return self


_TABLES: dict[str, type[_Table]] = {
    "upstreams": UpstreamConfig,
    "models": ModelConfig,
    "aliases": Alias,
    "callers": Caller,
}


def load_config(path: Path | None) -> Config:
    if path is None:
        return Config()
    try:
        config = Config.model_validate(tomllib.loads(read_text(path)))
    except ValidationError as error:
        raise SetupError("\n".join(f"{path}: {_explain(problem)}" for problem in error.errors())) from None
    except OSError as error:
        raise SetupError(f"{path} cannot be read: {error.strerror}") from None
    except ValueError as error:
        hint = " Put a Windows path in single quotes." if "\\" in str(error) or "hex value" in str(error) else ""
        raise SetupError(f"{path}: {error}.{hint}") from None
    for model in config.models.values():
        if model.template and (beside := path.parent / model.template).exists():
            model.template = str(beside)
    for upstream in config.upstreams:
        for key in "ca", "cert", "cert_key":
            if given := getattr(upstream, key):
                setattr(upstream, key, file := path.parent / given)
                if not file.is_file():
                    raise SetupError(f"{path}: the `{key}` of {upstream.url} is no file: {file}")
    return config


def _step(part: str | int) -> str:
    if isinstance(part, int):
        return f"[{part + 1}]"
    return f".{part}" if part.isidentifier() else f'."{part}"'


def _explain(problem: Mapping[str, Any]) -> str:
    place = problem["loc"]
    key = "".join(map(_step, place[:4])).removeprefix(".")
    is_of_wrong_shape = len(place) == 1 or problem["type"] == "model_type"
    if place[:1] == ("upstreams",) and is_of_wrong_shape:
        return 'upstreams: give each server a table of its own, as [[upstreams]] and then url = "http://..."'
    if place[:1] == ("callers",) and problem["type"] in ("dict_type", "model_type"):
        return 'callers: give each a table of its own, as [callers.NAME] and then keys = ["..."]'
    if problem["type"] in ("tuple_type", "list_type"):
        return f"{key}: give a list, in square brackets"
    if problem["type"] != "extra_forbidden":
        return f"{key}{': ' * bool(key)}{problem['msg'].removeprefix('Value error, ')}"
    known = list((Config if len(place) == 1 else _TABLES[place[0]]).model_fields)
    if near := difflib.get_close_matches(str(place[-1]), known, n=1):
        return f"unknown key {key}. Did you mean {near[0]}?"
    hint = " A name with a dot in it needs quotes." if len(place) > 1 and isinstance(problem["input"], dict) else ""
    return f"unknown key {key}. The keys here are: {', '.join(known)}.{hint}"
