"""The inspector page, in headless Chromium."""

import json
import re
import threading
import urllib.request

import pytest
from playwright.sync_api import expect

from support import CALL, TEMPLATE, THINKPROXY, eventually, free_port, http, process, proxy_process, source_of
from support.browser import ask, expect_status, open_newest_capture, send, texts, visit
from support.offline import chunk
from support.rigs.standin import Script

HOSTILE = "<img src=x onerror=\"document.title='hacked'\">"
ALWAYS_OPEN = source_of().replace("enable_thinking is defined", "false")
NO_PREFILL = ALWAYS_OPEN.replace('{{- "<think>\\n" -}}', "")


def wait_for_end_of(page, pane):
    """The pane has more text than it can show, and shows its end."""
    is_at_end = "box => box.scrollTop > 0 && box.scrollHeight - box.scrollTop - box.clientHeight < 2"
    eventually(lambda: page.locator(pane).evaluate(is_at_end), 30)


def test_it_is_off_unless_asked_for(client):
    assert http.get(f"{client.url}/thinkproxy/").status_code == 404
    assert client.post("/thinkproxy/inspect", messages=[]).status_code == 404


def test_a_turn_by_keyboard_with_model_text_kept_as_text(start, upstream, page):
    upstream.script = f"{HOSTILE}</think>{HOSTILE}!"
    url, requested = start(inspector=True).url, []
    page.on("request", lambda request: requested.append(request.url))
    page.goto(f"{url}/thinkproxy")
    expect(page.get_by_label("Model")).to_have_value("m")
    page.keyboard.type(HOSTILE)
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_contain_text("finish reason: stop")
    shown = [page.text_content(name) for name in ("#state", "#prompt mark", "#raw", "#reasoning", "#answer")]
    assert shown == ["open", "<think>↵\n", upstream.script, HOSTILE, f"{HOSTILE}!"]
    assert HOSTILE in page.text_content("#prompt")
    assert "templatetools.jinja" in page.text_content("#facts")  # without the server's folders
    assert "first after" in page.text_content("#answer-time")
    assert (page.locator("img").count(), page.title()) == (0, "thinkproxy inspector")
    assert all(address.startswith(url) for address in requested)

    upstream.script = "Hi"
    for key in "Tab", "Tab", "ArrowDown", "ArrowDown", "Tab", "Tab", "Enter":  # thinking off, and send
        page.keyboard.press(key)
    expect(page.locator("#state")).to_have_text("closed")
    expect(page.locator("#answer")).to_have_text("Hi")


def test_it_uses_the_visitors_key(start, upstream, page):
    upstream.key = "visitor"
    visit(page, start(inspector=True, lookup_api_key="visitor"))
    send(page)
    expect(page.get_by_role("status")).to_contain_text("401: Unauthorized")
    page.get_by_label("API key").fill("visitor")
    send(page)
    expect(page.locator("#answer")).to_have_text("It is 4.")


def test_stop_cancels_the_generation(start, upstream, page):
    upstream.script = script = Script("word " * 2000, pace=0.05)
    visit(page, start(inspector=True))
    send(page)
    expect(page.locator("#reasoning")).to_contain_text("word")
    page.get_by_role("button", name="Stop").click()
    expect(page.get_by_role("status")).to_have_text("Stopped.")
    assert script.abandoned.wait(30)


def test_light_and_dark(start, page):
    visit(page, start(inspector=True))
    colours = set()
    for scheme in "light", "dark":
        page.emulate_media(color_scheme=scheme)
        colours.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(colours) == 2


def test_a_phone_needs_no_sideways_scrolling(start, upstream, page):
    upstream.script = "x" * 500 + "</think>" + "y" * 500
    page.set_viewport_size({"width": 340, "height": 700})
    visit(page, start(inspector=True))
    send(page)
    expect_status(page, "Done")
    assert page.evaluate("document.documentElement.scrollWidth") == 340


