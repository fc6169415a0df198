"""Chat Completions."""

import time

from ...parsers import Piece
from ...parsers.dialects import THINK
from ...parsers.splitter import ANSWER, CALL, REASONING
from ..errors import ApiError, bad_field
from ..generation.events import Completion, Event, Outcome, Update
from ..generation.ids import new_id
from ..jsonio import Json, dumps
from ..planning.constraints import constraint_of
from ..settings import Settings
from ..transport.sse import event
from .exchange import Format

_CHUNK = "chat.completion.chunk"
_MAX_CHOICES = 128
_USUAL_KEYS = {"id", "object", "created", "model", "system_fingerprint", "service_tier", "choices"}
_FIELDS = {"reasoning": ("reasoning",), "both": ("reasoning_content", "reasoning")}


class Chat(Format):
    name = "chat"

    def __init__(self, body: Json, settings: Settings) -> None:
        super().__init__(body, settings)
        messages = body.get("messages")
        if not isinstance(messages, list) or not all(type(message) is dict for message in messages):
            raise bad_field("messages", "a list of objects")
        for name in "chat_template_kwargs", "stream_options":
            if not isinstance(body.get(name), dict | None):
                raise bad_field(name, "an object")
        if body.get("stream") in (1, "true"):  # lenient servers stream for these too
            body["stream"] = True
        self.request = body
        self._fields = _FIELDS.get(settings.reasoning_field, ("reasoning_content",))
        self._sole_field = self._fields[0] if len(self._fields) == 1 else None
        self._inline = settings.reasoning_field == "inline" and not constraint_of(body)  # JSON must stay JSON
        self._identity: Json = {}
        self._choices: dict[int, _Choice] = {}

    def whole(self, completion: Completion) -> Json:
        envelope = completion.envelope
        assembled = envelope.get("object") in (_CHUNK, "text_completion")
        if assembled:
            envelope["object"] = "chat.completion"
        if self.turn.alias:
            envelope["model"] = self.turn.alias
        outcomes = sorted(completion.outcomes.items())
        return envelope | {"choices": [self._whole_choice(outcome, assembled) for _, outcome in outcomes]}

    def _whole_choice(self, outcome: Outcome, assembled: bool) -> Json:
        reasoning, answer, calls = outcome.reasoning, outcome.answer, outcome.calls.whole()
        if self._inline:
            state = _Choice(self._resumes_thought())
            pieces = state.inlined([Piece(REASONING, reasoning), Piece(ANSWER, answer)], outcome.finish)
            reasoning, answer = "", "".join(piece.text for piece in pieces)
        is_empty = not (reasoning or calls or self.turn.hidden)
        message: Json = {"role": "assistant", "content": answer or ("" if is_empty else None)} | outcome.message
        if reasoning:
            message |= dict.fromkeys(self._fields, reasoning)
        if calls:
            message["tool_calls"] = [{k: v for k, v in call.items() if k != "index" or not assembled} for call in calls]
        return outcome.choice | {"message": message, "finish_reason": outcome.finish}

    def encode(self, events: list[Event]) -> bytes:
        chunks: list[bytes] = []
        for item in events:
            envelope = item.envelope
            envelope |= self._identity or self._identify(envelope)
            if type(item) is not Update:
                envelope["choices"] = []
                chunks.append(dumps(envelope))
                continue
            choice, pieces = item.choice, item.pieces
            if len(pieces) == 1 and choice["index"] in self._choices and not (self._inline or item.message):
                kind, text, _ = pieces[0]  # nearly every chunk
                key = "content" if kind is ANSWER else self._sole_field if kind is REASONING else None
                choice["delta"] = {key: text} if key else self._delta(pieces[0])
            elif not self._encode_unusual(item, chunks):
                continue
            choice["finish_reason"] = item.finish
            if item.finish:
                self._choices[choice["index"]].finished = True
            envelope["choices"] = [choice]
            chunks.append(dumps(envelope))
        return b"data: %b\n\n" % b"\n\ndata: ".join(chunks) if chunks else b""

    def _encode_unusual(self, update: Update, chunks: list[bytes]) -> bool:
        """One kind of data per delta. The last delta is left in the choice; returns whether it is worth a chunk."""
        index, pieces, deltas = update.choice["index"], update.pieces, []
        plain = {key: value for key, value in update.envelope.items() if key in _USUAL_KEYS}
        if index not in self._choices:
            # llama-server may begin with a later choice, which OpenAI's accumulator cannot take.
            for earlier in range(len(self._choices), min(index, _MAX_CHOICES)):
                self._choices[earlier] = _Choice(self._resumes_thought())
                chunks.append(dumps(plain | {"choices": [_bare_choice(earlier, {"role": "assistant"})]}))
            self._choices[index] = _Choice(self._resumes_thought())
            deltas.append({"role": "assistant"})
        if self._inline:
            pieces = self._choices[index].inlined(pieces, update.finish)
        deltas += filter(None, map(self._delta, pieces))
        if others := {key: value for key, value in update.message.items() if value or value is False or value == 0}:
            deltas[-1:] = [deltas[-1] | others if deltas else others]
        chunks += [dumps(plain | {"choices": [_bare_choice(index, delta)]}) for delta in deltas[:-1]]
        news = [value for key, value in update.choice.items() if key != "index"]
        news += [value for key, value in update.envelope.items() if key not in _USUAL_KEYS]
        update.choice["delta"] = deltas[-1] if deltas else {}
        return bool(deltas or update.finish or any(news))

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
        """What every chunk of the stream has in common, also across legs."""
        self._identity = {"id": envelope.get("id") or new_id("chatcmpl-"), "object": _CHUNK}
        self._identity |= {"model": self.turn.alias} if self.turn.alias else {}
        return self._identity

    def _resumes_thought(self) -> bool:
        prefill = self.turn.plan and self.turn.plan.prefill
        return bool(prefill and prefill.reasoning and not prefill.closed)


class _Choice:
    """What a client has been told of one choice."""

    def __init__(self, in_thought: bool) -> None:
        self.finished = False
        self._in_thought = in_thought

    def inlined(self, pieces: list[Piece], finish: str | None) -> list[Piece]:
        """The pieces with the thought as answer text, between think tags."""
        result = []
        for piece in pieces:
            if piece.kind is CALL or (piece.text and piece.kind in (REASONING, ANSWER)):
                result += self._cross(into_thought=piece.kind is REASONING)
                result.append(piece if piece.kind is CALL else Piece(ANSWER, piece.text))
        return result + self._cross(into_thought=False) if finish else result

    def _cross(self, into_thought: bool) -> list[Piece]:
        crosses, self._in_thought = into_thought != self._in_thought, into_thought
        return [Piece(ANSWER, THINK.start if into_thought else THINK.end)] if crosses else []


def _bare_choice(index: int, delta: Json) -> Json:
    return {"index": index, "delta": delta, "finish_reason": None}
