"""One choice's deltas in one upstream reply, turned into pieces: exact text, filters, rejoining, the splitter."""

from collections.abc import Mapping

from ...parsers import Dialect, Piece, PromptState, Splitter
from ...parsers.filters import EchoFilter
from ...parsers.noise import SPECIAL_SHAPE, Noise, NoiseFinder
from ...parsers.prompt import prefill_of
from ...parsers.rejoin import Rejoiner
from ...parsers.splitter import REASONING, Constraint
from ...parsers.tool_calls import CallSplitter
from ...parsers.transcript import Transcript
from ..adapters import Adapter, fields
from ..adapters.constraints import constraint_of
from ..adapters.exact_text import PART_OF_A_CHARACTER, exact_text_for
from ..adapters.reading import Asking, Count
from ..jsonio import Json, dig
from ..models.model import Prompt
from ..planning.plan import Plan
from ..planning.upstream_request import UpstreamRequest
from .deltas import message_of, take_fields
from .events import ServerParse, Update
from .recovery import Recovery

_MAX_TAGS_CHECKED = 16


class Decoder:
    """For each of the choice's entries in a chunk: `prepare`, which may need a look-up, and then `feed`."""

    def __init__(self, plan: Plan, adapter: Adapter, request: UpstreamRequest, prompt: Prompt) -> None:
        self._plan, self._adapter, self.request = plan, adapter, request
        body, reading, prefill = request.body, request.reading, request.prefill
        self.constraint = constraint_of(body)
        self._rejoiner = self._new_rejoiner(prompt.dialect, prompt.state)
        exact = exact_text_for(reading, body, adapter.spelling)
        self.recovery = Recovery(exact, prompt) if exact else None
        self._server: ServerParse | None = None
        #: Whether the server has split this reply itself.
        self.server_split = False

        self._echo = EchoFilter(prefill_of(prompt.ending, prompt.dialect) if reading.echoes else "")
        self._noise = Noise() if exact else reading.noise  # exact text says which tokens it holds
        self._finders = [NoiseFinder(self._noise), NoiseFinder(self._noise)] if self._noise else []
        self._noise_in_call = ""  # it is part of an argument if more follows, and else the end of the turn
        self._checked_tags: set[str] = set()
        self._unseen = prefill.answer if prefill and prefill.opens_call else ""

        may_hide_end = prompt.state is PromptState.OPEN and reading.habits.splits_open and plan.promotes
        #: All that the server has sent, while all of that is reasoning and no end marker could be seen.
        self._only_reasoning = Transcript() if may_hide_end and body.get("n") in (None, 1) else None
        self._never_closed = False
        #: The choice's last entry has come, but not the count that `check_count` needs.
        self.awaits_count = False

    @property
    def splitter(self) -> Splitter:
        return self._rejoiner.splitter

    @property
    def overruled(self) -> bool:
        """The server's own split was found wrong."""
        return self._rejoiner.overruled

    @property
    def in_call(self) -> CallSplitter | None:
        """The splitter, while it is reading what may be a call."""
        splitter = self._rejoiner.splitter
        return splitter if isinstance(splitter, CallSplitter) and splitter.is_in_call else None

    @property
    def plain_tokens(self) -> Mapping[int, str] | None:
        return self.recovery.exact.plain_tokens if self.recovery and self.recovery.is_under_way else None

    @property
    def is_direct(self) -> bool:
        """Text without `notable` characters would reach the splitter just as it is."""
        if (splitter := self.in_call) and not splitter.is_in_value:
            return False
        if self._echo or self._unseen or self._noise_in_call or any(finder.holds_text for finder in self._finders):
            return False
        if self.recovery and self.plain_tokens is None:
            return False
        return self._rejoiner.is_idle and self._only_reasoning is None

    @property
    def notable(self) -> frozenset[str]:
        return self.request.reading.noise.initials | {PART_OF_A_CHARACTER}

    def is_plain_token(self, text: str) -> bool:
        """Exact text tells noise by whole tokens, until the first has been seen."""
        is_noise = self.request.reading.noise.includes(text)
        return bool(self.recovery) and not (self._finders or is_noise or PART_OF_A_CHARACTER in text)

    def prepare(self, chunk: Json, entry: Json) -> Asking[None]:
        if recovery := self.recovery:
            self._server = yield from recovery.rewrite(entry)
            for token in recovery.exact.noise_seen:
                self._add_noise(token)
            if recovery.thought_in:
                self._rejoiner, recovery.thought_in = self._new_rejoiner(recovery.thought_in, PromptState.OPEN), None
        if self._noise.is_incomplete and self._adapter.counts_tokens:
            yield from self._check_tags(self._noise, entry)
        if self._only_reasoning is not None:
            yield from self._check_for_hidden_end(self._only_reasoning, chunk, entry)

    def check_count(self, chunk: Json) -> Asking[None]:
        """If the reasoning and the end-of-turn token are all that the model has made, it wrote no end marker."""
        if made := self._adapter.tokens_made(chunk):
            self._never_closed = (yield Count(str(self._only_reasoning))) == made - 1

    def feed(self, update: Update, *, whole: bool, last: bool, turn_ended: bool = False) -> None:
        """Takes the fields that the proxy owns out of the update's message, and gives it pieces in their place."""
        reasoning, content, calls = take_fields(update.message)
        if whole and self.request.prefill and self._adapter.traits.repeats_prefill:
            sent = dig(self.request.body, "messages", -1)
            reasoning, content = (
                _after(dig(sent, "reasoning_content"), reasoning),
                _after(dig(sent, "content"), content),
            )
        update.server, self._server = self._server, None
        self.server_split |= bool(reasoning or (update.server and update.server.has_reasoning))
        update.server_called = bool(calls or (update.server and update.server.calls))
        update.was_answering = self.splitter.answering
        reasoning, parts = self._filtered(reasoning, content, final=last or bool(calls), turn_ended=turn_ended)
        update.pieces, self._unseen = self.splitter.feed(self._unseen) if self._unseen else [], ""
        if isinstance(self.splitter, CallSplitter) and (len(parts) > 1 or self._noise_in_call):
            update.pieces += self._rejoiner.feed(reasoning, "") + self._feed_with_noise_in_calls(parts)
        else:
            feed = self._rejoiner.feed_whole if whole else self._rejoiner.feed
            update.pieces += feed(reasoning, "".join(parts[::2]))
        for call in calls:
            update.pieces += self._rejoiner.call(call)
        update.thinking = self.splitter.thinking

    def flush(self, *, complete: bool) -> list[Piece]:
        """`complete`: the model itself ended the turn."""
        finish = self.splitter.finish if self._never_closed else self._rejoiner.finish
        return finish(complete=complete)

    def held_thought(self) -> str:
        """Flush a thought that is being cut off. A call that it holds is left a draft."""
        return "".join(piece.text for piece in self.flush(complete=False) if piece.kind is REASONING)

    def _new_rejoiner(self, dialect: Dialect | None, state: PromptState) -> Rejoiner:
        plan, body, prefill = self._plan, self.request.body, self.request.prefill
        grammar: Constraint | None = self.constraint or ("json" if fields.forces_call(body) else None)
        binding = grammar if grammar and not self._adapter.delays_grammar(body) else None
        promote = plan.promotes and not plan.defers_answer
        splitter: Splitter
        if calls := plan.calls:
            splitter = CallSplitter(
                dialect,
                state,
                syntaxes=calls.syntaxes,
                tools=calls.tools,
                constraint=binding,
                promote=promote,
                streams=plan.streams,
            )
        else:
            splitter = Splitter(dialect, state, constraint=binding, promote=promote)
        if self.constraint or (grammar and not calls):
            splitter.constrain()
        if prefill and not prefill.opens_call and (prefill.answer or (prefill.reasoning and not prefill.closed)):
            splitter.resume(prefill.reasoning, prefill.answer)
        return Rejoiner(splitter, state, self.request.reading.habits, json_expected=grammar == "json")

    def _filtered(self, reasoning: str, content: str, *, final: bool, turn_ended: bool) -> tuple[str, list[str]]:
        """The reasoning without its noise, and the content as text and noise in turn."""
        if self._echo:
            content = self._echo.feed(content) + (self._echo.flush() if final else "")
        if not self._finders:
            return reasoning, [content]
        in_content, in_reasoning = self._finders
        if reasoning or in_reasoning.holds_text:
            ends_turn = turn_ended and not (content or in_content.holds_text)
            reasoning = "".join(in_reasoning.feed(reasoning, final=final or bool(content), turn_ended=ends_turn)[::2])
        return reasoning, in_content.feed(content, final=final, turn_ended=turn_ended)

    def _feed_with_noise_in_calls(self, parts: list[str]) -> list[Piece]:
        """A call's strings stay exact: a model that edits a chat template writes special tokens into one."""
        pieces = []
        for place, part in enumerate(parts):
            if place % 2 == 0 and part:
                pieces += self._rejoiner.feed("", self._noise_in_call + part)
                self._noise_in_call = ""
            elif place % 2 and self.in_call:
                self._noise_in_call += part
        return pieces

    def _add_noise(self, token: str) -> None:
        self._finders = self._finders or [NoiseFinder(Noise()), NoiseFinder(Noise())]
        for finder in self._finders:
            finder.add(token)

    def _check_tags(self, noise: Noise, entry: Json) -> Asking[None]:
        """What looks like a special token is one if the tokenizer makes a single token of it."""
        message = message_of(entry)
        for text in message.get("reasoning_content"), message.get("content"):
            for found in SPECIAL_SHAPE.finditer(text) if isinstance(text, str) else ():
                tag, is_last = found[0], entry.get("finish_reason") and found.end() == len(found.string)
                if is_last or tag in self._checked_tags or tag in noise.tokens or not noise.may_be(tag):
                    continue
                if len(self._checked_tags) < _MAX_TAGS_CHECKED:
                    self._checked_tags.add(tag)
                    if (yield Count(tag)) == 1:
                        self._add_noise(tag)

    def _check_for_hidden_end(self, reasoning: Transcript, chunk: Json, entry: Json) -> Asking[None]:
        message = message_of(entry)
        if message.get("content") or message.get("tool_calls"):
            self._only_reasoning = None
            return
        if isinstance(text := message.get("reasoning_content"), str):
            reasoning.add(text)
        if entry.get("finish_reason") == "stop" and reasoning:
            self.awaits_count = self._adapter.counts_after_the_end(self.request.body, chunk)
            yield from self.check_count(chunk)


def _after(repeated: str | None, text: str) -> str:
    """A server's parser may have trimmed what it repeats."""
    forms = (repeated, repeated.lstrip(), repeated.strip()) if repeated else ()
    return next((text.removeprefix(form) for form in forms if text.startswith(form)), text)