def burst(words):
    """A whole stream in one write, one word per event."""
    head = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n"
    return Script(raw=head + b"".join(map(chunk, words)) + chunk("", "stop") + b"data: [DONE]\n\n")


def test_20000_tokens_cost_a_layout_per_frame_of_a_small_block(start, upstream, page):
    thought = [f" w{number}" for number in range(20_000)]  # with no line break to end a block at
    upstream.script = burst([*thought, "</think>", "Hi"])
    visit(page, start(inspector=True))
    devtools = page.context.new_cdp_session(page)
    devtools.send("Performance.enable")
    page.evaluate("window.frameCount = 0; (function count() { frameCount++; requestAnimationFrame(count) })()")
    send(page)
    expect_status(page, "Done")
    wait_for_end_of(page, "#reasoning")
    wait_for_end_of(page, "#raw")
    layouts = next(m["value"] for m in devtools.send("Performance.getMetrics")["metrics"] if m["name"] == "LayoutCount")
    assert 0 < layouts < 3 * page.evaluate("frameCount") + 50
    assert page.text_content("#reasoning") == "".join(thought).strip()
    assert max(page.locator(".block").evaluate_all("all => all.map(block => block.textContent.length)")) < 5000
    assert page.locator("#reasoning .block").evaluate_all("all => all.every(block => block.childNodes.length == 1)")


def test_the_events_at_hand_share_a_write(start, upstream):
    upstream.script = burst([" word"] * 2000)
    url, body = f"{start(inspector=True).url}/thinkproxy/inspect", {"messages": [{"role": "user", "content": "Hi"}]}
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, json.dumps(body).encode()) as reply:
        writes = list(iter(lambda: reply.read1(1 << 24), b""))  # never more than one HTTP chunk
    assert b"".join(writes).count(b"event: raw") == 2000
    assert len(writes) < 200


def test_a_reader_who_scrolls_up_is_left_there(start, upstream, page):
    upstream.script = script = Script("line\n" * 200 + "last", gate=threading.Event())
    visit(page, start(inspector=True))
    send(page)
    expect(page.locator("#raw .delta")).to_have_count(400)
    wait_for_end_of(page, "#raw")
    two_frames = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"
    page.evaluate(two_frames)
    page.evaluate(f"document.getElementById('raw').scrollTop = 0; {two_frames}")
    script.gate.set()
    expect_status(page, "Done")
    page.evaluate(two_frames)
    assert page.locator("#raw").evaluate("box => box.scrollTop") == 0


def test_a_long_prompt_shows_its_end(start, page):
    visit(page, start(inspector=True))
    page.get_by_label("Message").fill("line\n" * 100)
    send(page)
    wait_for_end_of(page, "#prompt")
    expect(page.locator("#prompt mark")).to_be_in_viewport()
    page.set_viewport_size({"width": 340, "height": 700})  # the pane shrinks
    wait_for_end_of(page, "#prompt")


def test_the_sample_tool_and_its_calls(start, upstream, page):
    upstream.script = f"Look.</think>{CALL}{CALL.replace('Oslo', '<i>Rome')}"
    visit(page, start(inspector=True))
    expect(page.locator("#calls")).to_be_hidden()
    page.get_by_role("switch").check()
    send(page)
    expect_status(page, "finish reason: tool_calls")
    assert page.text_content("#calls") == 'weather {"city": "Oslo"}\nweather {"city": "<i>Rome"}'
    assert "Oslo" in page.text_content("#raw")
    assert "Oslo" in upstream.sent["messages"][0]["content"]
    assert upstream.sent["tools"][0]["function"]["name"] == "weather"


def test_in_the_demo_a_budget_ends_the_thought_and_a_call_is_read_from_text(page):
    url = f"http://127.0.0.1:{(port := free_port())}/thinkproxy/"
    with process([*THINKPROXY, "demo", "--port", str(port)], url):
        page.goto(url)
        page.get_by_role("switch").check()
        page.get_by_label("Budget").fill("3")
        send(page)
        expect_status(page, "finish reason: tool_calls")
    assert (page.text_content("#reasoning").strip(), page.locator("#raw .seam").count()) == ("I cannot know", 1)
    assert ("<tool_call>" in page.text_content("#raw"), page.text_content("#answer")) == (True, "")
    assert page.text_content("#calls") == 'weather {"city": "Oslo"}'


