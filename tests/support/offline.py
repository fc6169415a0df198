"""Plan requests and run pipelines without a socket."""

import asyncio
import json
from functools import cache

from support import source_of
from thinkproxy.app.adapters import KINDS, Ability, Card, Facts
from thinkproxy.app.api.chat.reply import Chat
from thinkproxy.app.config import Config
from thinkproxy.app.generation.pipeline import Pipeline
from thinkproxy.app.generation.sources import Job, request_for
from thinkproxy.app.models.model import Model
from thinkproxy.app.planning.intent import read_intent
from thinkproxy.app.planning.plan import Means
from thinkproxy.app.planning.planner import make_plan
from thinkproxy.app.settings import Settings
from thinkproxy.templates.renderer import Renderer
from thinkproxy.templates.sources import Checkpoint

HELLO = {"model": "m", "messages": [{"role": "user", "content": "Hello"}]}
USUAL = (Ability.TAKES_KWARGS, Ability.TOKENIZES)
CONTINUING = (*USUAL, Ability.RENDERS_ALIKE, Ability.CONTINUES)


class Tokenizing:
    """Stands in for the look-ups of a server that knows one route, and makes a token of each character."""

    key = ()

    async def generate(self, request):
        return None

    async def post(self, path, body):
        return {"tokens": list(map(ord, body["prompt"]))} if path == "/_internal/tokenize" else None


@cache
def _studied(template):
    renderer = Renderer(Checkpoint("a test", template))
    return renderer, asyncio.run(renderer.profile())


def model_of(template=None, server="trtllm-serve", can=USUAL, **facts):
    renderer, profile = _studied(template or source_of())
    abilities = {Ability.RENDERS_ALIKE: False, Ability.CONTINUES: False} | dict.fromkeys(can, True)
    facts = Facts(Card("m"), profile=profile, abilities=abilities, **facts)
    return Model("m", KINDS[server](facts, renderer))


def settings_of(**options):
    return Settings(upstream="http://127.0.0.1:1", **options)


def plan_for(fields, model=None, config=None, translated=False, **options):
    settings = settings_of(**options)
    intent = read_intent(HELLO | fields, Config.model_validate(config or {}), settings, translated=translated)
    model = model or model_of()
    plan = asyncio.run(make_plan(intent, model, Tokenizing(), settings))
    if request_of(plan, model):
        return plan
    return asyncio.run(make_plan(intent, model, Tokenizing(), settings, Means.PREFILL))


def request_of(plan, model, lookups=None):
    return asyncio.run(request_for(Job(plan, model.adapter, lookups or Tokenizing(), plan.body, plan.prefill)))


def begun(plan, model, encoder, *, bring_prompt=False):
    """A pipeline that awaits the reply to the plan's first request."""
    pipeline, request = Pipeline(plan, model.adapter.spelling.texts, encoder), request_of(plan, model)
    prompt = request.prompt or asyncio.run(model.prompt(Tokenizing(), plan.body))
    pipeline.begin(request, None if bring_prompt else prompt)
    return pipeline


def pipeline_for(body, form=Chat, model=None, *, bring_prompt=False, encoder=None, **options):
    """A pipeline that awaits the reply to a streamed request, and the format that it writes."""
    settings, model = settings_of(**options), model or model_of()
    form = form(body | {"stream": True}, settings)
    intent = read_intent(form.request, Config(), settings, translated=form.translates)
    plan = asyncio.run(make_plan(intent, model, Tokenizing(), settings))
    form.note_intent(intent)
    form.note_plan(plan)
    return begun(plan, model, encoder or form, bring_prompt=bring_prompt), form


def chunk(delta, finish=None, *, index=0, entry=None, **envelope):
    delta = {"content": delta} if isinstance(delta, str) else delta
    choice = {"index": index, "delta": delta, "finish_reason": finish} | (entry or {})
    return b"data: %b\n\n" % json.dumps({"id": "x", "choices": [choice]} | envelope).encode()
