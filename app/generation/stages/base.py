"""What every stage has."""

from ..events import Update


class Stage:
    """Sees each update of one choice, after the split, and may change it or end the choice.

    A stage is not flushed when a later one ends the choice. So what it holds must be of no use by then.
    """

    #: The name under which it is counted, once it has changed the reply.
    repair: str | None = None
    #: While this is false, plain text would pass unchanged and unnoticed, and so may skip the stage.
    needs_every_token = True
    #: Plain text with one of these characters must not skip it either.
    notable: frozenset[str] = frozenset()
    #: It is dropped when the choice goes on into the answer with another request.
    ends_with_thought = False

    def feed(self, update: Update) -> None:
        raise NotImplementedError

    def flush(self, update: Update) -> None:
        """`update`, which has been fed, is the last of its upstream request. Add what is still held."""