def test_without_a_template_it_says_how_the_state_is_known_and_names_the_cure(start, upstream, page):
    upstream.probe_script = "Easy.</think>OK"
    visit(page, start(inspector=True, template=None))
    send(page)
    expect(page.locator("#state")).to_have_text("open")
    expect(page.locator("#meaning")).to_have_text(re.compile("There is no template, so this was learned.*--template"))


def test_an_ignored_control_shows_beside_its_field_before_the_upstream_answers(start, upstream, page, write):
    upstream.script = Script(wait=600)
    visit(page, start(inspector=True, template=write("t.jinja", ALWAYS_OPEN)))
    page.get_by_label("Budget").fill("5")
    send(page)
    expect(page.get_by_label("Budget")).to_have_accessible_description("Ignored for this model.")
    page.get_by_label("Budget").fill("")
    expect(page.locator("#budget-hint")).to_be_empty()
    page.get_by_label("Thinking").select_option("off")
    send(page)
    expect(page.get_by_label("Thinking")).to_have_accessible_description("Ignored for this model.")


def test_an_effort_without_levels_and_a_thought_that_is_never_closed(start, upstream, page):
    upstream.script = "Just the answer."
    visit(page, start(inspector=True))
    page.get_by_label("Effort").select_option("high")
    send(page)
    expect_status(page, "unclosed thought")
    expect(page.get_by_label("Effort")).to_have_accessible_description("Ignored for this model.")
    assert texts(page, "#reasoning", "#answer") == ["Just the answer."] * 2  # as a client of the stream has it
    expect(page.locator("#repeated")).to_be_visible()


@pytest.mark.parametrize(
    ("template", "thinking", "state", "written"),
    [(NO_PREFILL, "forced", "open", "<think>↵\n"), (ALWAYS_OPEN, "off", "closed", "↵\n</think>↵\n↵\n")],
    ids=["forced open", "off with no switch"],
)
def test_the_proxys_own_prefill_is_marked(start, upstream, page, write, tmp_path, template, thinking, state, written):
    upstream.template = template  # so that it has a completions route
    visit(page, start(inspector=True, template=write("t.jinja", template), capture=tmp_path / "captures"))
    page.get_by_label("Thinking").select_option(thinking)
    for show in lambda: ask(page, "My question"), lambda: open_newest_capture(page, 1):
        show()
        assert texts(page, "#state", "#prompt ins") == [state, written]
        assert "My question" in page.text_content("#prompt")


def hints(page):
    return texts(page, "#thinking-hint", "#effort-hint", "#budget-hint")


def test_an_effort_and_a_budget_are_marked_while_thinking_is_off(start, upstream, page):
    upstream.script, off = "Hi", "No effect while thinking is off."
    visit(page, start(inspector=True, thinking="off"))
    page.get_by_label("Budget").fill("5")
    assert hints(page) == ["", "", ""]
    ask(page, "Off by the operator's default")
    assert hints(page) == ["", "", off]
    page.get_by_label("Thinking").select_option("off")
    page.get_by_label("Effort").select_option("high")
    assert hints(page) == ["", off, off]
    ask(page, "Off by the form")
    assert hints(page) == ["", off, off]


def test_a_budget_of_0_is_named_as_what_overrules(start, upstream, page):
    upstream.script = "Hi"
    visit(page, start(inspector=True))
    page.get_by_label("Thinking").select_option("on")
    page.get_by_label("Effort").select_option("high")
    page.get_by_label("Budget").fill("0")
    ask(page, "Hello")
    assert (page.text_content("#state"), hints(page)) == ("closed", ["Overruled by the budget of 0."] * 2 + [""])
    page.get_by_label("Budget").fill("")
    assert hints(page) == ["", "", ""]


