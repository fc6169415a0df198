"""What the model wrote, where a reply holds that elsewhere than in `content`. One of these follows one choice."""

import codecs
from collections.abc import Mapping
from itertools import groupby

from ...parsers.filters import StopFilter
from ...parsers.noise import Noise
from ..jsonio import Json, dig
from . import fields
from .reading import Asking, Decode, Reading, Spell, TextSource
from .spelling import Spelling

PART_OF_A_CHARACTER = "\ufffd"
_MAX_RUN = 48  # of tokens that are parts of characters, before they are looked up
_CUTS_TRIED = 16


class ExactText:
    #: The server's own parse of the text comes with it.
    is_beside_parse = True

    def __init__(self) -> None:
        #: The special tokens that the text has held so far. The same text, spelled out by the model, is no noise.
        self.noise_seen: set[str] = set()

    def read(self, entry: Json) -> Asking[str | None]:
        """The new text in one of a chunk's choices. None if it cannot be had, so that the fields must do."""
        raise NotImplementedError

    @property
    def plain_tokens(self) -> Mapping[int, str] | None:
        """The text of each id, if that is all that `read` would now give for a whole character that is no noise."""
        return None


def exact_text_for(reading: Reading, body: Json, spelling: Spelling) -> ExactText | None:
    match reading.source:
        case TextSource.COMPLETION:
            return _Completion()
        case TextSource.TOKEN_IDS:
            return _TokenIds(body, reading.noise, spelling)
        case TextSource.LOGPROBS:
            return _Logprobs(body, reading.noise)
    return None


class _Completion(ExactText):
    is_beside_parse = False

    def read(self, entry: Json) -> Asking[str | None]:
        yield from ()
        entry["delta"] = {}
        return str(entry.pop("text", ""))


class _Tokens(ExactText):
    """Tokens include what a server leaves out of its text: special tokens and a stop string."""

    def __init__(self, body: Json, noise: Noise) -> None:
        super().__init__()
        self._noise, self._keeps_stop = noise, fields.keeps_stop_string(body)
        stops = [stop for stop in fields.stop_strings(body) if stop]
        self._stops = StopFilter(stops, keep_stop=self._keeps_stop) if stops else None

    def _note_noise(self, tokens: list[str]) -> None:
        self.noise_seen.update(filter(self._noise.includes, tokens))

    def _before_stop(self, text: str, entry: Json) -> str:
        if self._stops is None:
            return text
        return self._stops.feed(text) + (self._stops.flush() if entry.get("finish_reason") else "")


class _TokenIds(_Tokens):
    def __init__(self, body: Json, noise: Noise, spelling: Spelling) -> None:
        super().__init__(body, noise)
        self._texts = spelling.texts
        self._run: list[int] = []  # parts of characters, which wait for the rest

    @property
    def plain_tokens(self) -> Mapping[int, str] | None:
        return None if self._run or self._stops else self._texts

    def read(self, entry: Json) -> Asking[str | None]:
        tokens, finish = entry.get("token_ids") or [], entry.get("finish_reason")
        if "message" in entry and not tokens:
            return None
        is_one_known_token = len(tokens) == 1 and not (finish or self._run) and tokens[0] in self._texts
        if is_one_known_token and not self._is_partial(tokens[0]):
            return self._before_stop(self._spelled(tokens), entry)
        ended_at_token = finish in ("stop", "tool_calls") and not isinstance(entry.get("stop_reason"), str)
        if ended_at_token and not self._keeps_stop:
            tokens = tokens[:-1]
        if (missing := [token for token in tokens if token not in self._texts]) and not (yield Spell(missing)):
            return None
        tokens, self._run = self._run + tokens, []
        groups = [(is_partial, list(group)) for is_partial, group in groupby(tokens, self._is_partial)]
        if groups and groups[-1][0] and not finish:
            self._run = groups.pop()[1]
        runs = [group for is_partial, group in groups if is_partial]
        if (decoded := (yield Decode(runs)) if runs else []) is None:
            return None
        texts = iter(decoded)
        parts = [next(texts) if is_partial else self._spelled(group) for is_partial, group in groups]
        if len(self._run) >= _MAX_RUN:
            if (beginning := (yield from self._shorten_run())) is None:
                return None
            parts.append(beginning)
        return self._before_stop("".join(parts), entry)

    def _shorten_run(self) -> Asking[str | None]:
        """Take its text up to a token with which a character ends."""
        ends = range(len(self._run), len(self._run) - _CUTS_TRIED, -1)
        texts: list[str] | None = yield Decode([self._run[:end] for end in ends])
        if texts is None:
            return None
        clean = (cut for cut in zip(ends, texts, strict=True) if not cut[1].endswith(PART_OF_A_CHARACTER))
        end, text = next(clean, (ends[0], texts[0]))
        self._run = self._run[end:]
        return text

    def _is_partial(self, token: int) -> bool:
        return PART_OF_A_CHARACTER in self._texts[token]

    def _spelled(self, tokens: list[int]) -> str:
        self._note_noise(texts := [self._texts[token] for token in tokens])
        return "".join(texts)


class _Logprobs(_Tokens):
    def __init__(self, body: Json, noise: Noise) -> None:
        super().__init__(body, noise)
        self._utf8 = codecs.getincrementaldecoder("utf-8")("replace")

    def read(self, entry: Json) -> Asking[str | None]:
        yield from ()
        tokens = dig(entry, "logprobs", "content") or []
        if "message" in entry and not tokens:
            return None
        self._note_noise([str(dig(token, "token")) for token in tokens])
        return self._before_stop(self._utf8.decode(b"".join(map(fields.bytes_of, tokens))), entry)
