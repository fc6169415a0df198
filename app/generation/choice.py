"""One choice's way through a turn: its decoder, its stages, and how it ended."""

from functools import lru_cache

from ...parsers.dialects import candidates
from ...parsers.splitter import REASONING
from ..adapters import Adapter, fields
from ..jsonio import Json
from ..models.model import Prompt
from ..planning.plan import Plan
from .decoder import Decoder
from .events import Ending, Update
from .stages.base import Stage
from .stages.budget import Budget, LoopBreaker
from .stages.calls import Calls
from .stages.deferred_answer import DeferredAnswer
from .stages.hiding import Hiding
from .stages.misreads import Misreads
from .stages.record import Record
from .stages.second_opinion import SecondOpinion
from .stages.stops import Stops

_ENDED_BY_MODEL = ("stop", "tool_calls", "function_call")


class Choice:
    """`take` reads each of its deltas. If that leaves it paused, `go_on` prepares it for the next request."""

    def __init__(self, index: int, plan: Plan, adapter: Adapter, prompt: Prompt, decoder: Decoder) -> None:
        self.index, self.decoder, self._plan, self._adapter = index, decoder, plan, adapter
        self.ending: Ending | None = None
        self.finish: str | None = None
        self.repairs: set[str] = set()
        #: What it has used by running usage: in all, and for its thought.
        self.tokens = self.thought_tokens = 0
        self._earlier_tokens = 0  # in the requests before this one
        #: The upstream has ended its present request, so there is nothing to cancel.
        self.upstream_is_done = False

        self.record = Record(keeps_thought=plan.wants_usage or plan.intervenes or bool(plan.body.get("tools")))
        may_be_misread = prompt.source == "local" and prompt.dialect and not decoder.constraint
        self.misreads = Misreads(prompt) if may_be_misread else None
        self._stages = [
            *self._second_opinion(),
            *_interventions(plan, adapter, decoder),
            Calls(plan.calls),
            self.record,
        ]
        if self.misreads:
            self._stages.append(self.misreads)
        if plan.hidden:
            self._stages.append(Hiding([end for dialect in candidates(prompt.dialect) for end in dialect.ends]))

    @property
    def only_splits(self) -> bool:
        """Whether plain text would now meet nothing but the splitter and the record."""
        is_under_way = not self.ending and (self.record.thought_at or self.record.answer_at or self.decoder.in_call)
        return bool(is_under_way) and self.decoder.is_direct and not any(s.needs_every_token for s in self._stages)

    @property
    def notable(self) -> frozenset[str]:
        """The characters that keep text from being plain for the decoder's filters or for a stage."""
        return _union(self.decoder.notable, *self._notable_to_stages)

    def is_plain_token(self, text: str) -> bool:
        """Whether one token is plain although it has a `notable` character, as the `[` in a line of code may be."""
        return self.decoder.is_plain_token(text) and _union(*self._notable_to_stages).isdisjoint(text)

    @property
    def _notable_to_stages(self) -> list[frozenset[str]]:
        return [] if self.decoder.in_call else [stage.notable for stage in self._stages]

    def servers_arguments(self, index: str) -> list[str]:
        """Where the fragments of one of the server's own calls are gathered."""
        first = self._stages[0]
        return first.fragments_of(index) if isinstance(first, SecondOpinion) else []

    def take(self, envelope: Json, choice: Json, request_tokens: int | None = None) -> Update:
        """`request_tokens` is what running usage says that the choice has used in this request."""
        whole, finish = "delta" not in choice, choice.pop("finish_reason", None)
        message = choice.pop("message" if whole else "delta", None)
        choice["index"] = self.index
        update = Update(envelope, choice, message if isinstance(message, dict) else {}, [])
        complete = finish in _ENDED_BY_MODEL and not self._adapter.ended_by_request(self.decoder.request.body, choice)
        self.upstream_is_done = whole or bool(finish)
        self.decoder.feed(update, whole=whole, last=self.upstream_is_done, turn_ended=complete)
        if request_tokens is not None:
            self._count(update, self._earlier_tokens + request_tokens)
        if self.upstream_is_done:
            update.finish, update.ending = finish, Ending.FINISHED
            update.stop_string = self._adapter.stop_string(choice)
            update.pieces += self.decoder.flush(complete=complete)
        return self._through_stages(update)

    def end(self, envelope: Json, finish: str | None = None) -> Update:
        """End the choice where the upstream did not: with a finish reason of the proxy's own, or as broken."""
        update = Update(envelope, {"index": self.index}, {}, [], finish)
        update.ending = Ending.STOPPED if finish else Ending.BROKEN
        self.decoder.feed(update, whole=False, last=True)
        update.pieces += self.decoder.flush(complete=False)
        return self._through_stages(update)

    def go_on(self, decoder: Decoder) -> None:
        self.decoder, self.ending, self._earlier_tokens = decoder, None, self.tokens
        self._stages[:0] = self._second_opinion()

    def _second_opinion(self) -> list[Stage]:
        calls, decoder = self._plan.calls, self.decoder
        server_parses = decoder.recovery and fields.offers_tools(decoder.request.body)
        return [SecondOpinion(calls)] if calls and server_parses else []

    def _count(self, update: Update, tokens: int) -> None:
        if update.thinking or any(piece.kind is REASONING for piece in update.pieces):
            self.thought_tokens += tokens - self.tokens
        self.tokens = tokens

    def _through_stages(self, update: Update) -> Update:
        update.tokens, update.thought_tokens = self.tokens, self.thought_tokens
        for stage in self._stages:
            stage.feed(update)
            if update.ending:
                stage.flush(update)
        if update.ending:
            self.ending, self.finish = update.ending, update.finish
            self._note_repairs()
            self._stages = [stage for stage in self._stages if not stage.ends_with_thought]
        return update

    def _note_repairs(self) -> None:
        self.repairs.update(stage.repair for stage in self._stages if stage.repair)
        if self.decoder.overruled:
            self.repairs.add("server_overruled")
        if self.record.thought_at and not self.decoder.server_split:
            self.repairs.add("split")


@lru_cache(maxsize=256)
def _union(*sets: frozenset[str]) -> frozenset[str]:
    """Streams share the result, which so stays in the processor's cache."""
    return frozenset().union(*sets)


def _interventions(plan: Plan, adapter: Adapter, decoder: Decoder) -> list[Stage]:
    """The stages that may end the choice. They come first, so that the others see only what is delivered."""
    stages: list[Stage] = []
    if plan.budget is not None:
        stages.append(Budget(plan.budget, decoder.held_thought, plan.last_words))
    if plan.breaks_loops:
        stages.append(LoopBreaker(decoder.held_thought, plan.last_words))
    if plan.call_opening and plan.calls:
        stages.append(DeferredAnswer("forced_call", plan.calls.only))
    elif plan.answer_constraint:
        stages.append(DeferredAnswer("thought_before_schema"))
    if plan.stops:
        keep_stop = fields.keeps_stop_string(plan.body)
        key, opener = adapter.traits.stop_key, plan.calls.stop_before_call if plan.calls else ""
        stages.append(Stops(plan.stops, keep_stop=keep_stop, min_tokens=plan.min_tokens, key=key, call_opener=opener))
    return stages
