"""Run a capture through today's pipeline. Recorded bytes and answers take the place of the server."""

from collections import defaultdict
from dataclasses import dataclass, field
from io import BytesIO
from typing import Any

from msgspec.structs import asdict

from ...parsers import Kind
from ...templates.chat import function_of
from ..errors import ApiError, broken_reply
from ..generation.completion import WholeChoice
from ..generation.events import Encoder, Ending, Event, Update
from ..generation.pipeline import Pipeline
from ..generation.questions import Compute, FindPrompt, Question
from ..generation.reader import Observer
from ..generation.sources import Delta, Reading, UpstreamRequest
from ..jsonio import Json
from ..models.prompt import Prompt
from .schema import Handling, PromptEnd, ReplyForm


@dataclass
class Step:
    """A stretch of text that goes one way, a call with its name as the text, or an ending with its reason."""

    kind: Kind | Ending
    text: str


@dataclass
class Trace:
    """One choice, before and after."""

    #: What its decoder was fed: texts and calls, each with the field that it came in.
    fed: list[tuple[str, str]] = field(default_factory=list)
    outcome: WholeChoice = field(default_factory=WholeChoice)
    #: What came of that. It does not depend on how the reply was cut.
    steps: list[Step] = field(default_factory=list)
    #: The flaws that were forgiven in each call, by its number.
    call_repairs: dict[int, tuple[str, ...]] = field(default_factory=dict)

    @property
    def raw(self) -> str:
        return "".join(text for name, text in self.fed if name != "tool_calls")

    @property
    def streamed_reasoning(self) -> str:
        """A stream cannot take back a thought that turns out to be the answer."""
        return "".join(step.text for step in self.steps if step.kind is Kind.REASONING)

    def add(self, update: Update) -> None:
        for kind, text, call in update.pieces:
            if kind is Kind.CALL:
                self.call_repairs[call.number] = call.repairs
                if name := function_of(call.fields).name:  # only a call's first fragment has it
                    self.steps.append(Step(kind, str(name)))
            elif self.steps and self.steps[-1].kind is kind:
                self.steps[-1].text += text
            elif text:
                self.steps.append(Step(kind, text))
        if update.ending:
            self.steps.append(Step(update.ending, update.finish or ""))
        self.outcome.add(update)


class Replay(Encoder, Observer):
    """Creating one runs it. It is the pipeline's observer and encoder."""

    def __init__(self, capture: Json) -> None:
        self._capture = capture
        self.plan = Handling.of(capture["handling"]).as_plan(capture.get("chat_request", {}))
        self.traces: dict[int, Trace] = defaultdict(Trace)
        self.usage: Json | None = None
        #: Where the capture lacks what today's pipeline needs.
        self.gaps: list[str] = []
        spelling = {int(token): text for token, text in capture.get("spelling", {}).items()}
        self.pipeline = Pipeline(self.plan, spelling, encoder=self, observer=self)
        for trip in capture.get("trips", []):
            if trip.get("status", 200) == 200 and not self.pipeline.error:
                self._follow(trip)
        self._finish()

    def _follow(self, trip: Json) -> None:
        pipeline, continued = self.pipeline, None
        if (index := trip.get("continues")) is not None:
            continued = next((c for c in pipeline.choices if c.index == index and c.ending is Ending.PAUSED), None)
            if continued is None:
                self.gaps.append("The thought is no longer cut off, so the request that went on from it is not read.")
                return
        prompt = PromptEnd.of(trip["prompt"]).revived(Prompt) if trip.get("prompt") else None
        reading = ReplyForm.of(trip["reading"]).revived(Reading)
        pipeline.begin(UpstreamRequest(trip["body"], reading), prompt, continued)
        reply = BytesIO(trip["reply"].encode(errors="surrogateescape"))
        parts = [reply.read(size) for size in trip.get("cuts", [])]
        if rest := reply.read():  # the reply was edited by hand
            parts.insert(len(parts) - parts.count(b""), rest)
        for part in [b"".join(parts)] if trip.get("whole") else parts:
            if not pipeline.over:
                (pipeline.feed_whole if trip.get("whole") else pipeline.feed)(part)
                self._answer_questions()
        if not pipeline.over:
            pipeline.break_off(self._cause_of_end())

    def _finish(self) -> None:
        pipeline = self.pipeline
        if pipeline.error or not pipeline.readers:
            return
        for choice in pipeline.choices:
            if choice.ending is not Ending.PAUSED:
                continue
            if self.plan.max_tokens and choice.tokens >= self.plan.max_tokens:
                pipeline.end_paused(choice, "length")
            else:
                self.gaps.append("The thought is cut off, and the capture has no reply that goes on from it.")
        pipeline.close()
        self._answer_questions()

    def _cause_of_end(self) -> ApiError:
        if error := self._capture.get("error"):
            return ApiError(error["status"], error["message"], error["cause"])
        return broken_reply("had sent no more when the capture ended")

    def _answer_questions(self) -> None:
        while question := self.pipeline.question:
            self.pipeline.answer(self._answer_to(question))

    def _answer_to(self, question: Question) -> Any:
        if isinstance(question, Compute):
            return question.work()
        kind = type(question)
        for pair in self._capture.get("answers", []):
            if pair["question"] == kind.__name__ and pair["about"] == asdict(question):
                return PromptEnd.of(pair["answer"]).revived(Prompt) if kind is FindPrompt else pair["answer"]
        self.gaps.append(f"The capture has no answer to a look-up ({kind.__name__}).")
        if kind is FindPrompt:  # the one question that must have an answer
            return Prompt.of("", self.plan.dialect, "none")
        return None

    def see_delta(self, index: int, delta: Delta) -> None:
        fed = self.traces[index].fed
        fed += [part for part in (("reasoning_content", delta.reasoning), ("content", "".join(delta.text))) if part[1]]
        for call in delta.calls:
            name, arguments, _ = function_of(call)
            line_break = "\n" if fed and fed[-1][0] == "tool_calls" else ""
            fed.append(("tool_calls", (f"{line_break}{name} " if name else "") + str(arguments or "")))

    def encode(self, events: list[Event]) -> bytes:
        for event in events:
            if isinstance(event, Update):
                self.traces[event.choice["index"]].add(event)
            else:
                self.usage = event.envelope.get("usage") or self.usage
        return b""
