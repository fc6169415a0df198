"""Tell a marker that the model quotes, as in `</think>`, from one that it means."""

import copy
import re

REACH = 64
QUOTATION_MARKS = "\"'"
_TICKS = re.compile("`+")
_TICK_OR_BREAK = re.compile("[`\n]")
#: Text that ends with a quotation mark that opens.
OPENS_QUOTATION = re.compile(r"""(?:[ \t\n]["'\u2018«]|[“„「『])\Z""")
_RUN_OR_BREAK = re.compile("`+|~+|\n")
_LANGUAGE = re.compile(r"[\w+#-]*\s*")


class Quoting:
    """Follows a thought, to say whether an end marker at its end is quoted."""

    __slots__ = ("_mark", "_odd", "_run")

    def __init__(self) -> None:
        self._odd = False  # the single backticks on this line
        self._run = 0  # backticks at the very end, which the next piece may extend
        self._mark = ""  # a quotation mark at the very end

    @property
    def at_rest(self) -> bool:
        """Text without a backtick, and with no quotation mark at its end, would change nothing."""
        return not (self._odd or self._run or self._mark)

    def covers(self, blank: str, text: str, after: int, final: bool) -> bool | None:
        """Whether the marker that follows `blank` and ends at `after` is quoted. None if more text must tell."""
        if self._mark and not blank:
            if after == len(text) and not final:
                return None
            if text.startswith(self._mark, after):
                return True
        if "\n" in blank or self._odd == (self._run == 1):
            return False
        return _backtick_closes(text, after, final)

    def feed(self, text: str) -> None:
        self._mark = text[-1] if text[-1] in QUOTATION_MARKS else ""
        if not (self._odd or self._run or "`" in text):
            return
        if "\n" in text:
            self._odd, self._run, text = False, 0, text[text.rindex("\n") + 1 :]
        # Two backticks stand for any longer run.
        text, self._run = "`" * min(self._run, 2) + text, 0
        for run in _TICKS.finditer(text):
            if run.end() == len(text):
                self._run = len(run[0])
            elif len(run[0]) == 1:
                self._odd = not self._odd


def _backtick_closes(text: str, position: int, final: bool) -> bool | None:
    """Whether a backtick soon after `position` closes a quotation. None if more text is needed to tell."""
    found = _TICK_OR_BREAK.search(text, position, position + REACH)
    if found is None:
        return False if final or len(text) >= position + REACH else None
    if found[0] == "\n":
        return False
    if found.end() == len(text):
        return True if final else None
    return not text[found.end()].isalnum()


class Code:
    """Follows Markdown, to say whether its end lies in backticks, a code fence or a quotation."""

    def __init__(self) -> None:
        self._fence = ""  # the run that opened the fence
        self._fence_is_inline = False  # it opened on this line
        self._after_fence: str | None = None  # the line's rest, if it opened in mid-line and so may be only mentioned
        self._inner_fences = 0  # that are open inside it
        self._span = ""  # the run that opened inline code
        self._span_goes_on = False  # past the line's end
        self._line_is_blank = True
        self._line_is_quoted = False  # it begins with >
        self._has_open_quote = False  # an odd number of straight ones on this line
        self._ending = "\n"  # the last two characters
        self._run = ""  # at the very end, which the next piece may extend

    @property
    def at_rest(self) -> bool:
        """Words would change nothing, unless they hold a backtick, a tilde, a line break or a quotation mark."""
        if self._run or self._line_is_blank or self._after_fence is not None or self._ending[-1] in " \t":
            return False
        return not self._opens_quotation("")

    def feed(self, text: str) -> None:
        self._ending = (self._ending + text[-2:])[-2:]
        text, self._run, position = self._run + text, "", 0
        for found in _RUN_OR_BREAK.finditer(text):
            self._pass_words(text[position : found.start()])
            position = found.end()
            if found[0] == "\n":
                self._end_line()
            elif position == len(text):
                self._run = found[0][:REACH]
            else:
                self._take(found[0][:REACH], following=text[position])
        self._pass_words(text[position:])

    def quotes(self, blank: str) -> bool:
        """Whether markup that follows `blank` begins a quotation, or stands in a block quote."""
        return (self._line_is_quoted and "\n" not in blank) or self._opens_quotation(blank)

    def covers(self, blank: str) -> bool:
        """Whether markup that follows `blank` is code. If so, it stays code for all its lines."""
        ahead = copy.copy(self)
        ahead.feed(blank)
        if ahead._run:
            ahead._take(ahead._run, following="\n")
        self._span_goes_on = bool(ahead._span) or ahead._after_fence is not None
        return bool(ahead._fence or ahead._span)

    def _opens_quotation(self, blank: str) -> bool:
        ending = self._ending + blank
        return (self._has_open_quote and ending[-1] == '"') or bool(OPENS_QUOTATION.search(ending))

    def _end_line(self) -> None:
        if not self._span_goes_on:
            self._span = ""
            if self._after_fence is not None and not _LANGUAGE.fullmatch(self._after_fence):
                self._fence = ""  # a sentence about fences
        self._span_goes_on, self._after_fence = bool(self._span), None
        self._line_is_blank = True
        self._line_is_quoted = self._fence_is_inline = self._has_open_quote = False

    def _pass_words(self, text: str) -> None:
        self._has_open_quote ^= text.count('"') % 2 == 1
        if self._after_fence is not None:
            self._after_fence = (self._after_fence + text)[:REACH]
        if self._line_is_blank and (words := text.lstrip()):
            self._line_is_blank, self._line_is_quoted = False, words[0] == ">"

    def _take(self, run: str, following: str) -> None:
        begins_line, self._line_is_blank = self._line_is_blank, False
        if self._fence:
            if not (run.startswith(self._fence) and (begins_line or self._fence_is_inline or following in "\r\n")):
                return
            if begins_line and following.islower():  # a language: models nest fences without making the outer longer
                self._inner_fences += 1
            elif self._inner_fences:
                self._inner_fences -= 1
            else:
                self._fence, self._after_fence, self._span_goes_on = "", None, False
        elif self._span:
            if run == self._span:
                self._span, self._span_goes_on = "", False
        elif len(run) >= 3 and (begins_line or (run[0] == "`" and following != " ")):
            self._fence, self._fence_is_inline, self._after_fence = run, True, None if begins_line else ""
        elif run[0] == "`":
            self._span = run
