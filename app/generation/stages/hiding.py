"""Keep hidden reasoning out of the fields that travel beside the text."""

from ...jsonio import Json, dig

_TELLING_KEYS = ("token_ids", "response_token_ids", "meta_info", "hidden_states", "routed_experts")
_TELLING_MESSAGE_KEYS = ("reasoning_details", "thinking", "thinking_blocks")
_TELLING_ENVELOPE_KEYS = ("__verbose", "sglext")
_MAX_WAITING = 256


def hide_envelope(envelope: Json) -> None:
    for key in _TELLING_ENVELOPE_KEYS:
        envelope.pop(key, None)


class Hider:
    """Lets through only the logprobs of one choice's answer. Where tokens and text do not line up, none."""

    def __init__(self, end_markers: tuple[str, ...]) -> None:
        self._ends = [marker.encode() for marker in end_markers]
        self._waiting: list[Json] = []  # their text may be held back as the beginning of the answer

    def hide(self, choice: Json, message: Json, answer: str, *, only_answer: bool) -> None:
        """`answer` is this delta's. `only_answer`: the delta lies wholly outside the thought."""
        for key in _TELLING_KEYS:
            choice.pop(key, None)
        for key in _TELLING_MESSAGE_KEYS:
            message.pop(key, None)
        entries = dig(choice, "logprobs", "content")
        if only_answer or not choice.get("logprobs"):
            return
        entries, self._waiting = self._waiting + (entries if isinstance(entries, list) else []), []
        if not answer:
            self._waiting = entries[-_MAX_WAITING:]
        kept = self._of_answer(entries, answer.encode(errors="replace")) if answer else []
        choice["logprobs"] = {"content": kept} if kept else None

    def _of_answer(self, entries: list[Json], answer: bytes) -> list[Json]:
        tokens = [_bytes_of(entry) for entry in entries]
        written = b"".join(tokens)
        start = written.rfind(answer)
        if start < 0 or any(end in written[start + len(answer) :] for end in self._ends):
            return []
        position = 0
        for count, token in enumerate(tokens):
            if position + len(token) - len(token.lstrip()) >= start and position + len(token) > start:
                return entries[count:]
            position += len(token)
        return []


def _bytes_of(entry: Json) -> bytes:
    try:
        return bytes(entry["bytes"])
    except (LookupError, TypeError, ValueError):
        return str(dig(entry, "token")).encode(errors="replace")
