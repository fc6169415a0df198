"""Read from vLLM's token ids what the model wrote, whatever its parsers made of that."""

from collections.abc import Mapping

from ...parsers import Dialect, PromptState
from ...parsers.dialects import WELL_KNOWN
from ...parsers.filters import TokenFilter
from ...parsers.restore import Mark, Restorer, without_calls
from ..jsonio import Json, dig
from .reading import Asking, Decode

_ANCHOR_TOKENS = 6


class TokenTrail:
    """Follows one choice. `markers` and `noise` give the text of the token ids that matter."""

    def __init__(
        self,
        request: Json,
        markers: Mapping[int, str],
        noise: Mapping[int, str],
        dialect: Dialect | None,
        state: PromptState,
        token_filter: TokenFilter,
    ) -> None:
        self._request, self._markers, self._noise = request, markers, noise
        self._dialect = dialect or next((d for d in WELL_KNOWN if d.end in markers.values()), None)
        self._state, self._filter = state, token_filter
        self._watched = markers.keys() | noise.keys()
        self._restorer = Restorer(self._dialect.start, self._dialect.end) if markers and self._dialect else None
        self._recent: list[int] = []  # the last ids since a marker
        self._after_call: list[Mark] | None = None
        self._trails = bool(request.get("stop"))  # text then trails its ids, in case it becomes a stop string

    def rewrite(self, choice: Json) -> Asking[None]:
        ids, whole = choice.get("token_ids"), "message" in choice
        fields = choice.get("message" if whole else "delta")
        if not isinstance(fields, dict) or (ids is None and whole):
            return
        ids = ids or []
        notable = not self._watched.isdisjoint(ids)
        if notable:
            for token in self._noise.keys() & ids:  # the same text, spelled out by the model, is no noise
                self._filter.add(self._noise[token])
        if self._restorer is None:
            return
        reasoning, content = (
            fields.get("reasoning") or fields.get("reasoning_content") or "",
            fields.get("content") or "",
        )
        if whole:
            text = yield from self._whole(choice, fields, ids, reasoning, content)
        else:
            marks = (yield from self._marks(ids, reasoning, content)) if notable else []
            if not marks:
                self._recent = (self._recent + ids)[-_ANCHOR_TOKENS:]
            marks = self._outside_calls(
                marks, fields.get("tool_calls"), bool(reasoning or content or choice.get("finish_reason"))
            )
            flush = bool(fields.get("tool_calls") or choice.get("finish_reason"))
            text = self._restorer.feed(reasoning, content, marks, flush=flush)
        if text is not None:
            fields.pop("reasoning", None)
            fields.pop("reasoning_content", None)
            fields["content"] = text

    def _outside_calls(self, marks: list[Mark], calls: object, text_or_end: bool) -> list[Mark]:
        """A marker that comes after a call has begun belongs to its arguments, if more of those follow."""
        if self._after_call is not None:
            self._after_call += marks
            if calls and not dig(calls, 0, "id"):
                self._after_call.clear()
            if not (text_or_end or calls):
                return []
            marks = [Mark(mark.marker, mark.after if mark in marks else "") for mark in self._after_call]
        elif calls:
            marks = [mark for mark in marks if mark.marker not in str(calls)]
        self._after_call = [] if calls else None
        return marks

    def _marks(self, ids: list[int], reasoning: str, content: str) -> Asking[list[Mark]]:
        places = [i for i, token in enumerate(ids) if token in self._markers]
        if not places:
            return []
        marks, before, start = [], self._recent, 0
        for place in places:
            before = (before + ids[start:place])[-_ANCHOR_TOKENS:]
            # Most markers end their delta, or stand where the field changes. Others are found by the text before.
            evident = len(places) == 1 and not self._trails and (place == len(ids) - 1 or bool(reasoning and content))
            after = None if evident else (yield Decode(before)) if before else ""
            marks.append(Mark(self._markers[ids[place]], after and after.rpartition("\ufffd")[2]))
            before, start = [], place + 1
        self._recent = ids[start:][-_ANCHOR_TOKENS:]
        return marks

    def _whole(self, choice: Json, message: Json, ids: list[int], reasoning: str, content: str) -> Asking[str | None]:
        """None leaves the server's fields as they are."""
        dialect, calls = self._dialect, message.get("tool_calls")
        assert dialect
        seen = [self._markers[token] for token in ids if token in self._markers]
        if not seen:
            return None if reasoning and content else reasoning + content
        opened = ids[0] in self._markers and seen[0] in dialect.starts
        if reasoning and content and not calls and seen[opened:] == [dialect.end]:
            # After an undecided prompt, the server's split shows a thought that began without its marker.
            opens = opened or self._state is PromptState.UNDECIDED
            start = dialect.start if opens and not reasoning.lstrip().startswith(dialect.starts) else ""
            return start + reasoning + dialect.end + content
        written = yield from self._written(choice, ids)
        if written is None or not calls:
            return written
        found = without_calls(written, reasoning + content, dialect, prompt_open=self._state is PromptState.OPEN)
        if found is None:
            return None
        message["tool_calls"] = calls[found[1] :]
        if not message["tool_calls"] and choice.get("finish_reason") == "tool_calls":
            choice["finish_reason"] = "stop"
        return found[0]

    def _written(self, choice: Json, ids: list[int]) -> Asking[str | None]:
        """The ids include the token or the string that ended the output. The text does not."""
        stop, keeps_stop = choice.get("stop_reason"), self._request.get("include_stop_str_in_output")
        ended = not isinstance(stop, str) and choice.get("finish_reason") in ("stop", "tool_calls") and not keeps_stop
        text: str | None = yield Decode(ids[:-1] if ended else ids)
        if text and isinstance(stop, str) and stop in text:
            return text.partition(stop)[0] + (stop if keeps_stop else "")
        return text
