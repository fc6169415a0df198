"""The chat route's token ids, decoded. They show what the model wrote, whatever the server's parsers made of it."""

import re
from collections.abc import Mapping
from functools import partial
from itertools import groupby

from ....parsers import Dialect, PromptState
from ....parsers.dialects import THINK, candidates
from ....parsers.filters import StopFilter
from ...adapters import Ability, fields
from ...errors import broken_reply
from ...jsonio import Json
from ...models.prompt import Prompt
from ..questions import Asking, Decode, Spell
from .additions import with_additions
from .request import Job, Reading, Source, UpstreamRequest
from .text import ENDED_BY_MODEL, Delta, SpecialToken, TextReader

PART_OF_A_CHARACTER = "\ufffd"
_NO_WHOLE_CHARACTER = r"[\ufffd\ud800-\udfff]"
_MAX_RUN = 48  # of tokens that are parts of characters, before they are looked up
_CUTS_TRIED = 16
_LIKE_AN_END = re.compile(r"[<\[].{2,}|", re.S).fullmatch  # as every end-of-turn token is


async def build(job: Job) -> UpstreamRequest | None:
    facts, body = job.adapter.facts, job.body
    if not (facts.can(Ability.GIVES_TOKEN_IDS) and job.reads_all_calls):
        return None
    delays_stops = body.get("stop") and body.get("min_tokens")
    if delays_stops or body.get("echo"):
        return None  # the server's text is not that of its tokens then
    parses_channels = job.adapter.profile.has_channels and facts.parses
    leaves_calls_in_text = job.plan.calls and not fields.offers_tools(body)
    if parses_channels and not leaves_calls_in_text:
        return None  # its parser also knows the recipients that are no tools
    if not await job.adapter.spelling.can_look_up(partial(job.adapter.decode, job.lookups)):
        return None
    private = () if body.get("return_token_ids") else ("token_ids", "prompt_token_ids")
    return with_additions(job, body | {"return_token_ids": True}, Source.TOKENS, private=private, noise=job.noise)


class TokenReader(TextReader):
    spelling: Mapping[int, str]

    def __init__(self, reading: Reading, prompt: Prompt, spelling: Mapping[int, str], *, keeps_stop: bool) -> None:
        super().__init__(reading, prompt)
        self.spelling, self._prompt, self._keeps_stop = spelling, prompt, keeps_stop
        # The tokens go on to the end of a stop string, which the server leaves out of its text.
        self._stops = StopFilter(reading.stop_strings, keep_stop=keeps_stop) if reading.stop_strings else None
        self._run: list[int] = []  # parts of characters, which wait for the rest
        self._count = 0
        self._may_begin_inside = prompt.state is PromptState.UNDECIDED

    def read(self, entry: Json, tokens: int | None) -> Asking[Delta]:
        ids = entry.get("token_ids") or []
        if not (ids or self._count):  # the role's chunk, or a server that has stopped giving ids
            return (yield from super().read(entry, tokens))
        delta, self._count = self.unpack(entry), self._count + len(ids)
        if (missing := [token for token in ids if token not in self.spelling]) and not (yield Spell(missing)):
            raise _not_decoded()
        if finish := entry.pop("finish_reason", None):
            is_cut_off = finish == "tool_calls" and self._was_cut_off(entry, ids)  # older releases hide that
            self._end(delta, entry, "length" if is_cut_off else finish)
            ends_with_stop_token = delta.finish in ENDED_BY_MODEL and delta.stop_string is None
            if ends_with_stop_token and not self._keeps_stop:
                ids = ids[:-1]
        servers_thought, delta.reasoning, delta.calls = delta.reasoning, "", []
        delta.text = self._before_stop((yield from self._spelled(ids, is_last=delta.is_last)), is_last=delta.is_last)
        if self._may_begin_inside and (text := "".join(delta.text).strip()):
            self._may_begin_inside = False
            delta.opened_in = self._unmarked_thought(text, servers_thought.strip(), is_whole=delta.is_whole)
        return delta

    def flush(self) -> Delta:
        return Delta(self._before_stop([], is_last=True)) if self._count else super().flush()

    @property
    def notable(self) -> str | None:
        has_begun = self._count and not self._may_begin_inside
        if self._run or not has_begun:
            return None
        if (stops := self._stops.notable if self._stops else "") is None:
            return None
        return "|".join(filter(None, (_NO_WHOLE_CHARACTER, self._noise.as_token, stops)))

    def passed(self, events: int) -> None:
        self._count += events

    def _was_cut_off(self, entry: Json, ids: list[int]) -> bool:
        if not ids or entry.get(self._reading.stop_key or "") is not None:
            return False
        last = self.spelling[ids[-1]]
        return not self._noise.includes(last) and (self._is_at_limit(self._count) or not _LIKE_AN_END(last))

    def _unmarked_thought(self, text: str, servers_thought: str, *, is_whole: bool) -> Dialect | None:
        """The server's parser may know that this model thinks from its first word, with no start marker."""
        dialect = self._prompt.dialect or THINK
        if not servers_thought or servers_thought[: len(text)] != text[: len(servers_thought)]:
            return None
        markers = tuple(marker for known in candidates(self._prompt.dialect) for marker in known.markers)
        if dialect.channels or text.startswith(markers):
            return None
        return dialect if dialect.end in text or not is_whole else None

    def _spelled(self, ids: list[int], *, is_last: bool) -> Asking[list[str]]:
        ids, self._run = self._run + ids, []
        groups = [(is_partial, list(group)) for is_partial, group in groupby(ids, self._is_partial)]
        ends_partway = groups and groups[-1][0]
        if ends_partway and not is_last:
            self._run = groups.pop()[1]
        runs = [group for is_partial, group in groups if is_partial]
        decoded = iter((yield from _decoded(runs)) if runs else ())
        texts: list[str] = []
        for is_partial, group in groups:
            texts += [next(decoded)] if is_partial else map(self.spelling.__getitem__, group)
        if len(self._run) >= _MAX_RUN:
            texts.append((yield from self._shorten_run()))
        stretches = groupby(filter(None, texts), self._noise.includes)
        return [(SpecialToken if is_noise else str)("".join(alike)) for is_noise, alike in stretches]

    def _shorten_run(self) -> Asking[str]:
        """Take its text up to a token with which a character ends."""
        ends = range(len(self._run), len(self._run) - _CUTS_TRIED, -1)
        texts = yield from _decoded([self._run[:end] for end in ends])
        clean = (cut for cut in zip(ends, texts, strict=True) if not cut[1].endswith(PART_OF_A_CHARACTER))
        end, text = next(clean, (ends[0], texts[0]))
        self._run = self._run[end:]
        return text

    def _is_partial(self, token: int) -> bool:
        return PART_OF_A_CHARACTER in self.spelling[token]

    def _before_stop(self, parts: list[str], *, is_last: bool) -> list[str]:
        if (stops := self._stops) is None:
            return parts
        kept: list[str] = []
        for part in parts:
            if not isinstance(part, SpecialToken):
                kept.append(stops.feed(part))
            elif part in self._reading.stop_strings:
                kept.append(stops.flush())
            elif stops.hit is None:
                kept += [stops.flush(), part]
        return list(filter(None, [*kept, stops.flush() if is_last else ""]))


def _decoded(runs: list[list[int]]) -> Asking[list[str]]:
    texts: list[str] | None = yield Decode(runs)
    if texts is None:
        raise _not_decoded()
    return texts


def _not_decoded() -> Exception:
    return broken_reply("did not decode its tokens. Give the model's folder with --template, to decode them locally")
