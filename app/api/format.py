"""What a client format does: read a request into a chat request, and write the turn's events as its reply."""

from abc import ABC, abstractmethod
from typing import ClassVar, Self

from ...templates.request import ChatRequest
from ..errors import ApiError, Headers
from ..generation.completion import Completion
from ..generation.events import Encoder
from ..generation.pipeline import Pipeline
from ..jsonio import Json
from ..memory.locker import Locker
from ..planning.intent import Intent
from ..planning.plan import Plan
from ..settings import Settings


class Format(Encoder, ABC):
    """One request in a client's format. `request` is what it says, as a chat request."""

    name: ClassVar[str]
    #: The format has pings of its own, so quiet streams get them by default.
    always_beats: ClassVar[bool] = False
    #: The client did not write the chat request, so nothing in it is there for the upstream's sake.
    translates: ClassVar[bool] = False

    def __init__(self, request: ChatRequest, settings: Settings) -> None:
        self.request, self.settings = request, settings
        #: What the translation had to leave out.
        self.ignored: list[str] = []
        #: The id in the reply's body, once it has one.
        self.reply_id: object = None

    @classmethod
    @abstractmethod
    async def read(cls, body: Json, settings: Settings, locker: Locker) -> Self:
        """Check the client's JSON, and add what the client has left in the proxy's memory."""

    @staticmethod
    def error_body(error: ApiError) -> Json:
        return error.body

    @staticmethod
    def upstream_headers(headers: Headers) -> Headers:
        return headers

    def note_intent(self, intent: Intent) -> None:
        """Called before anything is written."""

    def note_plan(self, plan: Plan) -> None:
        """Called before any event is encoded. Heartbeats may have come first."""

    def note_pipeline(self, pipeline: Pipeline) -> None:
        """Called before the pipeline is fed."""

    async def saved_whole(self, completion: Completion) -> Json:
        """`whole`, after storing what the format stores. The reply may say whether that worked."""
        return self.whole(completion)

    async def saved_end(self) -> bytes:
        """The same for `end`."""
        return self.end()

    @abstractmethod
    def whole(self, completion: Completion) -> Json: ...

    # Each of the rest, and `encode`, gives a stream's next bytes.

    def begin(self) -> bytes:
        return b""

    @abstractmethod
    def heartbeat(self) -> bytes: ...

    @abstractmethod
    def end(self) -> bytes: ...

    @abstractmethod
    def fail(self, error: ApiError) -> bytes: ...
