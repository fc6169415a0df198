"""What is known of a server and of its models, as frozen values that can be written to JSON."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, Literal

from ...parsers import Dialect, PromptState
from ...parsers.tool_calls.grammars import Engine
from ...templates.history import INLINE, PART
from ...templates.probes import EFFORTS
from ...templates.profile import Profile
from ...templates.request import ChatRequest
from ..jsonio import Json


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
        aliases = entry["aliases"] if isinstance(entry.get("aliases"), list) else []
        if entry["id"].endswith(":latest"):  # a tag that clients may leave out
            aliases = [*aliases, entry["id"].removesuffix(":latest")]
        return cls(entry["id"], owner, root, parent, tuple(map(str, aliases)), isinstance(entry.get("status"), dict))


@dataclass(frozen=True)
class Advice:
    """What `doctor` tells the operator to do."""

    parser_off: str = "switch the server's reasoning parser off"
    keep_markers: str = "make the server keep special tokens"
    tools_on: str = "switch on the server's tool calling for this model"
    grammars_on: str = "use a server that takes grammars: vLLM, SGLang, llama-server or trtllm-serve"


@dataclass(frozen=True, kw_only=True)
class Traits:
    """What holds for every server of one kind."""

    name: str
    #: How it is recognised: by `owned_by` in its model list, or by its Server header.
    owner: str | None = None
    server_header: str | None = None
    #: Looking at a model may load it.
    loads_on_demand: bool = False
    #: A connection can serve again after a stream.
    reuses_connections: bool = True
    #: It may understand controls that the proxy cannot translate, so they are left in the request.
    gets_unknown_controls: bool = False
    #: The values that it takes as `reasoning_effort`.
    efforts: tuple[str, ...] = ("none", *EFFORTS)
    #: What it needs beside a final assistant message to continue that. None if it cannot.
    continuation_fields: ChatRequest | None = None
    #: The fields under which its parsers do the least harm, where they cannot be avoided.
    parser_fields: ChatRequest = field(default_factory=ChatRequest)
    #: A whole response repeats the text that it continues.
    repeats_prefill: bool = False
    #: With several choices, a stream ends with one usage chunk for each.
    usage_per_choice: bool = False
    #: The key under which it can be asked to count the tokens in each chunk.
    running_counts: Literal["usage", "timings"] | None = "usage"
    #: It leaves special tokens out of the text, unless `skip_special_tokens` is false.
    skips_special_tokens: bool = True
    #: It may put spaces around special tokens, unless `spaces_between_special_tokens` is false.
    spaces_special_tokens: bool = False
    #: Older releases end with `tool_calls` where a limit has cut a call off.
    hides_limit: bool = False
    #: A request can switch the reasoning parser on although the server has it off.
    parser_is_optional: bool = False
    #: Where a choice names the stop string that ended it.
    stop_key: str | None = None
    #: It ends a reply at a stop string without saying which, or that it did.
    hides_stop_string: bool = False
    #: It reads `reasoning_effort` itself, to decide whether a grammar waits for a thought.
    reads_effort: bool = False
    #: Any other request may end the generation that is under way.
    serves_one_at_a_time: bool = False
    #: The forms of past reasoning that it does not hand to a template, each with the form to send instead.
    history_forms: Mapping[str | None, str] = field(default_factory=lambda: {PART: INLINE})
    #: Its tool parser brings a grammar for `strict`, if it enforces grammars at all.
    binds_strict_calls: bool = True
    grammar_engine: Engine = "xgrammar"
    #: Its reasoning parser holds any grammar back until the thought has ended, the proxy's own too.
    parser_delays_grammars: bool = False
    advice: Advice = Advice()


class Ability(StrEnum):
    """What a probe has shown a server to do for one model."""

    RENDERS = "renders prompts"
    RENDERS_ALIKE = "renders prompts as the local template does"
    TOKENIZES = "tokenizes text"
    RETURNS_PROMPT = "returns the prompt with the reply"
    GIVES_RAW_TEXT = "gives raw text on request"
    GIVES_TOKEN_IDS = "gives the ids of the tokens beside its own parse"
    FINDS_UNMARKED_THOUGHTS = "splits off thoughts that the model begins with no marker"
    PARSES_CALLS = "parses tool calls"
    PARSES_CALLS_ALWAYS = "takes calls out of the text also without tools"
    ENFORCES_GRAMMARS = "keeps the model to a grammar of the proxy's"
    IGNORES_GRAMMARS = "accepts a grammar, and lets the model write what it likes"
    BINDS_EVERY_CALL = "has a grammar also for calls that are neither strict nor forced"
    HIDES_UNCALLABLE_TOOLS = "leaves the tools out of the prompt under tool_choice none"
    FORCES_A_CALL = "enforces tool_choice required"
    FORCES_NAMED_CALL = "enforces a named tool_choice"
    TAKES_REQUIRED_CHOICE = "accepts tool_choice required"
    TAKES_NAMED_CHOICE = "accepts a named tool_choice"
    READS_GUIDED_FIELDS = "reads guided_json and its kin"
    HAS_BUDGET = "has a thinking budget"
    BUDGETS_EVERY_CHAT = "applies a thinking budget of the operator's, on its chat route alone"
    OVERRULES_BUDGETS = "prefers that budget to a request's"
    TAKES_KWARGS = "takes chat_template_kwargs"
    TAKES_TOKEN_IDS = "takes a prompt as token ids"
    CONTINUES = "continues a turn"
    CONTINUES_WITH_MEDIA = "continues a turn with media"


@dataclass(frozen=True)
class ParserSample:
    """Where the server put the first token after one kind of prompt."""

    state: PromptState
    with_kwargs: bool
    as_reasoning: bool


@dataclass(frozen=True)
class ShownState:
    """How a prompt that nobody can render ends, going by what the model writes after it."""

    state: PromptState = PromptState.UNDECIDED
    dialect: Dialect | None = None
    has_thought: bool = False


@dataclass(frozen=True)
class Facts:
    """What has been learned of one model on one server. A later probe replaces it whole."""

    card: Card
    #: The path under which a router such as llama-swap offers this model's own server.
    prefix: str = ""
    profile: Profile = field(default_factory=Profile)
    #: An ability that is missing here has not been probed.
    abilities: Mapping[Ability, bool] = field(default_factory=dict)
    #: Whether the server's reasoning parser is on; None if that is not known.
    parses: bool | None = None
    parser_samples: tuple[ParserSample, ...] = ()
    #: Without a template, by `PromptSetting.key`: what probes have shown, and where replies showed otherwise.
    probed_states: Mapping[str, ShownState] = field(default_factory=dict)
    corrected_states: Mapping[str, ShownState] = field(default_factory=dict)
    #: The tokens that `skip_special_tokens` removes, by id; None without the tokenizer's files.
    special_tokens: Mapping[int, str] | None = None
    #: The tokens of `spelling.SEPARATOR`, and whether the local tokenizer decodes as the server's does.
    separator: tuple[int, ...] = ()
    decodes_locally: bool = False
    #: What the server's tokenizer puts before any text.
    leading_tokens: tuple[int, ...] = ()
    #: The `system_fingerprint` of a server that sends it only at the very end of a stream.
    fingerprint: str | None = None

    def can(self, ability: Ability) -> bool:
        return self.abilities.get(ability, False)

    def may(self, ability: Ability) -> bool:
        """Like `can`, but true while that is not known."""
        return self.abilities.get(ability, True)

    def updated(self, findings: "Findings") -> "Facts":
        abilities = {name: bool(value) for name, value in findings.items() if isinstance(name, Ability)}
        others = {name: value for name, value in findings.items() if not isinstance(name, Ability)}
        if "probed_states" in others:  # probes of several settings run side by side
            others["probed_states"] = {**self.probed_states, **others["probed_states"]}
        return replace(self, abilities={**self.abilities, **abilities}, **others)


#: A probe's result: whether the server has an `Ability`, or new values for fields of `Facts`.
Findings = dict[Ability | str, Any]
