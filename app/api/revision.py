"""What is changed in a conversation once its model is known: dropped thoughts return, and unseeable images go.

Both rest on what the server takes, which only a refusal shows. So the request may have a second try.
"""

from collections.abc import Callable

from msgspec.structs import replace

from ...templates.request import ChatRequest, only
from ..adapters.fields import ABOUT_THE_PROMPT
from ..errors import ApiError
from ..generation.choice import Choice
from ..generation.driver import Sink
from ..generation.events import Ending
from ..generation.pipeline import Pipeline
from ..jsonio import values_at
from ..memory.locker import Locker
from ..memory.thought_names import PastCall
from ..memory.thoughts import Thoughts
from ..models.model import Model
from ..planning.intent import Intent
from ..settings import Settings
from . import images

_IMAGES, _THOUGHTS = "images", "thoughts"
_ENDED = (Ending.FINISHED, Ending.STOPPED)
_RETURN_THE_PROMPT = (*ABOUT_THE_PROMPT, "return_token_ids", "return_prompt_token_ids")
_MAX_NAME = 256


class Revision:
    """One request's. `intent_for` gives what to plan, and is asked again if `should_retry` says so."""

    def __init__(self, intent: Intent, locker: Locker, settings: Settings) -> None:
        self._intent, self._locker, self._settings = intent, locker, settings
        self._requested_name = str(intent.request.get("model"))[:_MAX_NAME]
        self._may_restore = not (intent.hidden and _asks_for_prompt(intent.request))
        self._thoughts: Thoughts | None = None
        self._sent_thoughts = self._sent_images = False
        self.ignored: list[str] = []

    async def intent_for(self, model: Model) -> Intent:
        intent, self.ignored = self._intent, []
        self._sent_thoughts = self._sent_images = False
        messages = intent.request["messages"]
        names = model.name, intent.request.get("model")  # all unlisted models share the first
        has_calls = any(values_at(messages, "tool_calls"))
        remembers = (has_calls or intent.request.get("tools")) and self._remembers(model)
        self._thoughts = Thoughts(self._locker, names, intent.request) if remembers else None
        restorable = self._thoughts if has_calls and self._may_restore else None
        if restorable and (restored := await restorable.restored(model.profile.dialect)):
            messages, self._sent_thoughts = restored, True
        if images.has_result_images(messages):
            if self._is_refused(_IMAGES, model):
                messages = images.with_notes(messages)
                self.ignored.append("image")
            else:
                messages = images.after_results(messages) if intent.translated else messages
                self._sent_images = True
        if messages is intent.request["messages"]:
            return intent
        return replace(intent, request=intent.request | {"messages": messages})

    def should_retry(self, error: ApiError, model: Model) -> bool:
        """`error` came before any generation."""
        if error.cause != "upstream_error":
            return False
        if self._sent_images and images.says_text_only(error):
            model.note_refused_content(_IMAGES, self._requested_name)
            return True
        if self._sent_thoughts and error.status in (400, 413, 422):  # they may also be what overflows
            self._may_restore = False
            if "reasoning_content" in error.message and not model.profile.rendered:
                model.note_refused_content(_THOUGHTS, self._requested_name)
            return True
        return False

    def keeping_thoughts(self, pipeline: Pipeline, sink: Sink) -> Sink:
        """`sink`, which for a request with tools also keeps the thoughts that lead to calls."""
        if self._thoughts and self._intent.request.get("tools"):
            return _ThoughtKeeper(self._thoughts, pipeline, sink)
        return sink

    def _remembers(self, model: Model) -> bool:
        is_wanted = self._locker.has_store and self._settings.history != "drop"
        if not is_wanted or self._is_refused(_THOUGHTS, model):
            return False
        return not model.profile.rendered or model.adapter.history_form() is not None

    def _is_refused(self, content: str, model: Model) -> bool:
        return (content, self._requested_name) in model.refused_content


class _ThoughtKeeper:
    """Keeps a choice's thought before its finish reason is sent, at which a client may hang up and ask again."""

    def __init__(self, thoughts: Thoughts, pipeline: Pipeline, sink: Sink) -> None:
        self._thoughts, self._pipeline, self._sink = thoughts, pipeline, sink
        self._kept: set[Choice] = set()

    @property
    def send_now(self) -> Callable[[bytes], bool] | None:
        return self._sink.send_now  # never used for the bytes with which a choice ends

    async def begin(self) -> None:
        await self._sink.begin()

    async def send(self, data: bytes) -> None:
        for choice in self._pipeline.choices:
            ended_with_calls = choice.ending in _ENDED and choice.record.calls
            if ended_with_calls and choice not in self._kept:
                self._kept.add(choice)
                calls = [PastCall(call.id, call.name, call.arguments) for call in choice.record.calls.values()]
                await self._thoughts.keep(calls, str(choice.record.thought))
        await self._sink.send(data)


def _asks_for_prompt(request: ChatRequest) -> bool:
    """Such a reply would show the thoughts in the prompt."""
    return any(value is not False for value in only(request, _RETURN_THE_PROMPT).values())
