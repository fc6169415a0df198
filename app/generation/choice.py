"""One choice's way through a turn: its reader and decoder, its stages, and how it ended."""

from ...parsers import Kind
from ...parsers.dialects import candidates
from ...parsers.splitter import ANSWER, CALL, REASONING
from ..jsonio import Json
from ..models.prompt import Prompt
from ..planning.plan import Plan
from .decoder import Decoder
from .events import Ending, Update
from .sources import Delta, Reading, TextReader
from .stages.base import Stage
from .stages.budget import Budget, LoopBreaker
from .stages.calls import Calls
from .stages.deferred_answer import DeferredAnswer
from .stages.hiding import Hiding
from .stages.misreads import Misreads
from .stages.record import Record
from .stages.stops import Stops


class Choice:
    """`take` reads each of its deltas. If that leaves it paused, `go_on` prepares it for the next request."""

    def __init__(self, index: int, plan: Plan, reading: Reading, prompt: Prompt, reader: TextReader) -> None:
        self.index, self.reader, self._plan = index, reader, plan
        self.decoder = Decoder(plan, reading, prompt)
        self.ending: Ending | None = None
        self.finish: str | None = None
        self.repairs: set[str] = set()
        #: What it has used by running counts: in all, and for its thought.
        self.tokens = self.thought_tokens = 0
        #: The same in a stream's chunks, which need no help from the server.
        self.chunks = self.thought_chunks = 0
        self._earlier_tokens = 0  # in the requests before this one
        #: The upstream has ended its present request, so there is nothing to cancel.
        self.upstream_is_done = False

        self.record = Record(keeps_thought=plan.keeps_thought)
        self.misreads = Misreads(prompt) if prompt.may_be_wrong and not reading.has_format else None
        self._stages = [*_interventions(plan, reading, self.decoder), Calls(plan.calls), self.record]
        if self.misreads:
            self._stages.append(self.misreads)
        if plan.hidden:
            self._stages.append(Hiding(candidates(prompt.dialect)))

    def take(self, envelope: Json, entry: Json, delta: Delta, request_tokens: int | None) -> Update:
        """`request_tokens` is what running counts say that the choice has used in this request."""
        entry["index"] = self.index
        update = self._decoded(envelope, entry, delta)
        chunks = int(not delta.is_whole and any((delta.text, delta.reasoning, delta.calls)))
        if chunks or request_tokens is not None:
            is_thought = update.thinking or any(piece.kind is REASONING for piece in update.pieces)
            self._count(chunks, request_tokens, is_thought=is_thought)
        self.upstream_is_done = delta.is_last
        if self.upstream_is_done:
            update.finish, update.ending, update.stop_string = delta.finish, Ending.FINISHED, delta.stop_string
            update.pieces += self.decoder.flush(complete=delta.ends_turn)
        return self._through_stages(update)

    def end(self, envelope: Json, finish: str | None = None) -> Update:
        """End the choice where the upstream did not: with a finish reason of the proxy's own, or as broken."""
        update = self._decoded(envelope, {"index": self.index}, self.reader.flush())
        update.finish, update.ending = finish, Ending.STOPPED if finish else Ending.BROKEN
        update.pieces += self.decoder.flush(complete=False)
        return self._through_stages(update)

    def go_on(self, reading: Reading, prompt: Prompt, reader: TextReader) -> None:
        self.reader, self.decoder = reader, Decoder(self._plan, reading, prompt)
        self.ending, self._earlier_tokens = None, self.tokens

    # For the fast path

    @property
    def plain_kind(self) -> Kind:
        """What a plain word would now be."""
        return REASONING if self.decoder.splitter.thinking else CALL if self.decoder.in_call else ANSWER

    def allowance(self, kind: Kind) -> int:
        """How many bytes of plain text may go by unseen."""
        return 0 if self.ending or self.decoder.holds_text else min(stage.allowance(kind) for stage in self._stages)

    def notable(self, kind: Kind) -> str | None:
        """A pattern for the text that is not plain for the reader, the splitter or a stage. None if no text is."""
        patterns = [self.reader.notable, "" if self.decoder.in_call else self.decoder.splitter.notable]
        if None in patterns:
            return None
        return "|".join(filter(None, patterns + [stage.notable(kind) for stage in self._stages]))

    def catch_up(self, kind: Kind, text: str, events: int, request_tokens: int | None) -> None:
        """`text` has gone by unseen."""
        self.reader.passed(events)
        self._count(events, request_tokens, is_thought=kind is REASONING)
        if not self.decoder.in_call:  # an argument's words are still with the splitter
            self.decoder.splitter.passed(text)
            for stage in self._stages:
                stage.passed(kind, text)

    def _decoded(self, envelope: Json, entry: Json, delta: Delta) -> Update:
        was_answering = self.decoder.splitter.answering
        update = Update(envelope, entry, delta.others, self.decoder.feed(delta), was_answering=was_answering)
        update.thinking = self.decoder.splitter.thinking
        return update

    def _count(self, chunks: int, request_tokens: int | None, *, is_thought: bool) -> None:
        tokens = self.tokens if request_tokens is None else self._earlier_tokens + request_tokens
        if is_thought:
            self.thought_tokens += tokens - self.tokens
            self.thought_chunks += chunks
        self.tokens = tokens
        self.chunks += chunks

    def _through_stages(self, update: Update) -> Update:
        update.tokens, update.thought_tokens = self.tokens, self.thought_tokens
        for stage in self._stages:
            stage.feed(update)
            if update.ending:
                stage.flush(update)
        if update.ending:
            self.ending, self.finish = update.ending, update.finish
            self._note_repairs()
        if update.ending is Ending.PAUSED:
            self._stages = [stage for stage in self._stages if not stage.ends_with_thought]
        return update

    def _note_repairs(self) -> None:
        self.repairs |= {stage.repair for stage in self._stages if stage.repair}
        if self.decoder.rejoiner.overruled:
            self.repairs.add("server_overruled")
        if self.record.thought_at and not self.decoder.server_split:
            self.repairs.add("split")


def _interventions(plan: Plan, reading: Reading, decoder: Decoder) -> list[Stage]:
    """The stages that may end the choice. They come first, so that the others see only what is delivered."""
    stages: list[Stage] = []
    if plan.budget is not None:
        stages.append(Budget(plan.budget, decoder.held_thought, plan.last_words))
    if plan.breaks_loops:
        stages.append(LoopBreaker(decoder.held_thought, plan.last_words))
    if plan.calls and plan.enforces_call:
        stages.append(DeferredAnswer("forced_call", plan.calls.only))
    elif plan.answer_constraint:
        stages.append(DeferredAnswer("thought_before_schema"))
    if plan.stops:
        opener = plan.calls.stop_before_call if plan.calls else ""
        keep_stop, key = plan.keeps_stop_string, reading.stop_key
        stages.append(Stops(plan.stops, keep_stop=keep_stop, min_tokens=plan.min_tokens, key=key, call_opener=opener))
    return stages
