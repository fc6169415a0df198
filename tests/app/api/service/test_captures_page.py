"""Captures on the inspector page, in headless Chromium."""

import pytest
from playwright.sync_api import expect

from support import CALL, CHAT, OFF, SCHEMA, TOOLS, eventually
from support.browser import ask, expect_status, open_newest_capture, texts, visit

HOSTILE = "<img src=x onerror=\"document.title='hacked'\">"


@pytest.fixture
def client(start, tmp_path):
    return start(inspector=True, capture=tmp_path)


@pytest.fixture
def captured(client, tmp_path):
    """Make a request with this id, and wait for its capture."""

    def captured(request_id, route=CHAT, **fields):
        reply = client.post(route, headers={"x-request-id": request_id}, **fields)
        eventually(lambda: list(tmp_path.glob(f"*-{request_id}-*.json")))
        return reply

    return captured


def find(page, request_id):
    page.get_by_label("Request id").fill(request_id)
    page.keyboard.press("Enter")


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
        find(page, request_id)
        expect(page.locator(pane)).to_contain_text(text)


def test_a_link_opens_a_capture_also_of_a_request_that_failed(client, captured, page):
    captured("refused", unknown_field=1)
    visit(page, client, "refused")
    expect_status(page, "status 400 · Extra inputs are not permitted")


def test_a_link_then_the_key_and_enter_open_the_capture(start, upstream, page, tmp_path):
    client = start(inspector=True, capture=tmp_path, api_key="right")
    client.post(headers={"x-api-key": "right", "x-request-id": "ticket"})
    eventually(lambda: list(tmp_path.glob("*.json")))
    asked = len(upstream.chats)
    visit(page, client, "ticket")
    expect(page.get_by_label("API key")).to_be_focused()
    page.keyboard.type("right")
    page.keyboard.press("Enter")
    expect_status(page, "Replayed")
    assert (page.url.endswith("#ticket"), page.text_content("#answer"), len(upstream.chats)) == (
        True,
        "It is 4.",
        asked,
    )


@pytest.mark.parametrize(
    ("route", "fields"),
    [
        (CHAT, {"messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": HOSTILE}]}),
        ("/v1/responses", {"instructions": "Be brief.", "input": HOSTILE}),
        (
            "/v1/messages",
            {"system": "Be brief.", "messages": [{"role": "user", "content": [{"type": "text", "text": HOSTILE}]}]},
        ),
    ],
)
def test_the_replys_id_opens_the_request_in_place_of_the_form(client, captured, page, route, fields):
    reply = captured("ticket", route, **fields, max_tokens=99)
    visit(page, client, reply.json()["id"])
    expect(page.locator("#messages > *")).to_have_text(["system", "Be brief.", "user", HOSTILE, "max_tokens", "99"])
    expect(page.get_by_label("Message")).to_be_hidden()
    expect(page.locator("tr[aria-current] a")).to_have_text("ticket")
    assert page.locator("img").count() == 0


@pytest.mark.parametrize("way", ["back", "button"])
def test_closing_it_brings_back_the_form_without_stale_hints(client, page, way):
    visit(page, client)
    page.get_by_label("Effort").select_option("high")
    ask(page, "My own")
    assert page.text_content("#effort-hint") == "Ignored for this model."
    open_newest_capture(page, 1)
    if way == "back":
        page.go_back()
    else:
        page.get_by_role("button", name="Close").click()
    expect(page.get_by_label("Message")).to_be_visible()
    assert texts(page, "#effort-hint", "#facts", "#answer", "#status") == [""] * 4
    assert (page.input_value("#message"), page.locator("tr[aria-current]").count()) == ("My own", 0)
    expect(page.locator("#captured")).to_be_hidden()


def test_an_unknown_id_leaves_nothing_of_the_last_capture(client, captured, page):
    captured("ticket")
    visit(page, client, "ticket")
    expect(page.locator("#facts")).to_contain_text("ticket")
    find(page, "gone")
    expect_status(page, "no capture has the id")
    assert texts(page, "#facts", "#answer", "#source") == [""] * 3
    expect(page.locator("#captured")).to_be_hidden()


def test_without_captures_a_link_names_the_option(start, page):
    visit(page, start(inspector=True), "ticket")
    expect_status(page, "Start it with --capture DIR")
    expect(page.locator("#recent")).to_be_hidden()


def test_each_choice_is_shown(client, captured, upstream, page):
    choices = [{"index": n, "message": {"content": f"Hm {n}.</think>Is {n}."}, "finish_reason": "stop"} for n in (0, 1)]
    upstream.routes[CHAT] = lambda _: (200, {"choices": choices})
    captured("two", n=2)
    visit(page, client, "two")
    expect_status(page, "finish reason: stop, stop")
    assert texts(page, "#reasoning", "#answer") == ["Hm 0.Hm 1.", "Is 0.Is 1."]
    labels = page.locator("#answer .seam").evaluate_all("all => all.map(seam => seam.dataset.label)")
    assert labels == ["Choice 0", "Choice 1"]
    assert 'Choice 1: This text goes to content: "Is 1."' in page.text_content("#decisions")


def test_a_thought_that_was_never_closed_is_shown_as_the_client_got_it(client, captured, upstream, page):
    upstream.script = "Just the answer."
    for request_id, reasoning in ("streamed", "Just the answer."), ("whole", ""):
        captured(request_id, stream=bool(reasoning))
        visit(page, client, request_id)
        expect(page.locator("#facts")).to_contain_text(request_id)
        assert texts(page, "#reasoning", "#answer") == [reasoning, "Just the answer."]
        assert page.locator("#repeated").is_visible() == bool(reasoning)


def test_it_names_the_grammar_and_a_calls_repairs(client, captured, upstream, page):
    upstream.script = '{"city": "Oslo"}'
    captured("bound", response_format=SCHEMA, **OFF)
    visit(page, client, "bound")
    expect(page.locator("#source")).to_have_text("fields + grammar")
    expect(page.locator("#reading")).to_contain_text("as the request asks.")
    message = {"content": "Look.</think>" + CALL + CALL.replace('"Oslo"', "'Rome'")}
    upstream.routes[CHAT] = lambda _: (200, {"choices": [{"message": message, "finish_reason": "stop"}]})
    captured("flawed", tools=TOOLS)
    visit(page, client, "flawed")
    expect(page.locator("#calls .flaws")).to_have_text(["Repaired: quotes"])
    assert (page.text_content("#source"), "Call 2 is repaired" in page.text_content("#decisions")) == ("fields", True)
