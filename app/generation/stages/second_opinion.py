"""Weigh the server's own tool calls, where the proxy reads the exact text beside them.

A call that both have read keeps the server's id. A call that only the server has read may be in a syntax that the
proxy does not know, or one that the server's grammar forced. Its markup must then not reach the client as text, so
answer text waits while the server shows none. But it may as well be a draft, a quotation or a broken call, so it
stands only where the answer bears it out.
"""

import re
from dataclasses import dataclass, field, replace
from os.path import commonprefix

from ....parsers import Piece
from ....parsers.markdown import Markdown
from ....parsers.splitter import ANSWER, CALL, REASONING
from ....parsers.tool_calls import ReadCall, call_opening
from ...jsonio import Json, dig
from ...planning.plan import CallPlan
from ..events import Update
from .base import Stage
from .calls import parsed_arguments

_CLOSERS = ">]})"


@dataclass
class _ServerCall:
    id: object
    name: str
    fragments: list[str] = field(default_factory=list)
    is_from_thought: bool = False

    @property
    def arguments(self) -> Json | None:
        return parsed_arguments("".join(self.fragments) or "{}")

    @property
    def piece(self) -> Piece:
        function = {"name": self.name, "arguments": "".join(self.fragments) or "{}"}
        return Piece(CALL, "", {"id": self.id, "type": "function", "function": function})

    def is_marked_up_in(self, text: str) -> bool:
        """In every syntax, a bracket stands shortly before the name or right after it."""
        name = re.escape(self.name)
        return bool(re.search(rf"[<\[{{].{{0,128}}{name}|{name}[({{]", text, re.S))


class SecondOpinion(Stage):
    ends_with_thought = True  # each upstream request gets its own
    notable = frozenset("`~\n")  # where code begins and ends

    def __init__(self, plan: CallPlan) -> None:
        self._plan = plan
        self._unmatched: list[_ServerCall] = []
        self._growing: dict[object, _ServerCall] = {}  # by the server's index
        self._held: list[str] = []
        self._code = Markdown()  # follows the answer that has been let through
        self._read_one = self._has_candidate = self.needs_every_token = False

    def feed(self, update: Update) -> None:
        if (server := update.server) is None:
            return
        for call in server.calls:
            self._note(call, update)
        shows_only_thought = server.has_reasoning and not update.was_answering
        waits = server.is_silent or shows_only_thought or self._has_candidate
        pieces = [] if waits else self._release()
        for piece in update.pieces:
            if piece.kind is ANSWER and not self._read_one:
                self._held.append(piece.text)
                pieces += [] if waits else self._release()
                continue
            pieces += [*self._release(), piece]
            if isinstance(piece.call, ReadCall) and piece.call.name:
                self._read_one = True
                self._lend_id(piece.call, update)
        update.pieces, self.needs_every_token = pieces, bool(self._held)

    def flush(self, update: Update) -> None:
        if self._read_one or update.finish not in ("stop", "tool_calls"):
            update.pieces += self._release()
            return
        held, self._held = "".join(self._held), []
        shown = commonprefix([held, update.server.answer if update.server else ""])  # noqa: RUF071 - no path
        update.pieces += self._let_through(shown)
        unshown = held[len(shown) :]
        markup = unshown if self._plan.is_forced else unshown[: max(map(unshown.rfind, _CLOSERS)) + 1]
        calls = [call.piece for call in self._unmatched if self._is_borne_out(call, markup)]
        update.pieces += calls + self._let_through(unshown[len(markup) :].rstrip() if calls else unshown)

    def fragments_of(self, index: str) -> list[str]:
        call = self._growing.get(index)
        return call.fragments if call else []

    def _release(self) -> list[Piece]:
        text, self._held = "".join(self._held), []
        return self._let_through(text)

    def _let_through(self, answer: str) -> list[Piece]:
        if not answer:
            return []
        self._code.feed(answer)
        return [Piece(ANSWER, answer)]

    def _note(self, part: Json, update: Update) -> None:
        index, name = str(part.get("index")), dig(part, "function", "name")
        if name and isinstance(name, str):
            call = self._growing[index] = _ServerCall(part.get("id"), name)
            thought = "".join(piece.text for piece in update.pieces if piece.kind is REASONING)
            call.is_from_thought = update.thinking or call.is_marked_up_in(thought)
            self._has_candidate |= not call.is_from_thought
            self._unmatched.append(call)
        if isinstance(arguments := dig(part, "function", "arguments"), str):
            self.fragments_of(index).append(arguments)

    def _lend_id(self, read: ReadCall, update: Update) -> None:
        """Give the proxy's call the id of the server's. Of several with its name, some may be drafts."""
        named = [call for call in self._unmatched if call.name == read.name and isinstance(call.id, str)]
        if len(named) > 1:
            arguments = parsed_arguments(read.arguments)
            named = [call for call in named if call.arguments in (arguments, None)] or named
        if named:
            self._unmatched = [call for call in self._unmatched if call.id != named[0].id]
            update.call_ids[read.number] = str(named[0].id)

    def _is_borne_out(self, call: _ServerCall, markup: str) -> bool:
        """`markup` is the part of the answer that the server has not shown."""
        tool = next((tool for tool in self._plan.tools if dig(tool, "function", "name") == call.name), None)
        arguments = call.arguments
        if not (markup and tool and arguments is not None):
            return False
        if self._plan.is_forced:  # the server's grammar may leave out even the name
            return True
        if call.is_from_thought or not call.is_marked_up_in(markup) or self._is_in_own_syntax(markup):
            return False
        required = dig(tool, "function", "parameters", "required")
        if isinstance(required, list) and not all(str(key) in arguments for key in required):
            return False  # some parsers make a call of its mere beginning
        return all(key in markup for key in arguments) and not self._code.is_open(markup.partition(call.name)[0])

    def _is_in_own_syntax(self, markup: str) -> bool:
        """In the model's own syntax, the proxy would have read a call if there were one."""
        if not self._plan.is_learned:
            return False
        syntax = replace(self._plan.syntaxes[0], prefill_lead="")
        if syntax.shape != "json":  # the outer opener may be missing
            syntax = replace(syntax, section_start="")
        opening = "".join(call_opening(syntax).split())
        return bool(opening) and opening in "".join(markup.split())
