"""A whole turn: a free thought, and then calls, free text or an answer in a format."""

from ...dialects import Dialect
from ...prompt import PromptState
from ..syntax import CallSyntax
from .calls import Calls
from .free_text import SPACING, Prose, TextWithout, hint_of
from .rules import (
    BLANK,
    EMPTY,
    MARGIN,
    NEVER,
    Expression,
    Rules,
    any_of,
    choice,
    either,
    literal,
    optional,
    sequence,
)

#: Characters of the openings of calls that have no marker. Each is a state of the free text.
MAX_UNMARKED = 2000
_MAX_AT_START = 128  # the same where only the answer's start is watched, and the openings can be cut short
_QUOTATION_MARKS = (("`", "`"), ('"', '"'), ("'", "'"), ("“", "”"))
_WORDS_GO_ON = '(" " [a-z] | [.,])'


class Turn:
    def __init__(self, rules: Rules, dialect: Dialect, state: PromptState, syntax: CallSyntax | None) -> None:
        self._rules, self._dialect, self._state, self._syntax = rules, dialect, state, syntax
        self._thought_text = TextWithout(rules, dialect.ends)

    def bound(self, calls: Expression, answer: Expression, *, is_json: bool) -> Expression:
        """After the thought come `calls` or `answer`, and nothing else."""
        dialect = self._dialect
        wrapper_ends = [*dialect.answer_ends, self._syntax.prefill_lead.strip() if self._syntax else ""]
        empty_answer = sequence(optional(self._answer_start, MARGIN), any_of(filter(None, wrapper_ends)), self._header)
        calling = sequence(either(EMPTY, empty_answer, sequence(self._answer_start, MARGIN)), calls, self._ending)
        answer = self._rules.share(sequence(answer, self._ending if is_json else self._closers))
        wrapped = sequence(self._answer_start, BLANK, answer)
        needs_header = dialect.channels and self._state is not PromptState.CLOSED
        after_header = self._rules.share(either(calling, wrapped, answer if is_json and not needs_header else NEVER))
        bare = NEVER if needs_header or is_json else answer  # whitespace before it would break its pattern
        at_once = either(sequence(self._header, after_header), bare)
        after_thought = sequence(self._header, either(after_header, bare))
        may_skip_thought = self._state is PromptState.OPEN and not dialect.channels
        if is_json and may_skip_thought:
            # A model that skips the thought could not end its turn otherwise. The first character tells the two apart.
            thought = self._rest_of_thought(not_first=" \t\r\n{[")
            return sequence(BLANK, either(answer, sequence(thought, after_thought)))
        return self._after_thoughts(at_once, after_thought)

    def free(self, calls: Calls, *, parallel: bool) -> Expression:
        """Text is free, but what would be read as a call is a valid one. NEVER if the two cannot be told apart."""
        rules, dialect = self._rules, self._dialect
        markers = calls.markers(dialect.markers)
        unmarked = [] if dialect.channels else calls.unmarked_openings  # in channels, only a header is unmarked
        is_whole_answer = bool(unmarked and self._syntax and not self._syntax.follows_text)
        openers = [*markers, *([] if is_whole_answer else unmarked)]
        if not is_whole_answer and sum(map(len, unmarked)) > MAX_UNMARKED:
            return NEVER
        markup = calls.markup(parallel=parallel, with_slips=True)
        if markup == NEVER:
            return NEVER

        answer, onward, last = rules.reserve(), rules.reserve(), rules.reserve()
        message_ends = [*dialect.ends, *dialect.answer_ends] if dialect.channels else []
        stop = optional(any_of(message_ends), optional(self._header, answer))
        prose = Prose(rules, openers + message_ends, onward, last)
        after_calls = self._ending
        if not is_whole_answer:
            after_calls = prose.anywhere() if parallel else TextWithout(rules, openers).rule()
        calling = sequence(markup, after_calls)
        unlike_calls = [marker for marker, is_before_word in markers.items() if not is_before_word]
        mention = either(_quoted(list(markers)), sequence(any_of(unlike_calls), _WORDS_GO_ON))
        resumed = sequence(rules.share(mention), prose.anywhere())
        rules.define(onward, either(stop, calling, resumed))
        rules.define(last, either(stop, sequence(markup, self._ending)))

        if dialect.channels:
            words = sequence(self._answer_start, prose.anywhere())
            rules.define(answer, either(calling, words, sequence(self._thought, self._header, answer)))
            at_once = either(sequence(self._header, answer), prose.anywhere() if self._is_closed else NEVER)
        else:
            words = prose.from_first_word(_shortened(unmarked) if is_whole_answer else ())
            # Most tokens begin with a space. If only BLANK took it, xgrammar would try them while the model waits.
            rules.define(answer, either(calling, resumed, words, sequence('" "', words)))
            at_once = sequence(BLANK, optional(answer))
        answered = self._after_thoughts(at_once, sequence(self._header if dialect.headers else BLANK, answer))
        return either(answered, self._only_a_thought(openers, markup))

    @property
    def _is_closed(self) -> bool:
        return self._state is PromptState.CLOSED

    def _after_thoughts(self, at_once: Expression, after_thought: Expression) -> Expression:
        if self._is_closed:
            return at_once
        more = EMPTY
        if self._dialect.headers:
            more = self._rules.repeat(sequence(self._header, self._thought))
        thinking = sequence(self._into_thought, self._rest_of_thought(), more, after_thought)
        return thinking if self._state is PromptState.OPEN else either(thinking, at_once)

    def _only_a_thought(self, openers: list[str], markup: Expression) -> Expression:
        """A call that is a turn's last word is delivered even from a thought, so there it has to be valid."""
        if self._is_closed:
            return NEVER
        ends = self._dialect.ends
        text = TextWithout(self._rules, map(hint_of, [*ends, *openers])).rule()
        return sequence(self._into_thought, text, optional(markup), optional(BLANK, any_of(ends)), self._ending)

    @property
    def _into_thought(self) -> Expression:
        return EMPTY if self._state is PromptState.OPEN else sequence(self._header, self._start(self._dialect.starts))

    @property
    def _thought(self) -> Expression:
        return sequence(self._start(self._dialect.starts), self._rest_of_thought())

    def _rest_of_thought(self, not_first: str = "") -> Expression:
        ends, text = self._dialect.ends, self._thought_text
        after_mentions = self._rules.repeat(sequence(_quoted(list(ends)), text.rule()))
        return self._rules.share(sequence(text.rule(not_first), after_mentions, any_of(ends)))

    @property
    def _answer_start(self) -> Expression:
        return self._start(self._dialect.answer_starts)

    def _start(self, markers: tuple[str, ...]) -> Expression:
        """A channel's marker that is a part of another lacks its end, and a content type may come before that."""
        if not self._dialect.channels:
            return any_of(markers)
        options = []
        for marker in markers:
            rests = [other.removeprefix(marker) for other in markers if other != marker and other.startswith(marker)]
            content_type = sequence(BLANK, any_of(self._dialect.headers), any_of(rests))
            options.append(sequence(literal(marker), content_type if rests else EMPTY))
        return self._rules.share(choice(options))

    @property
    def _header(self) -> Expression:
        """What stands between two blocks."""
        return self._rules.share(sequence(MARGIN, optional(any_of(self._dialect.headers), MARGIN)))

    @property
    def _closers(self) -> Expression:
        """The turn's last markers are optional, since an engine takes a stop token for the end and not for text."""
        markers = [*self._dialect.answer_ends, *(self._syntax.turn_ends if self._syntax else ())]
        return self._rules.repeat(sequence(BLANK, any_of(markers)), 0, 2)

    @property
    def _ending(self) -> Expression:
        return self._rules.share(sequence(self._closers, BLANK))


def _quoted(markers: list[str]) -> Expression:
    return choice(sequence(literal(left), any_of(markers), literal(right)) for left, right in _QUOTATION_MARKS)


def _shortened(openings: list[str]) -> set[str]:
    """Cut to one length, so that they have few beginnings in all."""
    beginnings = 0
    for length in range(1, max(map(len, openings))):
        cut = {opening[:length] for opening in openings}
        beginnings += len(cut)
        if beginnings > _MAX_AT_START:
            return {opening.rstrip(SPACING) for opening in cut}
    return set(openings)
