"""A plain OpenAI-compatible server, and what the other adapters share."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Protocol

from ...parsers import Dialect, PromptState
from ...parsers.dialects import candidates
from ...parsers.filters import TokenFilter
from ...parsers.rejoin import Habits
from ...templates import probes
from ...templates.history import INLINE, PART
from ...templates.messages import has_media, sketch
from ...templates.prefill import Prefill
from ...templates.profile import Profile
from ...templates.renderer import Renderer
from ...templates.sources import Checkpoint
from ...templates.switches import Setting
from ...templates.vocabulary import Vocabulary
from ..jsonio import Json, dig
from ..transport.lookups import Lookups

CHAT = "/v1/chat/completions"


@dataclass(frozen=True)
class Card:
    """A model as the upstream lists it."""

    id: str
    owner: str = ""
    root: str = ""  # a folder or a hub id
    parent: str = ""  # the base of a LoRA adapter
    aliases: tuple[str, ...] = ()
    on_demand: bool = False  # asking about it loads it

    @classmethod
    def of(cls, entry: Json) -> "Card":
        owner, root, parent = (str(entry.get(key) or "") for key in ("owned_by", "root", "parent"))
        aliases = entry["aliases"] if isinstance(entry.get("aliases"), list) else ()
        return cls(entry["id"], owner, root, parent, tuple(map(str, aliases)), isinstance(entry.get("status"), dict))


class Trail(Protocol):
    """Follows one choice, and rewrites its fields into raw text before they are read."""

    async def rewrite(self, choice: Json) -> None: ...


@dataclass
class Reading:
    """How to read the reply to a request that an adapter has prepared."""

    route: str = CHAT
    habits: Habits = field(default_factory=Habits)
    #: The reply may begin by repeating the prompt's prefill.
    echoes: bool = False
    #: The key under which the reply's first chunk has the rendered prompt.
    prompt_key: str | None = None
    #: Keys of the reply, or of a choice, that the proxy requested for itself.
    private: tuple[str, ...] = ()
    #: Special tokens that show only because the proxy asked for raw text.
    exposed: frozenset[str] = frozenset()
    trail: Callable[[Dialect | None, PromptState, TokenFilter], Trail] | None = None


class Adapter:
    """The server behind one model. This base class sends no field that OpenAI does not define."""

    name: ClassVar[str] = "openai"
    owner: ClassVar[str | None] = None  # in its model list
    server_header: ClassVar[str | None] = None
    #: Looking at a model may load it.
    loads_on_demand: ClassVar[bool] = False
    reuses_connections: ClassVar[bool] = True  # after a stream
    #: The server's options are unknown, so controls that the proxy cannot translate are left for it to try.
    is_unknown: ClassVar[bool] = True
    #: The values that it takes as `reasoning_effort`.
    efforts: ClassVar[tuple[str, ...]] = ("none", *probes.EFFORTS)
    #: What the server needs beside a final assistant message to continue it. None if it cannot.
    continuation_fields: ClassVar[Json | None] = None
    #: A whole response repeats the text that it continues.
    repeats_prefill: ClassVar[bool] = False
    #: With several choices, a stream ends with one usage chunk for each.
    usage_per_choice: ClassVar[bool] = False
    #: A request can switch the parser on although the server has it off.
    parser_is_optional: ClassVar[bool] = False
    #: Where a choice names the stop string that ended it.
    stop_key: ClassVar[str | None] = None
    #: How a thought reaches a template that reads it from a content part.
    thought_part: ClassVar[str] = INLINE
    #: What `doctor` advises when the server's parser loses text, and when the lack of one does.
    parser_off: ClassVar[str] = "switch the server's reasoning parser off"
    parser_on: ClassVar[str] = "switch on the server's reasoning parser for this model"
    marker_cure: ClassVar[str] = "make the server keep special tokens"

    def __init__(self, card: Card, prefix: str = "") -> None:
        self.card, self.prefix = card, prefix
        self.profile = Profile()
        self.template: Renderer | None = None
        self.vocabulary: Vocabulary | None = None
        self.renders = False
        #: Whether the server's reasoning parser is on; None if that is not known.
        self.parses: bool | None = None
        self._filed: dict[tuple[PromptState, bool], bool] = {}
        self._tokenizes = False
        self._abilities: dict[str, bool] = {}

    @classmethod
    def route_to(cls, card: Card) -> str:
        """The path under which a switchboard offers the routes of the model's own server."""
        return ""

    # Looking things up

    async def identity(self, ask: Lookups) -> object:
        """Something that changes when the server comes back with another template."""
        prompt = await self.render(ask, self.probe()) or ""
        return prompt.rpartition(probes.QUESTION)[2]

    async def own_template(self, ask: Lookups) -> Checkpoint | None:
        return None

    async def render(self, ask: Lookups, request: Json) -> str | None:
        """The prompt as the server renders it."""
        return None

    async def tokenize(self, ask: Lookups, text: str) -> list[int] | None:
        """By the server."""
        return None

    async def study(self, ask: Lookups) -> None:
        """Learn what the server does with this model's output. `profile`, `template` and `vocabulary` are set."""
        self._tokenizes = await self.tokenize(ask, probes.QUESTION) is not None
        if self.profile.rendered and self.profile.dialect:
            await self._study_parser(ask)

    @property
    def counts_tokens(self) -> bool:
        return self._tokenizes or self.vocabulary is not None

    async def encode(self, ask: Lookups, text: str) -> list[int] | None:
        if self._tokenizes:
            return await self.tokenize(ask, text)
        return await asyncio.to_thread(self.vocabulary.encode, text) if self.vocabulary else None

    async def prompt_tokens(self, ask: Lookups, request: Json) -> list[int] | None:
        """The whole prompt, media aside."""
        if not self.counts_tokens:
            return None
        drawn = sketch(request, shorten=False)
        prompt = await self.render(ask, drawn) or (self.template and await self.template.render(drawn))
        return await self.encode(ask, prompt) if prompt else None

    async def takes_kwargs(self, ask: Lookups) -> bool:
        """An unknown server is first sent kwargs when a client has a use for them."""
        if self.is_unknown and self.profile.switch and "kwargs" not in self._abilities:
            accepted = await ask.post(CHAT, self.probe(self.profile.switch.on, max_tokens=1)) is not None
            self._abilities["kwargs"] = accepted
            if accepted and self.profile.dialect:
                await self._study_parser(ask)
        return self._abilities.get("kwargs", True)

    async def vanishing_markers(self, ask: Lookups) -> bool:
        """Whether the server deletes the model's end marker whatever it is asked. For `doctor`."""
        return False

    def probe(self, setting: Setting | None = None, **fields: Any) -> Json:
        """A request for this model with one short question."""
        question = f"What is 17 times 23? {probes.QUESTION}" + (f" {setting.text}" if setting and setting.text else "")
        kwargs = {"chat_template_kwargs": dict(setting.kwargs)} if setting and setting.kwargs else {}
        return {"model": self.card.id, "messages": [probes.user(question)], **kwargs, **fields}

    # Sending a request

    def history_form(self) -> str | None:
        return self.thought_part if self.profile.history == PART else self.profile.history

    def prepare(self, ask: Lookups, body: Json, *, continued: bool) -> Reading:
        """Change `body` to ask for raw text, where that does no harm."""
        return Reading(habits=self._habits(body))

    def enforce_tool_choice(self, body: Json) -> None:
        """Spell a named tool choice so that the server obeys it."""

    def can_stream(self, body: Json) -> bool:
        """Whether the server would also take this request as a stream."""
        return True

    def delays_grammar(self, body: Json) -> bool:
        """Whether a constraint binds only after the thought."""
        return self._habits(body).splits_open

    def set_budget(self, body: Json, tokens: int) -> bool:
        """Use the server's own thinking budget, if it has one that works."""
        return False

    def request_running_usage(self, body: Json) -> tuple[str, ...]:
        """Ask for usage on every chunk of a stream. Returns the keys that the client will not have expected."""
        if self.is_unknown:
            return ()
        options = body.get("stream_options") or {}
        body["stream_options"] = options | {"include_usage": True, "continuous_usage_stats": True}
        return () if options.get("continuous_usage_stats") else ("usage",)

    def running_usage(self, chunk: Json) -> Json | None:
        usage = chunk.get("usage")
        return usage if isinstance(dig(usage, "completion_tokens"), int) else None

    def stop_string(self, choice: Json) -> str | None:
        """The stop string at which the server ended a choice."""
        return text_at(choice, self.stop_key) if self.stop_key else None

    # Continuing a turn

    async def can_continue(self, ask: Lookups, body: Json) -> bool:
        """Whether a thought of this request can be closed for the model."""
        ability = "continue with media" if has_media(body["messages"]) else "continue"
        if ability not in self._abilities:
            trial = self.probe(self.profile.setting_for(PromptState.OPEN))
            proceed = self.continue_turn if ability == "continue" else self._continue_as_message
            self._abilities[ability] = await proceed(ask, trial, Prefill(probes.THOUGHT, closed=True)) is not None
        return self._abilities[ability]

    async def continue_turn(self, ask: Lookups, body: Json, prefill: Prefill) -> Json | None:
        """A request that makes the model go on from `prefill`, as its turn in `body`. None if there is no way."""
        return await self._continue_as_message(ask, body, prefill)

    def _prefill_messages(self, prefill: Prefill, text: str) -> list[Json]:
        """The ways to write a final assistant message that might render as `prefill`."""
        return [{"content": text}, {"reasoning_content": prefill.reasoning, "content": prefill.answer}]

    async def _continue_as_message(
        self, ask: Lookups, body: Json, prefill: Prefill, exact: bool = False
    ) -> Json | None:
        """Templates treat a final message in many ways, so try each way to write it, and look at the prompt."""
        fields, drawn = self.continuation_fields, sketch(body, shorten=self.profile.shortens)
        if fields is None or (prompt := await self.render(ask, drawn)) is None:
            return None
        text = prefill.text(prompt, self.profile)
        best: tuple[int, Json | None] = (2 * exact, None)
        for message in self._prefill_messages(prefill, text):
            last = [{"role": "assistant", **message}]
            rendered = await self.render(ask, drawn | fields | {"messages": drawn["messages"] + last}) or ""
            if (fit := 3 if rendered == prompt + text else prefill.fit(rendered, self.profile)) > best[0]:
                best = (fit, body | fields | {"messages": body["messages"] + last})
        return best[1]

    # What the server's parser does

    async def _study_parser(self, ask: Lookups) -> None:
        """See where one token lands. Parsers may read the switch, so the default is tried apart from it."""
        switch = self.profile.switch
        for setting in Setting(self.profile.default), *((switch.on, switch.off) if switch else ()):
            case = (setting.state, bool(setting.kwargs))
            if setting.state is PromptState.UNDECIDED or case in self._filed:
                continue
            if setting.kwargs and self.is_unknown and not self._abilities.get("kwargs"):
                continue
            self._filed[case] = await self._lands_in_reasoning(ask, self.probe(setting, max_tokens=1))
        self.parses = any(self._filed.values()) or self.parses

    async def _lands_in_reasoning(self, ask: Lookups, request: Json) -> bool:
        message = dig(await ask.post(CHAT, request), "choices", 0, "message")
        return bool(dig(message, "reasoning_content") or dig(message, "reasoning"))

    def _habits(self, body: Json) -> Habits:
        switch, filed = self.profile.switch, self._filed
        switched = bool(switch and switch.names & (body.get("chat_template_kwargs") or {}).keys())
        splits, misfiles = (
            filed.get((state, switched), filed.get((state, not switched), False))
            for state in (PromptState.OPEN, PromptState.CLOSED)
        )
        return Habits(splits_open=splits or misfiles, misfiles_closed=misfiles)

    def _keep_markers(self, body: Json) -> frozenset[str]:
        """Keep special tokens if the markers are, or may be, among them. Returns those that this exposes."""
        are_ordinary = self.vocabulary and len(self._noise) == len(self.vocabulary.special)
        if are_ordinary or body.get("skip_special_tokens") is False:
            return frozenset()
        body["skip_special_tokens"] = False
        return self._noise_texts

    @cached_property
    def _noise(self) -> dict[int, str]:
        """The special tokens that are part of no marker, by id."""
        markers = "\0".join(marker for dialect in candidates(self.profile.dialect) for marker in dialect.markers)
        special = self.vocabulary.special if self.vocabulary else {}
        return {token_id: token for token_id, token in special.items() if token not in markers}

    @cached_property
    def _noise_texts(self) -> frozenset[str]:
        return frozenset(self._noise.values())


def forces_call(body: Json) -> bool:
    choice = body.get("tool_choice")
    return bool(body.get("tools")) and (choice == "required" or dig(choice, "type") == "function")


def token_list(reply: Any) -> list[int] | None:
    tokens = dig(reply, "tokens")
    return tokens if isinstance(tokens, list) else None


def text_at(reply: Any, key: str) -> str | None:
    text = dig(reply, key)
    return text if isinstance(text, str) else None
