"""What is known of a server and of its models, as frozen values that can be written to JSON."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from ...parsers import PromptState
from ...templates.history import INLINE
from ...templates.probes import EFFORTS
from ...templates.profile import Profile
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
        aliases = entry["aliases"] if isinstance(entry.get("aliases"), list) else ()
        return cls(entry["id"], owner, root, parent, tuple(map(str, aliases)), isinstance(entry.get("status"), dict))


@dataclass(frozen=True)
class Advice:
    """What `doctor` tells the operator to do."""

    parser_off: str = "switch the server's reasoning parser off"
    parser_on: str = "switch on the server's reasoning parser for this model"
    keep_markers: str = "make the server keep special tokens"
    tools_on: str = "switch on the server's tool calling for this model"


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
    continuation_fields: Json | None = None
    #: A whole response repeats the text that it continues.
    repeats_prefill: bool = False
    #: With several choices, a stream ends with one usage chunk for each.
    usage_per_choice: bool = False
    #: A request can switch the reasoning parser on although the server has it off.
    parser_is_optional: bool = False
    #: Where a choice names the stop string that ended it.
    stop_key: str | None = None
    #: It ends a reply at a stop string without saying which, or that it did.
    hides_stop_string: bool = False
    #: How a thought reaches a template that reads it from a content part.
    thought_part: str = INLINE
    advice: Advice = Advice()


class Ability(StrEnum):
    """What a probe has shown a server to do for one model."""

    RENDERS = "renders prompts"
    TOKENIZES = "tokenizes text"
    RETURNS_PROMPT = "returns the prompt with the reply"
    GIVES_RAW_TEXT = "gives raw text on request"
    HAS_BUDGET = "has a thinking budget"
    TAKES_KWARGS = "takes chat_template_kwargs"
    TAKES_TOKEN_IDS = "takes a prompt as token ids"
    CONTINUES = "continues a turn"
    CONTINUES_WITH_MEDIA = "continues a turn with media"


@dataclass(frozen=True)
class Filing:
    """Where the server put the first token after one kind of prompt."""

    state: PromptState
    with_kwargs: bool
    as_reasoning: bool


@dataclass(frozen=True)
class Facts:
    """What has been learned of one model on one server. A later probe replaces it whole."""

    card: Card
    #: The path under which a switchboard offers this model's own server.
    prefix: str = ""
    profile: Profile = field(default_factory=Profile)
    #: An ability that is missing here has not been probed.
    abilities: Mapping[Ability, bool] = field(default_factory=dict)
    #: Whether the server's reasoning parser is on; None if that is not known.
    parses: bool | None = None
    filings: tuple[Filing, ...] = ()
    #: The tokens that `skip_special_tokens` removes, by id; None without the tokenizer's files.
    special_tokens: Mapping[int, str] | None = None
    #: The start and end markers that have a token of their own, by id.
    marker_ids: Mapping[int, str] = field(default_factory=dict)
    #: What the server's tokenizer puts before any text.
    leading_tokens: tuple[int, ...] = ()

    def can(self, ability: Ability) -> bool:
        return self.abilities.get(ability, False)
