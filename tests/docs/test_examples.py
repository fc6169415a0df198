"""Each curl command in the README and the guides gets from the demo the reply that is shown below it."""

import json
import re
import shlex

import pytest

from support import ROOT, THINKPROXY, eventually, free_port, http, process

EXAMPLE = re.compile(r"```sh\n(curl .*?)```\n\n```jsonc?\n(.*?)```", re.S)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLES = [
    pytest.param(*example, id=f"{page.stem}-{number}")
    for page in PAGES
    for number, example in enumerate(EXAMPLE.findall(page.read_text()), 1)
]
NOT_SHOWN = {"id", "role", "model", "usage"}


@pytest.fixture(scope="module")
def demo():
    """The URLs of its upstream and of its proxy."""
    url = f"http://127.0.0.1:{(port := free_port())}"
    with process([*THINKPROXY, "demo", "--port", str(port)], f"{url}/thinkproxy/") as running:
        yield eventually(lambda: re.search(r"upstream alone +(\S+)/v1", running.log()))[1], url


def send(command, base):
    curl, url, header_flag, header, data_flag, data = shlex.split(command)
    assert (curl, header_flag, data_flag) == ("curl", "-H", "-d")
    route = url.removeprefix("http://127.0.0.1:8400")
    reply = http.post(base + route, content=data, headers=[tuple(header.split(": "))])
    assert (reply.status_code, reply.headers.get("x-thinkproxy-ignored")) == (200, None), reply.text
    body = reply.json()
    return abridged(body["choices"][0]["message"] if "choices" in body else body)


def abridged(value):
    """Without what is empty or says nothing of the text and the calls."""
    if isinstance(value, list):
        return list(map(abridged, value))
    if not isinstance(value, dict):
        return value
    kept = {key: item for key, item in value.items() if item and key not in NOT_SHOWN}
    return {
        key: abridged(item)
        for key, item in kept.items()
        if (key, item) not in [("type", "function"), ("type", "message")]
    }


@pytest.mark.parametrize(("command", "shown"), EXAMPLES)
def test_the_reply_is_as_shown(demo, command, shown):
    """Of two replies, each under a comment, the first is the server's own."""
    replies = [json.loads(text) for text in re.split(r"^//.*\n", shown, flags=re.M) if text]
    assert [send(command, base) for base in demo[-len(replies) :]] == replies


def test_every_curl_command_is_tried():
    assert sum(len(re.findall(r"^curl ", page.read_text(), re.M)) for page in PAGES) == len(EXAMPLES) > 0
