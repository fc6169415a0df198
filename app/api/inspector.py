"""The inspector page's own route: one chat request, streamed together with what the proxy saw on the way."""

import time

from ...parsers.prompt import prefill_of
from ...parsers.splitter import CALL
from ..errors import ApiError
from ..generation.events import Event, Update
from ..jsonio import Json, dig
from ..models.model import Prompt
from ..settings import Settings
from ..transport.sse import named_event
from .chat import Chat

_SHOWN = 600
_RAW_FIELDS = ("reasoning_content", "reasoning", "content")


class Inspection(Chat):
    """It is its own tap."""

    name = "inspector"

    def __init__(self, body: Json, settings: Settings) -> None:
        super().__init__(body | {"stream": True, "stream_options": {"include_usage": True}, "n": 1}, settings)
        self.tap = self
        self._began = time.monotonic()
        self._out: list[bytes] = []

    def prompt(self, prompt: Prompt) -> None:
        plan = self.turn.plan
        assert plan
        prefill = prefill_of(prompt.ending, prompt.dialect)
        self._emit(
            "prompt",
            state=prompt.state.value,
            source=prompt.source,
            before=prompt.ending.removesuffix(prefill)[-_SHOWN:],
            prefill=prefill,
            summary=plan.model.summary,
            ignored=plan.ignored,
        )

    def chunk(self, chunk: Json) -> None:
        delta = dig(chunk, "choices", 0, "delta")
        for name in _RAW_FIELDS:
            if (text := dig(delta, name)) and not self.turn.hidden:
                self._emit("raw", field=name, text=text)

    def encode(self, events: list[Event]) -> bytes:
        for event in events:
            if not isinstance(event, Update):
                self._emit("usage", usage=event.envelope.get("usage"))
                continue
            for piece in event.pieces:
                self._emit(
                    piece.kind.value, text=str(piece.call.fields.get("function")) if piece.kind is CALL else piece.text
                )
            if event.finish:
                self._emit("finish", reason=event.finish)
        return self.heartbeat()

    def heartbeat(self) -> bytes:
        data, self._out = b"".join(self._out), []
        return data or b": waiting\n\n"

    def end(self) -> bytes:
        self._emit("done")
        return self.heartbeat()

    def fail(self, error: ApiError) -> bytes:
        self._emit("error", message=error.message)
        return self.heartbeat()

    def _emit(self, kind: str, **fields: object) -> None:
        self._out.append(named_event({"type": kind, "ms": round((time.monotonic() - self._began) * 1000), **fields}))
