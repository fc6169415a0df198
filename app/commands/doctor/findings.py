"""What the results say of a set-up: each problem, and its cure."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ....parsers import PromptState
from ...adapters import Ability
from ...models.model import Model
from .second_turn import SecondTurn
from .trials import Wanted
from .verdicts import Result, Verdict

_REPORT_IT = "keep the request with `serve --capture DIR`, and report it"


class Finding(NamedTuple):
    problem: str
    cure: str


@dataclass(frozen=True)
class Diagnosis:
    model: Model
    results: list[Result]
    second_turn: SecondTurn
    #: The settings under which the operator's template ends the prompt otherwise than the server. None: it has none.
    differing: list[str] | None
    deletes_end_marker: bool

    @property
    def ok(self) -> bool:
        failures = [result for result in self.results if result.fails]
        if self.parser == "right":  # what it loses of a quoted marker is too rare to fail a sound set-up for
            failures = [result for result in failures if result not in self.lost_quotes]
        return not (failures or self.deletes_end_marker or self.second_turn.error)

    @property
    def lost_quotes(self) -> list[Result]:
        return [result for result in self._json_trials if result.proxied_verdict is Verdict.LOST]

    @property
    def saw_answer(self) -> bool:
        return any(result.proxied.content.strip() or result.proxied.calls for result in self.results)

    @property
    def parser(self) -> str:
        """Judged on ordinary replies, since a quoted marker trips even the right parser of many a model."""
        ordinary = [result for result in self.results if result.trial.wanted is not Wanted.JSON]
        files_reasoning = any(result.alone.reasoning for result in ordinary)
        is_always_on = self.model.facts.parses and not self.model.adapter.traits.parser_is_optional
        if not (files_reasoning or is_always_on):
            return "wrong" if any(result.alone.reasoning for result in self.results) else "off"
        if any(result.alone_verdict.is_wrong_split and not result.defies_prompt for result in ordinary):
            return "wrong"
        files_answers = any(result.alone.content.strip() or result.alone.calls for result in ordinary)
        return "right" if files_reasoning and files_answers else "not shown"

    @property
    def template_disagrees(self) -> bool | None:
        has_evidence = self.model.adapter.renders or self._misread
        if self.differing is None or not has_evidence:
            return None
        return bool(self.differing or self._misread)

    @property
    def findings(self) -> list[Finding]:
        found = [*self._refusals(), *self._of_template(), *self._of_parser(), *self._of_text()]
        if not found and (failure := next((result for result in self.results if result.fails), None)):
            found.append(Finding(f"Through the proxy, {failure.proxied_verdict} ({failure.title}).", _REPORT_IT))
        return [*found, *self._of_second_turn(), *self._of_grammars()]

    @property
    def _json_trials(self) -> list[Result]:
        return [result for result in self.results if result.trial.wanted is Wanted.JSON]

    @property
    def _misread(self) -> Result | None:
        """Where the server renders nothing for us, a leak after a prompt that looked closed shows a wrong template."""
        leaks = (result for result in self.results if result.proxied_verdict is Verdict.LEAK)
        return next((r for r in leaks if r.prompt.source == "local" and r.prompt.state is not PromptState.OPEN), None)

    @property
    def _cure_for_tools(self) -> str:
        advice = self.model.adapter.traits.advice.tools_on
        if self.model.tool_calls == "server":
            return f"let the proxy read calls with --tool-calls auto, or {advice}"
        return advice

    def _through_proxy(self, verdict: Verdict) -> Result | None:
        return next((result for result in self.results if result.proxied_verdict is verdict), None)

    def _refusals(self) -> Iterator[Finding]:
        if broken := next((result for result in self.results if result.server_breaks), None):
            problem = f"The server alone fails ({broken.title}): {broken.alone.error}"
            yield Finding(problem, "look at its log, and check --upstream and --model")
            return
        for wanted, result in {r.trial.wanted: r for r in self.results if r.proxied.error}.items():
            if not result.alone.error:
                yield Finding(
                    f"Only through the proxy, a request fails ({result.title}): {result.proxied.error}", _REPORT_IT
                )
            elif wanted is Wanted.CALL:
                problem = f"Requests with tools are refused, also through the proxy: {result.proxied.error}"
                yield Finding(problem, self._cure_for_tools)
            else:
                yield Finding(f"The server refuses a JSON schema: {result.alone.error}", "send it none, or allow them")

    def _of_template(self) -> Iterator[Finding]:
        if self.differing:
            problem = f"The local template ends the prompt otherwise than the server ({', '.join(self.differing)})."
            yield Finding(problem, "leave out --template: this server renders its own prompts")
        if self._misread:
            problem = f"The model thought where the local template leaves no thought open ({self._misread.title})."
            yield Finding(problem, "give the server's template and defaults with --template and --template-kwargs")
        if defiant := next((result for result in self.results if result.defies_prompt), None):
            problem = f"The model thought although its prompt had closed the thought ({defiant.title})."
            yield Finding(problem, "leave thinking on for this model, or give the server the model's own template")
        sources = {result.prompt.source for result in self.results}
        if "none" in sources and not self.model.profile.rendered:
            yield Finding("There is no template, so a prefilled marker goes unseen.", "give one with --template")
        elif sources & {"probe", "traffic"}:
            problem = "There is no template, so how prompts end was learned from the model, and controls do not work."
            yield Finding(problem, "give one with --template")

    def _of_parser(self) -> Iterator[Finding]:
        advice = self.model.adapter.traits.advice
        is_mended = not any(result.proxied_verdict.is_wrong_split for result in self.results)
        mended = " The proxy repairs that." if is_mended else ""
        if self.deletes_end_marker:
            yield Finding("The server deletes the end marker, so thought and answer merge.", advice.keep_markers)
        if self.parser == "wrong":
            yield Finding(f"The server's parser is wrong for this model.{mended}", advice.parser_off)
        if self.lost_quotes:
            problem = "The server's parser throws away the text before a quoted marker. No proxy can restore it."
            yield Finding(problem, advice.parser_off)
        elif self.parser == "right" and any(result.alone_verdict.is_wrong_split for result in self._json_trials):
            cure = "none is needed while clients use the proxy" if is_mended else advice.parser_off
            yield Finding(f"The server's parser trips on JSON that quotes a marker.{mended}", cure)

    def _of_text(self) -> Iterator[Finding]:
        if result := self._through_proxy(Verdict.END_TOKEN):
            problem = f"Replies through the proxy end in an end-of-turn token ({result.title})."
            if result.alone_verdict is Verdict.END_TOKEN:
                yield Finding(problem, "make the server stop at that token, and leave special tokens out of its text")
            else:
                yield Finding(
                    problem, "give the model's folder or hub id with --template, so that its tokens are known"
                )
        if result := self._through_proxy(Verdict.CALL_AS_TEXT):
            yield Finding(f"A tool call reaches the client as text ({result.title}).", self._cure_for_tools)
        if (lost := self._through_proxy(Verdict.LOST)) and lost.trial.wanted is Wanted.CALL:
            yield Finding(f"A tool call is lost in the proxy ({lost.title}).", _REPORT_IT)

    def _of_grammars(self) -> Iterator[Finding]:
        """A server of unknown make is not asked, and may well enforce `strict` itself."""
        model, problem = self.model, "The proxy cannot hold calls to their schemas"
        has_failed_probe = not model.facts.may(Ability.ENFORCES_GRAMMARS)
        is_asked_in_vain = model.strict_tools and not model.facts.can(Ability.ENFORCES_GRAMMARS)
        if has_failed_probe or is_asked_in_vain:
            yield Finding(f"{problem}: the server enforces no grammar.", model.adapter.traits.advice.grammars_on)
        elif model.strict_tools and model.profile.calls is None:
            cure = "give its template with --template, or its call_syntax in the config file"
            yield Finding(f"{problem}: the model's call syntax is not known.", cure)

    def _of_second_turn(self) -> Iterator[Finding]:
        """A template that reads no past thought is no problem: its model was trained without them."""
        turn, reads_thoughts = self.second_turn, self.model.profile.history is not None
        if turn.error:
            problem = f"A turn that brings a tool's result fails: {turn.error}"
            yield Finding(problem, "give the server a template that takes tool calls and their results")
        if reads_thoughts and turn.thought_reaches_prompt is False:
            problem = "The template reads past thoughts, but the thought before a call does not reach the next prompt."
            yield Finding(problem, "upgrade the server, or check that its template and defaults keep past thoughts")
        if reads_thoughts and turn.prompt_extends_first is False:
            problem = "A second prompt does not extend the first, so the server's prefix cache misses a part of it."
            yield Finding(problem, "give the server a template that writes a past turn as the model wrote it")
