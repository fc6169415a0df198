"""How each model family marks its thoughts, as data."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """One family's markers. Each tuple lists alternatives, the usual spelling first; the longest match wins."""

    starts: tuple[str, ...]
    ends: tuple[str, ...]
    answer_starts: tuple[str, ...] = ()
    answer_ends: tuple[str, ...] = ()
    #: Text between blocks that neither opens nor closes one.
    headers: tuple[str, ...] = ()
    #: A start marker opens another thought even after the answer has begun.
    reopens: bool = False
    #: The output is a series of messages, and an end marker ends any of them.
    channels: bool = False
    #: The output begins as reasoning although nothing is prefilled.
    begins_open: bool = False
    #: The turn's header, where the template writes the first words of the thought after it.
    leads_in_after: str = ""
    #: What is left of a start marker when the model omits its token. It opens a thought only at the output's
    #: start, and only if an end marker follows.
    bare_starts: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not self.starts or not self.ends:
            raise ValueError("a dialect needs a start marker and an end marker")
        if any(not marker or marker != marker.strip() for marker in self.markers):
            raise ValueError("a marker cannot be empty, or begin or end with whitespace")
        if not all(start.strip() for start in self.bare_starts):
            raise ValueError("a bare start marker cannot be blank")
        if set(self.starts) & set(self.ends):
            raise ValueError("the start marker and the end marker must differ")

    @property
    def start(self) -> str:
        return self.starts[0]

    @property
    def end(self) -> str:
        return self.ends[0]

    @property
    def markers(self) -> tuple[str, ...]:
        return self.starts + self.ends + self.answer_starts + self.answer_ends + self.headers


@dataclass(frozen=True)
class Family:
    """A row of the table."""

    name: str
    dialect: Dialect
    #: A template that holds all of these belongs to the family, whatever probing makes of it.
    signs: tuple[str, ...] = ()
    #: No ordinary answer begins with these markers, so they are recognised even without a template.
    well_known: bool = True


def pair(start: str, end: str) -> Dialect:
    return Dialect(starts=(start,), ends=(end,))


def _wrapped(start: str, end: str, answer_start: str, *answer_ends: str) -> Dialect:
    return Dialect(starts=(start,), ends=(end,), answer_starts=(answer_start,), answer_ends=answer_ends)


THINK = pair("<think>", "</think>")

