"""The inspector page, in headless Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from rigs.standin import Script
from support import http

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
        yield context.new_page()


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
    shown = [page.text_content(f"#{name}") for name in ("state", "prefill", "raw", "reasoning", "answer")]
    assert shown == ["open", "<think>↵\n", upstream.script, HOSTILE, f"{HOSTILE}!"]
    assert HOSTILE in page.text_content("#before")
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
    page.goto(f"{start(inspector=True, lookup_api_key='visitor').url}/thinkproxy/")
    page.get_by_role("button", name="Send").click()
    expect(page.get_by_role("status")).to_contain_text("401: Unauthorized")
    page.get_by_label("API key").fill("visitor")
    page.get_by_role("button", name="Send").click()
    expect(page.locator("#answer")).to_have_text("It is 4.")


def test_stop_cancels_the_generation(start, upstream, page):
    upstream.script = script = Script("word " * 2000, pace=0.05)
    page.goto(f"{start(inspector=True).url}/thinkproxy/")
    page.get_by_role("button", name="Send").click()
    expect(page.locator("#reasoning")).to_contain_text("word")
    page.get_by_role("button", name="Stop").click()
    expect(page.get_by_role("status")).to_have_text("Stopped.")
    assert script.abandoned.wait(30)


def test_light_and_dark(start, page):
    page.goto(f"{start(inspector=True).url}/thinkproxy/")
    colours = set()
    for scheme in "light", "dark":
        page.emulate_media(color_scheme=scheme)
        colours.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert len(colours) == 2
