import pytest

from support.browser import chromium, page_in


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser):
    with page_in(browser) as page:
        yield page