FAMILIES = (
    Family("think tags", THINK),
    Family("MiniMax M3", pair("<mm:think>", "</mm:think>")),
    Family("Seed-OSS", pair("<seed:think>", "</seed:think>")),
    Family("Hy3", pair("<think:opensource>", "</think:opensource>")),
    Family("EXAONE Deep", pair("<thought>", "</thought>")),
    Family("Mistral", pair("[THINK]", "[/THINK]")),
    Family("Apertus", pair("<|inner_prefix|>", "<|inner_suffix|>")),
    Family("ERNIE 5.5", pair("<ernie:think>", "</ernie:think>")),
    Family("Kimi VL", pair("◁think▷", "◁/think▷")),
    Family("PLaMo 3", pair("<|plamo:begin_think:plamo|>", "<|plamo:end_think:plamo|>")),
    Family("Ergo", pair("<ctrl1>", "<ctrl2>")),
    Family(
        "K2-Horizon",  # the effort level picks the pair
        Dialect(
            starts=("<ifm|think>", "<ifm|think_fast>", "<ifm|think_faster>"),
            ends=("</ifm|think>", "</ifm|think_fast>", "</ifm|think_faster>"),
        ),
    ),
    Family(
        "Gemma 4",  # some parsers swallow the channel's name
        Dialect(
            starts=("<|channel>thought", "<|channel>"), ends=("<channel|>",), reopens=True, bare_starts=("thought\n",)
        ),
        signs=("<|channel>thought", "<channel|>"),
    ),
    Family(
        "Cohere",
        Dialect(
            starts=("<|START_THINKING|>",),
            ends=("<|END_THINKING|>",),
            answer_starts=("<|START_RESPONSE|>", "<|START_TEXT|>"),
            answer_ends=("<|END_RESPONSE|>", "<|END_TEXT|>"),
        ),
    ),
    Family(
        "Kimi K3",
        _wrapped(
            "<|open|>think<|sep|>",
            "<|close|>think<|sep|>",
            "<|open|>response<|sep|>",
            "<|close|>response<|sep|>",
            "<|close|>message<|sep|>",
        ),
        signs=("<|open|>think<|sep|>",),
    ),
    Family(
        "Hunyuan A13B",
        _wrapped("<think>", "</think>", "<answer>", "</answer>"),
        signs=("<think>", "<|extra_0|>"),
        well_known=False,
    ),
    Family(
        "Granite 3.3",
        _wrapped("<think>", "</think>", "<response>", "</response>"),
        signs=("<think>", "<response></response>"),
        well_known=False,
    ),
    Family(
        "ERNIE 4.5",
        _wrapped("<think>", "</think>", "<response>", "</response>"),
        signs=("<think>", "<response>\n", "\n</response>"),
        well_known=False,
    ),
    Family(
        "KAT",  # it first judges whether to think
        Dialect(
            starts=("<judge>", "<think>"),
            ends=("</judge>", "</think>"),
            answer_starts=("<answer>",),
            answer_ends=("</answer>",),
            headers=("<think_off>", "<think_on>"),
        ),
        signs=("<judge>", "<think_off>"),
        well_known=False,
    ),
    Family(
        "Granite 3.2",
        Dialect(
            starts=("Here is my thought process:", "Here's my thought process:"),
            ends=("Here is my response:", "Here's my response:"),
        ),
        signs=("Here is my thought process:",),
        well_known=False,
    ),
    Family(
        "Apriel",
        Dialect(
            starts=("Here are my reasoning steps:",),
            ends=("[BEGIN FINAL RESPONSE]",),
            answer_ends=("[END FINAL RESPONSE]", "<|end|>"),
            begins_open=True,
        ),
        signs=("[BEGIN FINAL RESPONSE]",),
        well_known=False,
    ),
    Family(
        "Harmony",  # gpt-oss, llm-jp, Beam
        Dialect(
            starts=("<|channel|>analysis<|message|>", "<|channel|>analysis"),
            ends=("<|end|>",),
            answer_starts=("<|channel|>final<|message|>", "<|channel|>commentary<|message|>", "<|channel|>final"),
            answer_ends=("<|end|>", "<|return|>"),
            headers=("<|start|>assistant", "<|message|>", "<|constrain|>json", "<|constrain|>JSON", "json<|message|>"),
            reopens=True,
            channels=True,
        ),
        signs=("<|channel|>analysis", "<|message|>"),
    ),
    Family(
        "Muse",
        Dialect(
            starts=("to=self<|message|>",),
            ends=("<|eom|>",),
            answer_starts=("to=user<|message|>", "to=commentary<|message|>"),
            answer_ends=("<|eom|>", "<|eot|>"),
            headers=("<|start|>assistant", "<|message|>"),
            reopens=True,
            channels=True,
        ),
        signs=("to=self<|message|>",),
    ),
    Family(
        "Solar Open",
        Dialect(
            starts=("<|think|>",),
            ends=("<|end|>",),
            answer_starts=("<|content|>",),
            answer_ends=("<|end|>", "<|flush|>"),
            headers=("<|begin|>assistant",),
            reopens=True,
            channels=True,
        ),
        signs=("<|begin|>assistant", "<|think|>"),
    ),
    Family(
        "Inkling",
        Dialect(
            starts=("<|content_thinking|>",),
            ends=("<|end_message|>",),
            answer_starts=("<|content_text|>",),
            answer_ends=("<|end_message|>", "<|content_model_end_sampling|>"),
            headers=("<|message_model|>", "<|content_model_end_sampling|>"),
            reopens=True,
            channels=True,
        ),
        signs=("<|content_thinking|>",),
    ),
)

WELL_KNOWN = tuple(family.dialect for family in FAMILIES if family.well_known)


def candidates(dialect: Dialect | None) -> tuple[Dialect, ...]:
    """The dialects to watch for: the model's own, or every well-known one while that is unknown."""
    return (dialect,) if dialect else WELL_KNOWN
