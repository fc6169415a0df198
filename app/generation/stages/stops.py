"""Match stop strings in the answer alone."""

from collections.abc import Sequence

from ....parsers import Kind, Piece
from ....parsers.filters import StopFilter
from ....parsers.splitter import ANSWER, CALL
from ..events import Ending, Update
from .base import FULL_ALLOWANCE, Stage


class Stops(Stage):
    """`key` is where the server would name the string that matched. A call stands for the text `call_opener`."""

    def __init__(
        self,
        stops: Sequence[str],
        *,
        keep_stop: bool = False,
        min_tokens: int = 0,
        key: str | None = None,
        call_opener: str = "",
    ) -> None:
        self._filter, self._min_tokens, self._key = StopFilter(stops, keep_stop=keep_stop), min_tokens, key
        self._call_opener = call_opener

    def feed(self, update: Update) -> None:
        if 0 < update.tokens <= self._min_tokens:
            return
        stops, pieces = self._filter, []
        for piece in update.pieces:
            if piece.kind is ANSWER:
                pieces.append(Piece(ANSWER, stops.feed(piece.text)))
            elif piece.kind is CALL and self._call_opener:
                pieces.append(Piece(ANSWER, stops.feed(self._call_opener)))
            elif stops.hit is None:
                pieces += [Piece(ANSWER, stops.flush()), piece] if piece.kind is CALL else [piece]
        update.pieces = [piece for piece in pieces if piece.text or piece.kind is CALL]
        if stops.hit is not None:
            if update.ending is not Ending.FINISHED:
                update.ending = Ending.STOPPED
            update.finish, update.stop_string, self.repair = "stop", stops.hit, "stop_string"
            if self._key:
                update.choice[self._key] = stops.hit

    def flush(self, update: Update) -> None:
        if text := self._filter.flush():
            update.pieces.append(Piece(ANSWER, text))

    def allowance(self, kind: Kind) -> int:
        return 0 if self._filter.notable is None else FULL_ALLOWANCE

    def notable(self, kind: Kind) -> str:
        return self._filter.notable or "" if kind is ANSWER else ""