def test_an_alias_is_named_as_what_overrules(start, upstream, page, write):
    upstream.script = "Hi"
    config = write("c.toml", '[aliases.quick]\nmodel = "m"\nthinking = false\nforce = true')
    visit(page, start(inspector=True, config=config))
    page.get_by_label("Model").fill("quick")
    page.get_by_label("Thinking").select_option("on")
    ask(page, "Hello")
    assert hints(page) == ["Overruled by this alias.", "", ""]


def test_what_one_model_ignores_is_not_said_of_another(start, upstream, page):
    upstream.models = ["a", "b"]
    visit(page, start(inspector=True))
    page.get_by_label("Effort").select_option("high")
    for change in page.get_by_label("Pick a listed one").select_option, page.get_by_label("Model").fill:
        ask(page, "Hello")
        assert hints(page) == ["", "Ignored for this model.", ""]
        change("b" if page.input_value("#model") == "a" else "a")
        assert hints(page) == ["", "", ""]


def test_the_models_are_listed_after_a_retry(start, upstream, page):
    upstream.models = ["a", "b"]
    page.route("**/v1/models", lambda route: route.abort(), times=1)
    visit(page, start(inspector=True))
    expect_status(page, "cannot be reached")
    page.get_by_label("Model").fill("b")
    ask(page, "Hello")
    expect(page.get_by_label("Pick a listed one")).to_be_visible()
    assert page.locator("#listed option").all_text_contents() == ["a", "b"]


def test_it_names_the_source_and_a_calls_repairs(start, upstream, page):
    upstream.template = source_of()  # so that it has a completions route
    upstream.script = "Look.</think>" + CALL.replace('"Oslo"', '"Oslo",') + CALL
    visit(page, start(inspector=True))
    page.get_by_role("switch").check()
    ask(page, "Hello")
    assert page.text_content("#source") == "completion"
    assert page.text_content("#reading").endswith("from a plain completion. No grammar is asked for.")
    assert page.locator("#calls .flaws").all_text_contents() == ["Repaired: comma"]


def test_a_model_can_be_picked_or_typed(start, upstream, page):
    upstream.models = ["a", "b"]
    visit(page, start(inspector=True))
    page.get_by_label("Pick a listed one").select_option("b")
    expect(page.get_by_label("Model")).to_have_value("b")
    page.get_by_label("Model").fill("unlisted")
    send(page)
    expect_status(page, "Done")
    assert upstream.sent["model"] == "unlisted"


def test_a_missing_key_a_wrong_one_and_no_stale_refusal(start, page):
    visit(page, start(inspector=True, api_key="right"))
    key = page.get_by_label("API key")
    expect(key).to_have_accessible_description("A key is needed.")
    key.fill("wrong")
    send(page)
    expect(key).to_have_accessible_description("This key was refused.")
    key.fill("schlüssel ✓")
    expect_status(page, "only ASCII")
    key.fill("right")
    expect(page.get_by_label("Model")).to_have_value("m")
    assert (page.text_content("#status"), page.text_content("#key-hint")) == ("", "")


def test_it_says_that_reasoning_is_hidden_and_shows_none(start, page):
    visit(page, start(inspector=True, reasoning_field="hidden"))
    send(page)
    expect(page.locator("#answer")).to_have_text("It is 4.")
    assert "Hidden" in page.locator("#reasoning").evaluate("box => getComputedStyle(box, '::before').content")
    assert "Add them" not in page.content()


def test_it_says_when_the_proxy_goes_away(upstream, page):
    upstream.script = Script("one two", gate=threading.Event())
    with proxy_process(upstream.url, "--template", TEMPLATE, "--inspector") as client:
        visit(page, client)
        send(page)
        expect(page.locator("#reasoning")).to_have_text("one")
        client.process.kill()
        expect_status(page, "broke before the reply was complete")
    send(page)
    expect_status(page, "The proxy cannot be reached")
