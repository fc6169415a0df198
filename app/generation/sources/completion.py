"""The completions route, on which no parser runs. The proxy sends the prompt itself."""

from ...adapters import Ability, constraints
from ...jsonio import Json
from ...models.prompt import Prompt
from ...transport.lookups import COMPLETIONS
from .additions import with_additions
from .bound import with_grammar
from .request import Job, Source, UpstreamRequest
from .text import Delta, TextReader


async def build(job: Job) -> UpstreamRequest | None:
    adapter, prefill, profile = job.adapter, job.prefill, job.adapter.profile
    begins_answer = (prefill.closed and not prefill.answer) if prefill else job.avoids_budget
    if constraints.has_grammar(job.body) and not begins_answer:
        return None  # here it would bind from the first token, where the chat route may wait for the thought
    if adapter.facts.can(Ability.BUDGETS_EVERY_CHAT) and not job.avoids_budget:
        return None  # the thought would have no limit
    if not job.reads_all_calls or (body := adapter.as_completion(job.body)) is None:
        return None
    if not (text := await adapter.whole_prompt(job.lookups, job.body)):
        return None
    if prefill:
        prompt = Prompt.after(prefill, profile, text)
        text += prefill.text(text, profile)
    else:
        prompt = Prompt.of(text, profile.dialect, "upstream" if adapter.renders else "local")
    if (body := await with_grammar(job, body | {"prompt": text}, prompt)) is None:
        return None
    return with_additions(job, body, Source.COMPLETION, COMPLETIONS, prompt)


class CompletionReader(TextReader):
    def unpack(self, entry: Json) -> Delta:
        text = entry.pop("text", None)
        return Delta([text] if text and isinstance(text, str) else [], is_whole=not self._reading.streams)
