"""One choice's way through a turn: filters, rejoining, the splitter, stop strings."""

import time

from ..parsers import Piece, PromptState, Splitter
from ..parsers.dialects import candidates
from ..parsers.filters import EchoFilter, StopFilter, TokenFilter
from ..parsers.prompt import prefill_of
from ..parsers.rejoin import Rejoiner
from ..parsers.splitter import ANSWER, CALL, REASONING, RETRACTION, Constraint
from ..parsers.transcript import Transcript
from .constraints import constraint_of
from .events import CallPart, Update
from .hiding import Hider, hide_envelope
from .jsonio import Json, dig
from .model import Prompt
from .plan import Plan
from .prefill import Prefill
from .upstreams.base import Reading, Trail, forces_call

_ENDED_BY_MODEL = ("stop", "tool_calls", "function_call")


class Lane:
    """Outlives a leg: `begin` starts each one, and `take` reads each chunk of it."""

    def __init__(self, index: int, plan: Plan) -> None:
        self.index, self._plan = index, plan
        #: This leg has no more for the choice. If it is `paused`, another leg must follow.
        self.closed = self.paused = self.cut_short = False
        self.trail: Trail | None = None
        self.thought = Transcript()
        self.thought_at = self.answer_at = 0.0
        self.repairs: set[str] = set()
        self.misread: str | None = None
        #: By running usage: in all legs, in the legs before this one, and in the thought.
        self.tokens = self._earlier_tokens = self.thought_tokens = 0
        self._stops = (
            StopFilter(plan.stops, keep_stop=bool(plan.body.get("include_stop_str_in_output"))) if plan.stops else None
        )
        self._keeps_thought = plan.wants_usage or plan.intervenes
        self._calls = 0  # delivered
        self._open_calls: dict[int, tuple[int, object]] = {}  # the upstream's index -> our number, and the id
        self._saw_call = self._server_reasoned = False

    def begin(self, body: Json, reading: Reading, prompt: Prompt, prefill: Prefill | None) -> None:
        plan, upstream = self._plan, self._plan.model.upstream
        constraint: Constraint | None = constraint_of(body) or ("json" if forces_call(body) else None)
        self._defers = bool(plan.answer_constraint) and not (prefill and prefill.closed)
        binds = constraint and not upstream.delays_grammar(body)
        splitter = Splitter(
            prompt.dialect,
            prompt.state,
            constraint=constraint if binds else None,
            promote=plan.promotes and not self._defers,
        )
        if constraint:
            splitter.constrain()
        if prefill and (prefill.answer or (prefill.reasoning and not prefill.closed)):
            splitter.resume(prefill.reasoning, prefill.answer)
        self._rejoiner = Rejoiner(splitter, prompt.state, reading.habits, json_expected=constraint == "json")
        echo = prefill_of(prompt.ending, prompt.dialect) if reading.echoes else ""
        self._echo = EchoFilter(echo) if echo else None
        self._noise = TokenFilter(reading.exposed) if reading.exposed or reading.trail else None
        self._reasoning_noise = TokenFilter(reading.exposed) if reading.exposed else None
        self.trail = reading.trail(prompt.dialect, prompt.state, self._noise) if reading.trail and self._noise else None
        self._end_markers = tuple(end for dialect in candidates(prompt.dialect) for end in dialect.ends)
        self._hider = Hider(self._end_markers) if plan.hidden else None
        suspect = prompt.source == "local" and prompt.state is not PromptState.OPEN and not constraint
        self._telltale, self._answer_end = prompt.dialect.end if suspect and prompt.dialect else "", ""
        self._prompt, self._earlier_tokens = prompt, self.tokens
        self.closed = self.paused = False
        self._only_splits = False

    @property
    def refiled(self) -> bool:
        """Whether text that the server took for reasoning went elsewhere."""
        return bool(self.trail or self._server_reasoned)

    @property
    def thinking(self) -> bool:
        return self._rejoiner.splitter.thinking

    def take_token(self, envelope: Json, choice: Json) -> Update | None:
        """The short way for a delta of raw text alone, while nothing but splitting is asked for. None: use `take`."""
        delta = choice.get("delta")
        if not self._only_splits or type(delta) is not dict or choice.get("finish_reason"):
            return None
        text = delta.get("content")
        if type(text) is not str or (len(delta) > 1 and sum(map(bool, delta.values())) > bool(text)):
            return None
        del choice["delta"]
        update = Update(envelope, choice, {}, self._rejoiner.splitter.feed(text))
        self._note(update.pieces)
        return update

    def take(self, envelope: Json, choice: Json, leg_tokens: int | None) -> Update:
        """`leg_tokens` is what running usage says that the choice has used in this leg, if it is being counted."""
        whole = "delta" not in choice
        message = choice.pop("message" if whole else "delta", None)
        message = message if isinstance(message, dict) else {}
        content = message.pop("content") if type(message.get("content")) is str else ""
        reasoning, calls = "", None
        if message:
            reasoning, calls = self._take_other_fields(message)
        finish = choice.pop("finish_reason", None)
        rejoiner, was_answering = self._rejoiner, self._hider and self._rejoiner.splitter.answering
        if self._echo or self._noise:
            reasoning, content = self._filtered(reasoning, content, flush=bool(finish or calls or whole))
        pieces = rejoiner.feed_whole(reasoning, content) if whole else rejoiner.feed(reasoning, content)
        for call in calls or ():
            pieces += rejoiner.call(call)
        if leg_tokens is not None:
            self._count(leg_tokens, self.thinking or any(piece.kind is REASONING for piece in pieces))
        update = Update(envelope, choice, message, pieces)
        if finish:
            update.stop_string = self._plan.model.upstream.stop_string(choice)
            self._end(update, finish, complete=finish in _ENDED_BY_MODEL and update.stop_string is None)
        elif whole:
            self._end(update, None, complete=False)
        elif self._plan.budget is not None and self.thought_tokens >= self._plan.budget and self._may_pause():
            self._pause_thought(update)
        self._deliver(update, was_answering=bool(was_answering))
        return update

    def flush(self, envelope: Json, finish: str | None = None) -> Update:
        """End the choice where the upstream did not."""
        update = Update(envelope, {"index": self.index}, {}, self._rejoiner.feed(*self._filtered("", "", flush=True)))
        self.paused = self._defers = False
        self._end(update, finish, complete=False)
        self._deliver(update, was_answering=False)
        return update

    def _take_other_fields(self, message: Json) -> tuple[str, list[Json] | None]:
        message.pop("role", None)
        if not message.get("content"):
            message.pop("content", None)
        named = message.pop("reasoning_content", None), message.pop("reasoning", None)
        reasoning = next((text for text in named if text and isinstance(text, str)), "")
        calls = message.pop("tool_calls", None)
        calls = [call for call in calls if isinstance(call, dict)] if isinstance(calls, list) else None
        self._saw_call |= bool(calls)
        self._server_reasoned |= bool(reasoning)
        return reasoning, calls

    def _filtered(self, reasoning: str, content: str, flush: bool) -> tuple[str, str]:
        for stage in self._echo, self._noise:
            if stage and (content or flush or reasoning):
                content = stage.feed(content) + (stage.flush() if flush else "")
        if noise := self._reasoning_noise:
            reasoning = noise.feed(reasoning) + (noise.flush() if flush or content else "")
        return reasoning, content

    def _count(self, leg_tokens: int, thought: bool) -> None:
        before, self.tokens = self.tokens, self._earlier_tokens + leg_tokens
        if thought:
            self.thought_tokens += self.tokens - before

    def _may_pause(self) -> bool:
        return self.thinking and "budget" not in self.repairs

    def _pause_thought(self, update: Update) -> None:
        """The budget is spent. A call that the thought holds is left a draft."""
        held = [piece for piece in self._rejoiner.finish(complete=False) if piece.kind is REASONING]
        if text := "".join(piece.text for piece in held).rstrip():
            update.pieces.append(Piece(REASONING, text))
        self.closed = self.paused = self.cut_short = True
        self.repairs.add("budget")

    def _end(self, update: Update, finish: str | None, complete: bool) -> None:
        update.pieces += self._rejoiner.finish(complete=complete)
        update.finish, self.closed = finish, True
        if self._rejoiner.overruled:
            self.repairs.add("server_overruled")

    def _deliver(self, update: Update, was_answering: bool) -> None:
        """Apply to the split text what the plan asks for, and take note of it."""
        if self._defers:
            self._await_constraint(update)
        if self._stops:
            self._match_stops(update, self._stops)
        if self._saw_call:
            update.pieces = [self._numbered(piece) if piece.kind is CALL else piece for piece in update.pieces]
        self._note(update.pieces)
        busy = self.closed or self._echo or self._noise or self._stops or self._hider or self._defers
        self._only_splits = self._rejoiner.is_idle and not busy
        if self.closed:
            self._note_ending(update)
        if self._hider:
            thought = any(piece.kind is REASONING for piece in update.pieces) or self.thinking
            update.pieces = [piece for piece in update.pieces if piece.kind in (ANSWER, CALL)]
            answer = "".join(piece.text for piece in update.pieces)
            began = was_answering or bool(self._calls and not self.closed) or not self.thought_at
            self._hider.hide(update.choice, update.message, answer, only_answer=began and not thought)
            hide_envelope(update.envelope)

    def _note(self, pieces: list[Piece]) -> None:
        for piece in pieces:
            if piece.kind is REASONING:
                self.thought_at = self.thought_at or time.monotonic()
                if self._keeps_thought:
                    self.thought.add(piece.text)
            elif piece.kind is RETRACTION:
                self._note_retraction(piece.text)
            else:
                self.answer_at = self.answer_at or time.monotonic()
                if self._telltale:
                    self._watch_for_end_marker(piece.text)

    def _await_constraint(self, update: Update) -> None:
        """The first leg is for the thought alone. The answer is generated again, under the constraint."""
        answers = [position for position, piece in enumerate(update.pieces) if piece.kind is ANSWER]
        calls = self._calls or any(piece.kind is CALL for piece in update.pieces)
        if calls:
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
        index, call_id = piece.call.get("index"), piece.call.get("id")
        known = self._open_calls.get(index) if type(index) is int else None
        if known is None or (call_id and call_id != known[1] and dig(piece.call, "function", "name")):
            known, self._calls = (self._calls, call_id), self._calls + 1
            self._open_calls[index if type(index) is int else -1] = known
        return Piece(CALL, "", CallPart(known[0], piece.call))

    def _note_retraction(self, text: str) -> None:
        self.thought = Transcript(str(self.thought).removesuffix(text))
        self.repairs.add("unclosed_thought")
        if self._prompt.source == "local" and not text.lstrip().startswith(self._end_markers):
            self.misread = "never_closed"

    def _watch_for_end_marker(self, text: str) -> None:
        text = self._answer_end + text
        self._answer_end = text[-len(self._telltale) :]
        if self._telltale in text and not self.thought_at:
            self.misread, self._telltale = "end_marker_in_answer", ""

    def _note_ending(self, update: Update) -> None:
        if self.thought_at and not self._server_reasoned and not self.trail:
            self.repairs.add("split")
        if self._saw_call and not self._calls and not self.paused:
            self.repairs.add("draft_call")
            update.finish = "stop" if update.finish == "tool_calls" else update.finish
