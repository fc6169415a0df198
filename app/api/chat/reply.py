"""A turn's events, as a chat completion."""

import time
from typing import Self

import orjson

from ....parsers import Kind, Piece
from ....parsers.dialects import THINK
from ....parsers.splitter import ANSWER, CALL, REASONING
from ...adapters.constraints import constraint_of
from ...errors import ApiError
from ...generation.completion import Completion, WholeChoice
from ...generation.events import EMPTY, HOLE, USUAL_KEYS, Event, PlainWriter, Update, has_news
from ...generation.ids import new_id
from ...jsonio import Json, dumps
from ...memory.locker import Locker
from ...planning.intent import Intent
from ...planning.plan import Plan
from ...settings import Settings
from ...transport.sse import event
from ..format import Format
from .request import checked

_CHUNK = "chat.completion.chunk"
_MAX_CHOICES = 128
_FIELDS = {"reasoning": ("reasoning",), "both": ("reasoning_content", "reasoning")}


class Chat(Format):
    name = "chat"

    def __init__(self, body: Json, settings: Settings) -> None:
        super().__init__(checked(body), settings)
        self._fields = _FIELDS.get(settings.reasoning_field, ("reasoning_content",))
        self._inline = settings.reasoning_field == "inline" and not constraint_of(self.request)  # JSON must stay JSON
        self._identity: Json = {}
        self._choices: dict[int, _ChoiceState] = {}
        self._alias: str | None = None
        self._hidden = self._resumes_thought = False

    @classmethod
    async def read(cls, body: Json, settings: Settings, locker: Locker) -> Self:
        return cls(body, settings)

    def note_intent(self, intent: Intent) -> None:
        self._alias, self._hidden = intent.alias, intent.hidden

    def note_plan(self, plan: Plan) -> None:
        prefill = plan.prefill
        self._resumes_thought = bool(prefill and prefill.reasoning and not prefill.closed)

    def whole(self, completion: Completion) -> Json:
        envelope = completion.envelope
        self.reply_id = envelope.get("id")
        assembled = envelope.get("object") in (_CHUNK, "text_completion")
        if assembled:
            envelope["object"] = "chat.completion"
        if self._alias:
            envelope["model"] = self._alias
        outcomes = sorted(completion.outcomes.items())
        return envelope | {"choices": [self._whole_choice(outcome, assembled) for _, outcome in outcomes]}

    def _whole_choice(self, outcome: WholeChoice, assembled: bool) -> Json:
        reasoning, answer, calls = outcome.reasoning, outcome.answer, outcome.calls
        if self._inline:
            state = _ChoiceState(self._resumes_thought)
            pieces = state.inlined([Piece(REASONING, reasoning), Piece(ANSWER, answer)], outcome.finish)
            reasoning, answer = "", "".join(piece.text for piece in pieces)
        has_thought = reasoning or self._hidden
        no_answer = None if has_thought or calls else ""
        message = {"role": "assistant", "content": answer or no_answer} | outcome.message
        if reasoning:
            message |= dict.fromkeys(self._fields, reasoning)
        if calls:
            message["tool_calls"] = [{k: v for k, v in call.items() if k != "index" or not assembled} for call in calls]
        return outcome.choice | {"message": message, "finish_reason": outcome.finish}

    def encode(self, events: list[Event]) -> bytes:
        chunks: list[Json] = []
        for item in events:
            envelope = item.envelope | (self._identity or self._identify(item.envelope))
            chunks += self._chunks(envelope, item) if isinstance(item, Update) else [envelope | {"choices": []}]
        return b"".join(map(event, chunks))

    def plain_writer(self, envelope: Json, choice: Json, kind: Kind) -> PlainWriter:
        if self._inline:
            return super().plain_writer(envelope, choice, kind)
        around = self.encode([Update(envelope, choice, {}, [Piece(kind, HOLE)])]).split(dumps(HOLE))
        return lambda text: orjson.dumps(text).join(around)

    def _chunks(self, envelope: Json, update: Update) -> list[Json]:
        """One kind of data per delta. What the upstream sent beside the text goes with the last."""
        index, pieces = update.choice["index"], update.pieces
        deltas = [] if index in self._choices else self._introduce(index)
        if self._inline:
            pieces = self._choices[index].inlined(pieces, update.finish)
        deltas += [(index, delta) for piece in pieces if (delta := self._delta(piece))]
        self._choices[index].finished |= bool(update.finish)
        last = deltas.pop()[1] if deltas else {}
        last |= {key: value for key, value in update.message.items() if value not in EMPTY}
        is_empty = not (last or update.finish)
        if is_empty and not has_news(envelope, update.choice):
            return []
        chunks = [envelope | {"choices": [update.choice | {"delta": last, "finish_reason": update.finish}]}]
        if deltas:
            plain = {key: value for key, value in envelope.items() if key in USUAL_KEYS}
            chunks[:0] = [plain | {"choices": [_bare_choice(*delta)]} for delta in deltas]
        return chunks

    def _introduce(self, index: int) -> list[tuple[int, Json]]:
        """The role's delta. llama-server may begin with a later choice, which OpenAI's accumulator cannot take."""
        new = [*(earlier for earlier in range(min(index, _MAX_CHOICES)) if earlier not in self._choices), index]
        self._choices |= {number: _ChoiceState(self._resumes_thought) for number in new}
        return [(number, {"role": "assistant"}) for number in new]

    def _delta(self, piece: Piece) -> Json:
        kind = piece.kind
        if kind is REASONING:
            return dict.fromkeys(self._fields, piece.text)
        if kind is ANSWER:
            return {"content": piece.text}
        return {"tool_calls": [piece.call.fields | {"index": piece.call.number}]} if kind is CALL else {}

    def heartbeat(self) -> bytes:
        envelope = {"created": int(time.time()), "model": self.request.get("model")}
        envelope |= self._identity or self._identify(envelope)
        waiting = [index for index, state in self._choices.items() if not state.finished]
        if self._choices:
            return event(envelope | {"choices": [_bare_choice(index, {}) for index in waiting[:1]]})
        return self.encode([Update(envelope, {"index": 0}, {}, [])])

    def end(self) -> bytes:
        return b"data: [DONE]\n\n"

    def fail(self, error: ApiError) -> bytes:
        return event(error.body)

    def _identify(self, envelope: Json) -> Json:
        """What every chunk of the stream has in common, also across upstream requests."""
        self.reply_id = envelope.get("id") or new_id("chatcmpl-")
        self._identity = {"id": self.reply_id, "object": _CHUNK}
        self._identity |= {"model": self._alias} if self._alias else {}
        return self._identity


class _ChoiceState:
    """What a client has been told of one choice."""

    def __init__(self, in_thought: bool) -> None:
        self.finished = False
        self._in_thought = in_thought

    def inlined(self, pieces: list[Piece], finish: str | None) -> list[Piece]:
        """The pieces with the thought as answer text, between think tags."""
        result = []
        for piece in pieces:
            if piece.kind is CALL:
                result += [*self._cross(into_thought=False), piece]
            elif piece.text and piece.kind in (REASONING, ANSWER):
                result += [*self._cross(into_thought=piece.kind is REASONING), Piece(ANSWER, piece.text)]
        return result + self._cross(into_thought=False) if finish else result

    def _cross(self, into_thought: bool) -> list[Piece]:
        crosses, self._in_thought = into_thought != self._in_thought, into_thought
        return [Piece(ANSWER, THINK.start if into_thought else THINK.end)] if crosses else []


def _bare_choice(index: int, delta: Json) -> Json:
    return {"index": index, "delta": delta, "finish_reason": None}
