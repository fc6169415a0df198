"""One choice's way through a turn: what the plan does to its text, and what is counted."""

import time

from ...parsers import Piece
from ...parsers.dialects import candidates
from ...parsers.filters import StopFilter
from ...parsers.splitter import ANSWER, CALL, REASONING, RETRACTION
from ...parsers.transcript import Transcript
from ..jsonio import Json, dig
from ..planning.plan import Plan
from .decoder import Decoder
from .events import CallPart, Update
from .stages.hiding import Hider, hide_envelope
from .stages.misreads import MisreadWatch

_ENDED_BY_MODEL = ("stop", "tool_calls", "function_call")


class Lane:
    """`take` reads each chunk of a leg. If that leaves the lane `paused`, `go_on` starts the next leg."""

    def __init__(self, index: int, plan: Plan, decoder: Decoder) -> None:
        self.index, self.decoder, self._plan = index, decoder, plan
        #: `closed`: this leg has no more for the choice. `cut_short`: the proxy made it so.
        self.closed = self.paused = self.cut_short = False
        self.thought = Transcript()
        self.thought_at = self.answer_at = 0.0
        self.repairs: set[str] = set()
        #: By running usage: in all legs, in the legs before this one, and in the thought.
        self.tokens = self._earlier_tokens = self.thought_tokens = 0

        prompt = decoder.prompt
        is_suspect = prompt.source == "local" and prompt.dialect and not decoder.constraint
        self.misreads = MisreadWatch(prompt) if is_suspect else None
        self._hider = Hider(tuple(end for d in candidates(prompt.dialect) for end in d.ends)) if plan.hidden else None
        keep_stop = bool(plan.body.get("include_stop_str_in_output"))
        self._stops = StopFilter(plan.stops, keep_stop=keep_stop) if plan.stops else None
        self._budget, self._defers = plan.budget, bool(plan.answer_constraint)
        self._keeps_thought = plan.wants_usage or plan.intervenes
        self._calls = 0  # delivered
        self._open_calls: dict[int, tuple[int, object]] = {}  # the upstream's index -> our number, and the id
        self._only_splits = False

    def go_on(self, decoder: Decoder) -> None:
        self.decoder, self._earlier_tokens = decoder, self.tokens
        self.closed = self.paused = self._defers = False
        self._budget = None

    def take_token(self, envelope: Json, choice: Json) -> Update | None:
        """The short way for a delta of raw text alone, while nothing but splitting is asked for. None: use `take`."""
        delta = choice.get("delta")
        if not self._only_splits or type(delta) is not dict or choice.get("finish_reason"):
            return None
        text = delta.get("content")
        if type(text) is not str or (len(delta) > 1 and sum(map(bool, delta.values())) > bool(text)):
            return None
        del choice["delta"]
        update = Update(envelope, choice, {}, self.decoder.rejoiner.splitter.feed(text))
        self._note(update.pieces)
        return update

    def take(self, envelope: Json, choice: Json, leg_tokens: int | None) -> Update:
        """`leg_tokens` is what running usage says that the choice has used in this leg, if it is being counted."""
        whole, finish, rejoiner = "delta" not in choice, choice.pop("finish_reason", None), self.decoder.rejoiner
        message = choice.pop("message" if whole else "delta", None)
        message = message if isinstance(message, dict) else {}
        was_answering = rejoiner.splitter.answering
        update = Update(
            envelope, choice, message, self.decoder.decode(message, whole=whole, last=whole or bool(finish))
        )
        if leg_tokens is not None:
            before, self.tokens = self.tokens, self._earlier_tokens + leg_tokens
            self.thought_tokens += (self.tokens - before) * self._is_thought(update)
        if finish or whole:
            update.stop_string = self._plan.model.upstream.stop_string(choice)
            self._end(update, finish, complete=finish in _ENDED_BY_MODEL and update.stop_string is None)
        elif self._budget is not None and self.thought_tokens >= self._budget and rejoiner.splitter.thinking:
            self._pause_thought(update)
        self._deliver(update, was_answering)
        return update

    def flush(self, envelope: Json, finish: str | None = None) -> Update:
        """End the choice where the upstream did not."""
        update = Update(envelope, {"index": self.index}, {}, self.decoder.decode({}, whole=False, last=True))
        self.paused = self._defers = False
        self._end(update, finish, complete=False)
        self._deliver(update, was_answering=False)
        return update

    def _is_thought(self, update: Update) -> bool:
        return self.decoder.rejoiner.splitter.thinking or any(piece.kind is REASONING for piece in update.pieces)

    def _pause_thought(self, update: Update) -> None:
        """The budget is spent. A call that the thought holds is left a draft."""
        held = self.decoder.rejoiner.finish(complete=False)
        if text := "".join(piece.text for piece in held if piece.kind is REASONING).rstrip():
            update.pieces.append(Piece(REASONING, text))
        self.closed = self.paused = self.cut_short = True
        self.repairs.add("budget")

    def _end(self, update: Update, finish: str | None, complete: bool) -> None:
        update.pieces += self.decoder.rejoiner.finish(complete=complete)
        update.finish, self.closed = finish, True

    def _deliver(self, update: Update, was_answering: bool) -> None:
        """Apply to the split text what the plan asks for, and take note of it."""
        if self._defers:
            self._await_constraint(update)
        if self._stops and not 0 < self.tokens <= self._plan.min_tokens:
            self._match_stops(update, self._stops)
        if self.decoder.saw_call:
            update.pieces = [self._numbered(piece) if piece.kind is CALL else piece for piece in update.pieces]
        self._note(update.pieces)
        if self.closed:
            self._note_ending(update)
        if self._hider:
            self._hide(update, self._hider, was_answering)
        self._only_splits = self.decoder.is_direct and not (self.closed or self._stops or self._hider or self._defers)

    def _await_constraint(self, update: Update) -> None:
        """The first leg is for the thought alone. The answer is generated again, under the constraint."""
        answers = [position for position, piece in enumerate(update.pieces) if piece.kind is ANSWER]
        if any(piece.kind is CALL for piece in update.pieces):
            self._defers = False
        elif answers or update.finish == "stop":
            update.pieces = update.pieces[: answers[0]] if answers else update.pieces
            if answers:
                update.choice = {"index": self.index}  # its logprobs are of text that is dropped
            self.cut_short |= not update.finish
            update.finish, self.closed, self.paused = None, True, True
            self.repairs.add("thought_before_schema")

    def _match_stops(self, update: Update, stops: StopFilter) -> None:
        pieces = []
        for piece in update.pieces:
            if piece.kind is ANSWER:
                pieces.append(Piece(ANSWER, stops.feed(piece.text)))
            elif stops.hit is None:
                pieces += [Piece(ANSWER, stops.flush()), piece] if piece.kind is CALL else [piece]
        if stops.hit is not None:
            self.cut_short |= not self.closed
            self.closed, self.paused, update.finish, update.stop_string = True, False, "stop", stops.hit
            if key := self._plan.model.upstream.stop_key:
                update.choice[key] = stops.hit
            self.repairs.add("stop_string")
        elif self.closed:
            pieces.append(Piece(ANSWER, stops.flush()))
        update.pieces = [piece for piece in pieces if piece.text or piece.kind is CALL]

    def _numbered(self, piece: Piece) -> Piece:
        """Dropped drafts must leave no gap. Some servers give no index, or the same one to every call."""
        index, call_id, name = piece.call.get("index"), piece.call.get("id"), dig(piece.call, "function", "name")
        key = index if type(index) is int else -1
        known = self._open_calls.get(key)
        if known is None or (name and (key < 0 or call_id not in (None, "", known[1]))):
            known = self._open_calls[key] = (self._calls, call_id)
            self._calls += 1
        return Piece(CALL, "", CallPart(known[0], piece.call))

    def _hide(self, update: Update, hider: Hider, was_answering: bool) -> None:
        past_thought = was_answering or bool(self._calls and not self.closed) or not self.thought_at
        only_answer = past_thought and not self._is_thought(update)
        update.pieces = [piece for piece in update.pieces if piece.kind in (ANSWER, CALL)]
        hider.hide(update.choice, update.message, "".join(p.text for p in update.pieces), only_answer=only_answer)
        hide_envelope(update.envelope)

    def _note(self, pieces: list[Piece]) -> None:
        for piece in pieces:
            if piece.kind is REASONING:
                self.thought_at = self.thought_at or time.monotonic()
                if self._keeps_thought:
                    self.thought.add(piece.text)
            elif piece.kind is RETRACTION:
                self.thought = Transcript(str(self.thought).removesuffix(piece.text))
                self.repairs.add("unclosed_thought")
            else:
                self.answer_at = self.answer_at or time.monotonic()
            if self.misreads:
                self.misreads.see(piece)

    def _note_ending(self, update: Update) -> None:
        decoder = self.decoder
        if decoder.rejoiner.overruled:
            self.repairs.add("server_overruled")
        if self.thought_at and not decoder.saw_reasoning and not (decoder.trail and self._plan.model.upstream.parses):
            self.repairs.add("split")
        if decoder.saw_call and not self._calls and not self.paused:
            self.repairs.add("draft_call")
            update.finish = "stop" if update.finish == "tool_calls" else update.finish
