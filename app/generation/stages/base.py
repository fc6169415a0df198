"""What every stage has."""

from ....parsers import Kind
from ..events import Update

#: The most bytes that the fast path gathers before it shows them.
FULL_ALLOWANCE = 8192


class Stage:
    """Sees each update of one choice, after the split, and may change it or end the choice.

    A stage is not flushed when a later one ends the choice. So what it holds must be of no use by then.
    """

    #: The name under which it is counted, once it has changed the reply.
    repair: str | None = None
    #: It is dropped when the choice goes on into the answer with another request.
    ends_with_thought = False

    def feed(self, update: Update) -> None:
        raise NotImplementedError

    def flush(self, update: Update) -> None:
        """`update`, which has been fed, is the last of its upstream request. Add what is still held."""

    # For the fast path

    def allowance(self, kind: Kind) -> int:
        """How many bytes of plain text of this kind would now pass unchanged, and so may go by unseen."""
        return FULL_ALLOWANCE

    def notable(self, kind: Kind) -> str:
        """A pattern for the text that it must see all the same."""
        return ""

    def passed(self, kind: Kind, text: str) -> None:
        """`text` has gone by unseen."""
