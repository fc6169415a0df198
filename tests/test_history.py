"""Past turns are sent so that the template takes them, and keeps their thoughts."""

import threading

import pytest

from offline import model_of, plan_for
from support import source_of
from thinkproxy.app.planning import history

REFUSAL = "{% for m in messages %}{% if CONDITION %}{{ raise_exception('no') }}{% endif %}{% endfor %}"
ONE_SYSTEM = REFUSAL.replace("CONDITION", "m.role == 'system' and not loop.first") + source_of()
CALLS = [{"id": "a", "type": "function", "function": {"name": "weather", "arguments": "{}"}}]


def said(role, content, **more):
    return {"role": role, "content": content, **more}


ASK, RULE, NOTE = said("user", "Hi"), said("system", "Rule"), said("system", "Note")
CALLING = said("assistant", "", tool_calls=CALLS, reasoning_content="Look.")
RESULT = said("tool", "Rain", tool_call_id="a")
NOTED_RESULT = RESULT | {"content": "Rain\n\nNote"}
IMAGE = {"type": "image_url", "image_url": {"url": "data:,"}}


def sent(messages, template=None, server="trtllm-serve", **options):
    return plan_for({"messages": messages}, model_of(template, server), **options).body["messages"]


@pytest.mark.parametrize(
    ("given", "mended"),
    [
        ([RULE, NOTE, ASK], [said("system", "Rule\n\nNote"), ASK]),
        ([RULE, said("developer", [{"type": "text", "text": "Note"}]), ASK], [said("system", "Rule\n\nNote"), ASK]),
        ([RULE, ASK, NOTE], [RULE, said("user", "Hi\n\nNote")]),
        ([said("user", [IMAGE]), NOTE], [said("user", [IMAGE, {"type": "text", "text": "Note"}])]),
        ([ASK, said("assistant", "Yes"), NOTE, ASK], [ASK, said("assistant", "Yes"), said("user", "Hi\n\nNote")]),
        ([ASK, said("assistant", "Yes"), NOTE], [ASK, said("assistant", "Yes"), said("user", "Note")]),
        ([ASK, CALLING, RESULT, NOTE], [ASK, CALLING, NOTED_RESULT]),
        ([ASK, CALLING, NOTE, RESULT], [ASK, CALLING, NOTED_RESULT]),
        ([ASK, CALLING, RESULT, NOTE, CALLING, RESULT], [ASK, CALLING, NOTED_RESULT, CALLING, RESULT]),
    ],
)
def test_system_messages_are_mended_only_where_the_template_would_refuse(given, mended):
    assert sent(given, ONE_SYSTEM) == mended
    assert sent(given) == given


def test_a_template_that_insists_on_a_thought_gets_an_empty_one():
    insisting = REFUSAL.replace("CONDITION", "m.role == 'assistant' and m.reasoning_content is undefined") + source_of()
    past = [ASK, said("assistant", "Yes"), ASK]
    assert sent(past, insisting)[1] == said("assistant", "Yes", reasoning_content="")
    assert sent([ASK, CALLING, RESULT], insisting, history="drop")[1]["reasoning_content"] == ""
    assert sent(past) == past


def test_trtllm_serve_gets_a_harmony_thought_under_the_one_name_that_it_reads():
    harmony = (
        "{% for m in messages %}{% if m.thinking %}<|start|>assistant<|channel|>analysis<|message|>{{ m.thinking }}"
        "<|end|>{% endif %}<|start|>{{ m.role }}<|channel|>final<|message|>{{ m.content }}<|end|>{% endfor %}"
        "<|start|>assistant"
    )
    assert sent([ASK, CALLING, RESULT], harmony)[1]["reasoning"] == "Look."


@pytest.mark.parametrize(
    ("server", "content"),
    [
        ("vllm", [{"type": "thinking", "thinking": "Greet."}, {"type": "text", "text": "Yes"}]),
        ("sglang", "[THINK]Greet.[/THINK]Yes"),  # it would fold a part into a field that this template never reads
    ],
)
def test_a_template_that_reads_thoughts_from_parts_gets_them(server, content):
    in_parts = (
        "{% for m in messages %}[{{ m.role }}]{% if m.content is string %}{{ m.content }}{% else %}"
        "{% for p in m.content %}{{ '[THINK]' ~ p.thinking ~ '[/THINK]' if p.type == 'thinking' else p.text }}"
        "{% endfor %}{% endif %}{% endfor %}[assistant]"
    )
    assert sent([ASK, said("assistant", "Yes", reasoning="Greet."), ASK], in_parts, server)[1]["content"] == content


def test_a_long_history_is_rewritten_off_the_event_loop(monkeypatch):
    threads, fitted = [], history._fitted
    monkeypatch.setattr(history, "_fitted", lambda draft: threads.append(threading.current_thread()) or fitted(draft))
    messages = sent([ASK, said("assistant", "<think>Greet.</think>Yes")] * 2000 + [ASK])
    assert messages[-2] == said("assistant", "Yes", reasoning_content="Greet.")
    assert threading.current_thread() not in threads
