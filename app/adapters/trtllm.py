"""trtllm-serve. It renders no prompt for us, refuses unknown fields, and its parser cannot be switched off."""

from typing import Self

from ...parsers import PromptState
from ...parsers.rejoin import Habits
from ...templates.messages import has_media, sketch
from ...templates.prefill import Prefill
from ..jsonio import Json, dig
from ..transport.lookups import Lookups
from . import constraints, fields, parser_probe
from .base import Adapter, token_list
from .facts import Ability, Advice, Traits
from .reading import Reading

_INTO_A_THOUGHT = 4  # tokens
_TOOL_FIELDS = ("name", "description", "parameters", "strict")
_TOKENIZE = "/_internal/tokenize"


class TrtllmServe(Adapter):
    traits = Traits(
        name="trtllm-serve",
        owner="tensorrt_llm",
        efforts=("low", "medium", "high"),  # the levels that every version takes
        stop_key="stop_reason",
        advice=Advice(
            parser_off="start trtllm-serve without --reasoning_parser",
            parser_on="start trtllm-serve with the --reasoning_parser for this model",
            tools_on="start trtllm-serve with the --tool_parser for this model",
        ),
    )

    async def tokenize(self, ask: Lookups, text: str) -> list[int] | None:
        tokens, leading = token_list(await ask.post(_TOKENIZE, {"prompt": text})), list(self.facts.leading_tokens)
        return tokens[len(leading) :] if tokens and tokens[: len(leading)] == leading else tokens

    async def study_routes(self, ask: Lookups) -> Self:
        leading = token_list(await ask.post(_TOKENIZE, {"prompt": ""}))
        return self.with_ability(Ability.TOKENIZES, leading is not None).with_facts(leading_tokens=tuple(leading or ()))

    async def study_parser(self, ask: Lookups) -> Self:
        if self._is_harmony:
            return self.with_facts(parses=True)
        adapter = await super().study_parser(ask)
        # Only newer versions take a budget, and only with a reasoning parser.
        has_budget = await ask.generate(self.probe(max_tokens=1, thinking_token_budget=1)) is not None
        parses = adapter.facts.parses
        if not parses and (undecided := self.profile.setting_for(PromptState.UNDECIDED)):
            parses = parser_probe.has_reasoning(await ask.generate(self.probe(undecided, max_tokens=_INTO_A_THOUGHT)))
        return adapter.with_facts(parses=parses).with_ability(Ability.HAS_BUDGET, has_budget and parses)

    def history_form(self) -> str | None:
        return "reasoning" if self._is_harmony else super().history_form()

    def set_budget(self, body: Json, tokens: int) -> bool:
        if has_budget := self.facts.can(Ability.HAS_BUDGET):
            body["thinking_token_budget"] = tokens
        return has_budget

    def prepare(self, body: Json, prefill: Prefill | None, *, reads_calls: bool) -> Reading:
        habits = parser_probe.habits(self.facts, body)
        if prefill:  # its parser sees no prompt then, and may begin inside a thought or not
            habits = Habits(misfiles_closed=prefill.closed and habits.splits_open)
        return Reading(habits=habits, noise=self.keep_markers(body, with_calls=reads_calls))

    def delays_grammar(self, body: Json) -> bool:
        return bool(self.facts.parses)

    def loses_order(self, body: Json) -> bool:
        """Without a reasoning parser, its tool parser reads the thought too, and may drop all after a draft."""
        return bool(self.profile.dialect) and not (self.facts.parses or fields.forces_call(body))

    def can_continue(self, body: Json) -> bool:
        """Token ids bar a forced call. With a parser, a grammar would force another thought."""
        forces_thought = self.facts.parses and constraints.constraint_of(body)
        return not (self._is_harmony or fields.forces_call(body) or forces_thought or has_media(body["messages"]))

    async def continue_turn(self, ask: Lookups, body: Json, prefill: Prefill) -> Json | None:
        """It takes a whole prompt as token ids."""
        template = self.template
        if not (template and template.checkpoint.whole_prompt and self.counts_tokens and self.can_continue(body)):
            return None
        if not (prompt := await template.render(_with_null_fields(sketch(body, shorten=False)))):
            return None
        tokens = await self.encode(ask, prompt + prefill.text(prompt, self.profile))
        return body | {"prompt_token_ids": tokens} if tokens else None

    @property
    def _is_harmony(self) -> bool:
        """For gpt-oss it has a renderer and a parser of its own, which always begins in a message's header."""
        return bool(self.profile.dialect and "<|channel|>analysis" in self.profile.dialect.starts)


def _with_null_fields(request: Json) -> Json:
    """The request as the server hands it to the template."""
    tools = request.get("tools")
    if not (isinstance(tools, list) and all(isinstance(dig(tool, "function"), dict) for tool in tools)):
        return request
    blank = dict.fromkeys(_TOOL_FIELDS)
    return request | {"tools": [{"type": "function", "function": blank | tool["function"]} for tool in tools]}
