"""Past turns are sent so that the template takes them, and keeps their thoughts."""

import threading

import pytest

from support import source_of
from support.offline import model_of, plan_for
from thinkproxy.app.planning import history

REFUSAL = "{% for m in messages %}{% if CONDITION %}{{ raise_exception('no') }}{% endif %}{% endfor %}"
ONE_SYSTEM = REFUSAL.replace("CONDITION", "m.role == 'system' and not loop.first") + source_of()
PLAIN = "{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}[assistant]"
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


@pytest.mark.parametrize("fate", ["raise_exception('no')", "''"], ids=["refused", "dropped"])
def test_a_developer_becomes_the_system_only_where_the_template_knows_none(fate):
    content = f"{fate} if m.role == 'developer' else m.content"
    template, developer = PLAIN.replace("m.content", content), said("developer", "Rule")
    assert sent([developer, ASK], template) == [RULE, ASK]
    assert sent([developer, ASK, said("developer", "Note")], template) == [RULE, ASK, NOTE]
    assert sent([developer, ASK], PLAIN) == [developer, ASK]


@pytest.mark.parametrize(
    "template",
    [
        "{{ messages | selectattr('role', 'eq', 'system') | map(attribute='content') | join }}"
        + PLAIN.replace("in messages", "in messages if m.role != 'system'"),
        "{% for m in messages %}{{ m.content }}{{ '[assistant]' if m.role in ('user', 'tool') }}{% endfor %}",
    ],
    ids=["moved to the top", "put in the model's mouth"],
)
def test_a_late_note_of_another_api_joins_the_result_where_the_template_would_misplace_it(template):
    given = [RULE, ASK, CALLING, RESULT, NOTE]
    assert sent(given, template, translated=True) == [RULE, ASK, CALLING, NOTED_RESULT]
    assert sent(given, template) == sent(given, PLAIN, translated=True) == given


@pytest.mark.parametrize("apart", [False, True], ids=["beside the result", "in a message of its own"])
def test_a_reminder_in_a_tool_loop_does_not_become_a_users_turn(start, upstream, write, apart):
    reminder = {"type": "text", "text": "<system-reminder>Note</system-reminder>"}
    call = {"type": "tool_use", "id": "a", "name": "weather", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "a", "content": "Rain"}
    loop = [ASK, said("assistant", [{"type": "thinking", "thinking": "Look.", "signature": ""}, call])]
    loop += [said("user", [result]), said("user", [reminder])] if apart else [said("user", [result, reminder])]
    start(template=write("t.jinja", ONE_SYSTEM)).post("/v1/messages", max_tokens=9, messages=loop)
    _, calling, last = upstream.sent["messages"]
    assert (calling["reasoning_content"], last) == ("Look.", RESULT | {"content": f"Rain\n\n{reminder['text']}"})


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


NEEDS_USER = "{% if 'user' not in messages | map(attribute='role') %}{{ raise_exception('no') }}{% endif %}" + PLAIN
USER_FIRST = (
    REFUSAL.replace("CONDITION", "loop.index == 2 and messages[0].role == 'system' and m.role != 'user'") + PLAIN
)


@pytest.mark.parametrize(
    ("template", "rest", "is_fitted"),
    [
        (NEEDS_USER, [], True),
        (NEEDS_USER, [CALLING, RESULT], True),
        (NEEDS_USER, [CALLING, RESULT, ASK], False),
        (USER_FIRST, [], False),
        (USER_FIRST, [CALLING, RESULT, ASK], True),
        (USER_FIRST, [ASK, CALLING, RESULT], False),
        (PLAIN, [CALLING, RESULT], False),
    ],
)
def test_a_user_turn_is_added_only_where_the_template_insists(template, rest, is_fitted):
    added = [said("user", "Proceed.")] if is_fitted else []
    assert sent([RULE, *rest], template) == [RULE, *added, *rest]


@pytest.mark.parametrize(
    ("written", "fitted"),
    [
        ('{ "city": 1e999 }', '{ "city": 1e999 }'),
        ({"city": "Oslo"}, {"city": "Oslo"}),
        *((empty, "{}") for empty in ("", " ", "null", None)),
        ('"{\\"a\\": 1}"', '{"a": 1}'),
        ('{"city": "Os', '{"unparsed_arguments":"{\\"city\\": \\"Os"}'),
        ("[1]", '{"unparsed_arguments":"[1]"}'),
    ],
)
def test_past_arguments_are_sent_as_an_object(written, fitted):
    def loop(arguments):
        calls = [CALLS[0] | {"function": {"name": "weather", "arguments": arguments}}]
        return [ASK, CALLING | {"tool_calls": calls}, RESULT]

    assert sent(loop(written), PLAIN) == loop(fitted)


@pytest.mark.parametrize("odd", [5, {"text": "Yes"}])
def test_content_of_an_odd_shape_is_left_for_the_server_to_judge(odd):
    reads_parts = PLAIN.replace(
        "{{ m.content }}",
        "{% if m.content is string %}{{ m.content }}{% else %}{% for p in m.content %}"
        "{% if p.type == 'thinking' %}<think>{{ p.thinking }}</think>{% else %}{{ p.text }}{% endif %}"
        "{% endfor %}{% endif %}",
    )
    past = sent([ASK, said("assistant", odd, reasoning_content="Hm."), ASK], reads_parts, "vllm")[1]
    assert past["content"] == [{"type": "thinking", "thinking": "Hm."}, odd]
