"""Print each of `doctor`'s verdicts as it comes. What a server said is shown as text, never as terminal codes."""

from rich.console import Console
from rich.text import Text

from ...logs import printable
from ...models.model import Model
from ..asking import side_by_side
from .findings import Diagnosis, Finding
from .verdicts import Result, Verdict

_TITLE, _VERDICT = 37, 34  # the columns' widths
_MAX_NAMED = 8


class Display:
    def __init__(self, *, stderr: bool) -> None:
        self._console = Console(stderr=stderr, highlight=False, markup=False)
        self._last: object = None

    def model(self, model: Model, url: str, others: list[str]) -> None:
        dialect = model.profile.dialect
        self._fact("server", f"{model.adapter.traits.name} at {url}")
        self._fact("model", model.name)
        if others:
            self._fact(
                "not tried", f"{', '.join(others[:_MAX_NAMED])}{', …' * (len(others) > _MAX_NAMED)} (see --model)"
            )
        self._fact("template", model.origin)
        if model.shown_states:
            self._fact("prompts", f"learned from the model's replies ({model.shown_states})")
        self._fact("markers", f"{dialect.start} … {dialect.end}" if dialect else "none found")
        self._line(Text(f"\n{'':{_TITLE}}{'without the proxy':{_VERDICT}}with the proxy", "bold"))

    def result(self, result: Result) -> None:
        """The replies follow where they explain a verdict, unless the last were of the same kind."""
        verdicts = result.alone_verdict, result.proxied_verdict
        self._line(Text.assemble(f"{result.title:{_TITLE}}", _coloured(verdicts[0], _VERDICT), _coloured(verdicts[1])))
        if not all(verdict.is_clean for verdict in verdicts) and self._last != (result.trial, verdicts):
            self._console.print(side_by_side("", result.alone, result.proxied))
        self._last = result.trial, verdicts

    def diagnosis(self, diagnosis: Diagnosis, tokens: int, seconds: float) -> None:
        turn, reads_thoughts = diagnosis.second_turn, diagnosis.model.profile.history is not None
        lacks = "does not reach the prompt" if reads_thoughts else "is left out, as the template wants"
        thought = {True: "reaches the prompt", False: lacks, None: "cannot be followed"}[turn.thought_reaches_prompt]
        prompt = {True: "extends", False: "does not extend", None: "cannot be compared with"}[turn.prompt_extends_first]
        self._line(Text())
        self._fact("second turn", "refused" if turn.error else f"the thought {thought}; the prompt {prompt} the first")
        self._fact("parser", diagnosis.parser)
        if diagnosis.template_disagrees is not None:
            self._fact("--template", f"{'disagrees' if diagnosis.template_disagrees else 'agrees'} with the server")
        self._fact("generated", f"{tokens} tokens in {seconds:.0f} s")
        for finding in diagnosis.findings:
            self.finding(finding)
        if not diagnosis.ok:
            self._line(Text("\nThe proxy cannot give clean output as things are.", "bold red"))
        elif diagnosis.lost_quotes:
            self._line(Text("\nThe proxy gives clean output, unless an answer quotes a marker.", "bold yellow"))
        elif diagnosis.saw_answer:
            self._line(Text("\nThe proxy gives clean output.", "bold green"))
        else:
            self._line(Text("\nNo fault showed, but the model never got as far as an answer.", "bold yellow"))

    def finding(self, finding: Finding) -> None:
        self._line(Text.assemble(("\n! ", "yellow"), printable(finding.problem), "\n  Cure: ", printable(finding.cure)))

    def _fact(self, name: str, value: str) -> None:
        self._line(Text.assemble((f"{name:13}", "dim"), printable(value)))

    def _line(self, text: Text) -> None:
        self._console.print(text, soft_wrap=True)


def _coloured(verdict: Verdict, width: int = 0) -> Text:
    return Text(verdict.value.ljust(width), "red" if verdict.is_fault else "green" if verdict.is_clean else "yellow")
