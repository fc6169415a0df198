"""The inspector page, in headless Chromium."""

import json
import re
import shutil
import threading
import urllib.request

import pytest
from playwright.sync_api import expect, sync_playwright

from support import CALL, TEMPLATE, THINKPROXY, TOOLS, eventually, free_port, http, process, proxy_process, source_of
from support.offline import chunk
from support.rigs.standin import Script

HOSTILE = "<img src=x onerror=\"document.title='hacked'\">"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        pytest.skip("Chromium is not installed")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def page(browser):
    with browser.new_context() as context:
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(error.message))
        yield page
        assert errors == []


def visit(page, client):
    page.goto(f"{client.url}/thinkproxy/")


def send(page):
    page.get_by_role("button", name="Send").click()


def expect_status(page, text):
    expect(page.get_by_role("status")).to_contain_text(text)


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


def test_without_a_template_it_warns_and_names_the_cure(start, page):
    visit(page, start(inspector=True, template=None))
    send(page)
    expect(page.locator("#state")).to_have_text("unknown")
    expect(page.locator("#meaning")).to_have_text(re.compile("^There is no template.*--template"))


def test_an_ignored_control_shows_beside_its_field_before_the_upstream_answers(start, upstream, page, write):
    upstream.script = Script(wait=600)
    always_open = write("t.jinja", source_of().replace("enable_thinking is defined", "false"))
    visit(page, start(inspector=True, template=always_open))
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
    assert (page.text_content("#reasoning"), page.text_content("#answer")) == ("", "Just the answer.")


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


def test_recent_requests_are_listed_and_opened_behind_the_key(start, upstream, page, tmp_path):
    client = start(inspector=True, capture=tmp_path, api_key="right")
    upstream.script = f"{HOSTILE}</think>{CALL}"
    client.post(headers={"x-api-key": "right", "x-request-id": "ticket/1+1"}, model=HOSTILE, tools=TOOLS)
    upstream.script = "Hm.</think>Two."
    client.post(headers={"x-api-key": "right", "x-request-id": "second"})
    eventually(lambda: len(list(tmp_path.glob("*.json"))) == 2)
    visit(page, client)
    expect(page.get_by_label("API key")).to_have_accessible_description("A key is needed.")
    expect(page.locator("#recent")).to_be_hidden()

    page.get_by_label("API key").fill("right")
    expect(page.get_by_role("link")).to_have_text(["second", "ticket/1+1"])
    page.get_by_role("link", name="ticket").click()
    expect(page.locator("#reasoning")).to_have_text(HOSTILE)
    shown = [page.text_content(name) for name in ("#state", "#calls", "tr[aria-current] a")]
    assert shown == ["open", 'weather {"city": "Oslo"}', "ticket/1+1"]
    assert "text goes to reasoning" in page.text_content("#decisions")
    assert page.locator("img").count() == 0

    for request_id, pane, text in ("second", "#answer", "Two."), ("gone", "#status", "no capture has the id"):
        page.get_by_label("Request id").fill(request_id)
        page.keyboard.press("Enter")
        expect(page.locator(pane)).to_contain_text(text)


def test_a_link_opens_a_capture_also_of_a_request_that_failed(start, upstream, page, tmp_path):
    client = start(inspector=True, capture=tmp_path)
    client.post(headers={"x-request-id": "refused"}, unknown_field=1)
    eventually(lambda: list(tmp_path.glob("*.json")))
    page.goto(f"{client.url}/thinkproxy/#refused")
    expect_status(page, "status 400 · Extra inputs are not permitted")
