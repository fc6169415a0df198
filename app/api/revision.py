"""What is changed in a conversation once its model is known: dropped thoughts return, and unseeable images go.

Both rest on what the server takes, which only a refusal shows. So the request may have a second try.
"""

from collections.abc import Callable
from dataclasses import replace
from weakref import WeakValueDictionary

from ..adapters.fields import ABOUT_THE_PROMPT
from ..errors import ApiError
from ..generation.choice import Choice
from ..generation.events import Ending
from ..generation.pipeline import Pipeline
from ..generation.turn import Sink
from ..jsonio import Json
from ..memory.locker import Locker
from ..memory.thoughts import Call, Thoughts
from ..models.model import Model
from ..planning.intent import Intent
from ..settings import Settings
from . import images

_IMAGES, _THOUGHTS = "images", "thoughts"
_ENDED = (Ending.FINISHED, Ending.STOPPED)
_RETURN_THE_PROMPT = (*ABOUT_THE_PROMPT, "return_token_ids", "return_prompt_token_ids")
#: What each model's server has refused. A model that is swapped or studied anew takes its entries with it.
_refused: WeakValueDictionary[tuple[int, str], Model] = WeakValueDictionary()


class Revision:
    """One request's. `intent_for` gives what to plan, and after a refusal `gives_way` says whether to plan again."""

    def __init__(self, intent: Intent, locker: Locker, settings: Settings) -> None:
        self._intent, self._locker, self._settings = intent, locker, settings
        self._may_restore = not (settings.reasoning_field == "hidden" and _asks_for_prompt(intent.request))
        self._thoughts: Thoughts | None = None
        self._sent: set[str] = set()
        self.ignored: list[str] = []

    async def intent_for(self, model: Model) -> Intent:
        intent, self._sent, self.ignored = self._intent, set(), []
        messages = intent.request["messages"]
        names = model.name, intent.request.get("model")  # all unlisted models share the first
        self._thoughts = Thoughts(self._locker, names, messages) if self._remembers(model) else None
        if self._thoughts and self._may_restore and (restored := await self._thoughts.restored(model.profile.dialect)):
            messages = restored
            self._sent.add(_THOUGHTS)
        if images.has_result_images(messages):
            if (id(model), _IMAGES) in _refused:
                messages = images.with_notes(messages)
                self.ignored.append("image")
            else:
                messages = images.after_results(messages) if intent.translated else messages
                self._sent.add(_IMAGES)
        if messages is intent.request["messages"]:
            return intent
        return replace(intent, request=intent.request | {"messages": messages})

    def gives_way(self, error: ApiError, model: Model) -> bool:
        """`error` came before any generation."""
        if error.cause != "upstream_error":
            return False
        if _IMAGES in self._sent and images.says_text_only(error):
            _refused[id(model), _IMAGES] = model
            return True
        if _THOUGHTS in self._sent and error.status in (400, 413, 422):  # they may also be what overflows
            self._may_restore = False
            if "reasoning_content" in error.message and not model.profile.rendered:
                _refused[id(model), _THOUGHTS] = model
            return True
        return False

    def keeping_thoughts(self, pipeline: Pipeline, sink: Sink) -> Sink:
        """`sink`, which for a request with tools also keeps the thoughts that lead to calls."""
        if self._thoughts and self._intent.request.get("tools"):
            return _Keeping(self._thoughts, pipeline, sink)
        return sink

    def _remembers(self, model: Model) -> bool:
        if not self._locker.has_store or self._settings.history == "drop" or (id(model), _THOUGHTS) in _refused:
            return False
        return not model.profile.rendered or model.adapter.history_form() is not None


class _Keeping:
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
            if (call := choice.record.first_call) and choice.ending in _ENDED and choice not in self._kept:
                self._kept.add(choice)
                await self._thoughts.keep(Call(call.id, call.name, "".join(call.arguments)), str(choice.record.thought))
        await self._sink.send(data)


def _asks_for_prompt(request: Json) -> bool:
    """Such a reply would show the thoughts in the prompt."""
    return any(request.get(name) is not None and request[name] is not False for name in _RETURN_THE_PROMPT)
