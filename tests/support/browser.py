"""Drive the inspector page in headless Chromium."""

import contextlib
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from . import eventually

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@contextlib.contextmanager
def chromium():
    """While it is open, this thread has a running event loop."""
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        pytest.skip("Chromium is not installed")
    expect.set_options(timeout=30_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@contextlib.contextmanager
def page_in(browser):
    """An error in the page's scripts fails the test."""
    with browser.new_context() as context:
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(error.message))
        yield page
        assert errors == []


def visit(page, client, capture=None):
    page.goto(f"{client.url}/thinkproxy/" + (f"#{capture}" if capture else ""))


def send(page):
    page.get_by_role("button", name="Send").click()


def expect_status(page, text):
    expect(page.get_by_role("status")).to_contain_text(text)


def ask(page, message):
    page.get_by_label("Message").fill(message)
    send(page)
    expect_status(page, "Done")


def open_newest_capture(page, count):
    """Once there are `count`."""
    rows = page.locator("#recent-rows a")
    eventually(lambda: page.get_by_role("button", name="Refresh").click() or rows.count() == count)
    rows.first.click()
    expect_status(page, "Replayed")


def texts(page, *selectors):
    return [page.text_content(selector) for selector in selectors]
