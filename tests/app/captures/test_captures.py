"""Capturing generations, and replaying them with no server."""

import errno
import json
import re
import shutil
import stat
import threading
from pathlib import Path

import pytest
from tokenizers import ByteLevelBPETokenizer

from support import CALL, CHAT, OFF, TEMPLATE, TOOLS, both_ways, command, eventually, free_port, http, proxy
from support.rigs.standin import Script
from thinkproxy.app import create_app
from thinkproxy.app.captures.folder import Folder
from thinkproxy.app.captures.reports import NoCapture, explain, explain_file, recent

HELLO = [{"role": "user", "content": "Hello"}]
VARYING = r'"(id|item_id|call_id|signature)":"[^"]*"|"\w+_at":\d+'


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "captures"


@pytest.fixture
def capturing(start, folder):
    return lambda **options: start(capture=folder, **options)


def explained(folder, reply):
    """The report on a reply, once its capture has been written."""
    request_id = reply.headers["x-request-id"]
    eventually(lambda: request_id in [summary["id"] for summary in recent(folder, 100)])
    return explain(folder, request_id)


def only_file(folder):
    [path] = eventually(lambda: list(folder.glob("*.json")))
    return path


@both_ways
@pytest.mark.parametrize(
    ("parser", "script", "fields", "repair"),
    [
        (None, "Add é🤔.\n</think>\n\nIt is 4.", {}, "split"),
        (None, "Never closed.", {}, "unclosed_thought"),
        (None, f"Maybe{CALL}? No.</think>Hi{CALL}", {"tools": TOOLS}, "split"),
        (None, "END?</think>One END two", {"stop": ["END"]}, "stop_string"),
        ("starts-inside", "Hi", OFF, "server_overruled"),
    ],
)
def test_a_replay_gives_what_the_client_got(capturing, upstream, folder, stream, parser, script, fields, repair):
    upstream.parser, upstream.script = parser, script
    reply = capturing().ask(stream, **fields)
    report = explained(folder, reply)
    calls = [(call["name"], json.loads(call["arguments"])) for call in report["tool_calls"]]
    assert (report["content"], calls, report["finish"]) == (reply.content, reply.calls, reply.finish)
    assert report["reasoning"] == reply.reasoning
    assert (report["changed"], repair in report["repairs"]) == ({}, True)
    assert any(decision.startswith(f"Repair {repair}: ") for decision in report["decisions"])
    assert not any("no answer" in decision for decision in report["decisions"])


@both_ways
@pytest.mark.parametrize(
    ("script", "fields", "steps"),
    [
        (
            "Add.\n</think>\n\ni",  # its answer is also a letter of the marker
            {},
            ['to reasoning: "Add."', 'nor content: "\\n</think>\\n\\n"', 'to content: "i"', 'reason is "stop".'],
        ),
        ("Hi", {}, ['to reasoning: "Hi"', "given as the answer.", 'to content: "Hi"', 'reason is "stop".']),
        ("Hm.</think>Hi", {"include_reasoning": False}, ['nor content: "Hm.</think>"', 'to content: "Hi"', '"stop".']),
        ("</think>a END b", {"stop": "END"}, ['"</think>"', 'to content: "a "', 'nor content: "END"', '"stop".']),
        (
            f"{'word ' * 99}</think>{CALL}",
            {"tools": TOOLS},
            ["(494 characters)", 'nor content: " </think>"', '"weather" is delivered.', '"tool_calls".'],
        ),
    ],
)
def test_the_decisions_say_where_each_stretch_of_text_goes(capturing, upstream, folder, stream, script, fields, steps):
    upstream.script = script
    decisions = explained(folder, capturing().ask(stream, **fields))["choices"][0]["decisions"]
    told = [decision for decision in decisions if not decision.startswith(("Repair", "The prompt"))]
    assert [decision[-len(step) :] for decision, step in zip(told, steps, strict=True)] == steps


def test_a_reply_that_cannot_be_read_is_quoted(capturing, upstream, folder):
    upstream.script = Script(raw=b"HTTP/1.1 200 OK\r\ncontent-type: text/html\r\n\r\n<h1>Please log in</h1>")
    assert any("Please log in" in decision for decision in explained(folder, capturing().post())["decisions"])


def test_a_client_that_leaves_is_not_blamed_on_the_server(capturing, upstream, folder):
    upstream.script = Script("a b c", gate=threading.Event())
    body = {"model": "m", "messages": HELLO, "stream": True}
    with http.stream("POST", capturing().url + CHAT, json=body) as reply:
        next(reply.iter_bytes())
    decisions = " ".join(explained(folder, reply)["decisions"])
    assert ("The client left" in decisions, "error" in decisions) == (True, False)


def test_the_id_that_an_upstream_gives_the_client_opens_the_capture_too(capturing, upstream, folder):
    client, choice = capturing(), {"message": {"content": "Hm.</think>Hi"}, "finish_reason": "stop"}
    upstream.routes[CHAT] = lambda _: (200, {"choices": [choice]}, {"X-Request-Id": "theirs"})
    assert client.post(headers={"x-request-id": "ours"}).headers["x-request-id"] == "theirs"
    only_file(folder)
    assert [explain(folder, name)["content"] for name in ("ours", "theirs")] == ["Hi", "Hi"]


@both_ways
@pytest.mark.parametrize(
    ("route", "fields"),
    [(CHAT, {}), ("/v1/messages", {"messages": HELLO, "max_tokens": 99}), ("/v1/responses", {"input": "Hello"})],
)
def test_the_id_in_the_replys_body_opens_the_capture_too(capturing, folder, stream, route, fields):
    reply = capturing().post(route, stream=stream, **fields)
    only_file(folder)
    assert explain(folder, re.search(r'"id":"(.+?)"', reply.text)[1])["id"] == reply.headers["x-request-id"]


@pytest.mark.parametrize("route", [CHAT, "/v1/messages", "/v1/responses"])
def test_capturing_changes_no_reply(start, capturing, upstream, folder, route):
    upstream.script = f"One two three.</think>Four five six.{CALL}"
    tools = {
        CHAT: {"tools": TOOLS},
        "/v1/messages": {"messages": HELLO, "max_tokens": 99, "tools": [{"name": "weather", "input_schema": {}}]},
        "/v1/responses": {"input": "Hello", "tools": [{"type": "function", "name": "weather", "parameters": {}}]},
    }
    plain, captured = (client.post(route, stream=True, **tools[route]) for client in (start(), capturing()))
    assert re.sub(VARYING, "", plain.text) == re.sub(VARYING, "", captured.text)
    report = explained(folder, captured)
    assert (report["reasoning"], report["content"]) == ("One two three.", "Four five six.")
    assert report["request"] == {"model": "m", "stream": True} | tools[route] | (
        {"messages": HELLO} if route == CHAT else {}
    )


@both_ways
def test_a_budget_is_replayed_over_both_of_its_requests(capturing, upstream, folder, write, tmp_path, stream):
    write("model/tokenizer_config.json", {"chat_template": Path(TEMPLATE).read_text()})
    (tokenizer := ByteLevelBPETokenizer()).train_from_iterator([], show_progress=False)
    tokenizer.save(str(tmp_path / "model/tokenizer.json"))
    upstream.template = Path(TEMPLATE).read_text()
    upstream.script = lambda request: "Done." if "prompt" in request else "a b c d e</think>Hi"
    client = capturing(template=str(tmp_path / "model"))
    for fields in {"thinking_token_budget": 2, "n": 2}, {}:
        reply = client.ask(stream, **fields)
        report = explained(folder, reply)
        assert [(c["reasoning"], c["content"]) for c in report["choices"]] == [reply.fields] * fields.get("n", 1)
        assert (len(report["sent"]), reply.content) == ((3, "Done.") if fields else (1, "Hi"))
        details = reply.completion.usage.completion_tokens_details
        assert report["usage"]["completion_tokens_details"]["reasoning_tokens"] == details.reasoning_tokens > 0


def test_the_bytes_and_their_cuts_are_kept(capturing, upstream, folder):
    event = 'data: {"choices":[{"index":0,"delta":{"content":"é</think>Hi"},"finish_reason":"stop"}]}\n\n'.encode()
    body, cut, client = b": \xff\n\n" + event, event.index(b"\xa9") + 5, capturing()
    arrived = threading.Event()

    def raw():
        yield b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n" + b'data: {"choices":[]}\n\n' + body[:cut]
        arrived.wait(60)
        yield body[cut:]

    upstream.script = Script(raw=raw())
    with http.stream("POST", client.url + CHAT, json={"model": "m", "messages": HELLO, "stream": True}) as reply:
        for _ in reply.iter_bytes():
            arrived.set()
    [trip] = json.loads(only_file(folder).read_text())["trips"]
    assert trip["reply"].encode(errors="surrogateescape").endswith(body)
    assert trip["cuts"][-2:] == [len(body) - cut, 0]  # within the é
    assert explained(folder, reply)["raw"] == "é</think>Hi"


def test_failures_are_captured_as_far_as_they_got(capturing, upstream, folder):
    client = capturing(capture_when="failed")
    client.ask()
    upstream.script = Script("a b c d", drop_after=2)
    broken = explained(folder, client.post(stream=True))
    assert (broken["raw"], broken["reasoning"], broken["error"]["cause"]) == ("a b", "a b", "upstream_broken")
    refused = explained(folder, client.post(unknown_field=1))
    assert (refused["status"], refused["sent"][0]["unknown_field"]) == (400, 1)
    assert "status 400" in refused["decisions"][0]
    assert [summary["status"] for summary in recent(folder, 9)] == [400, 200]
    with proxy(f"http://127.0.0.1:{free_port()}", wait_for="live", capture=folder) as lonely:
        assert explained(folder, lonely.post())["error"]["cause"] == "upstream_unreachable"
    with proxy([upstream.url, f"{upstream.url}/other"], capture=folder) as several:
        unknown = explained(folder, several.post(model="nobody"))
    assert (unknown["status"], unknown["model"], unknown["sent"], unknown["raw"]) == (404, "nobody", [], "")


def test_only_repaired_replies(capturing, upstream, folder):
    client, upstream.script = capturing(capture_when="repaired"), "Hi"
    client.ask(**OFF)
    explained(folder, client.ask())
    [summary] = recent(folder, 9)
    assert (summary["model"], summary["api"], "unclosed_thought" in summary["repairs"]) == ("m", "chat", True)


def test_no_key_is_kept(upstream, folder, write):
    config = f'[[upstreams]]\nurl = "{upstream.url}"\napi_key = "secret-config"\nlookup_api_key = "secret-lookup"'
    headers = {"authorization": "Bearer secret-client", "x-api-key": "secret-guard", "x-auth-token": "secret-header"}
    image = {"type": "image_url", "image_url": {"url": "https://me:secret-user@example.org/a.png?sig=secret-image"}}
    tool = {"server_url": "https://example.org", "authorization": "secret-tool", "headers": {"X": "secret-remote"}}
    body = {"messages": [{"role": "user", "content": [image]}], "api_key": "secret-field", "mcp": [tool]}
    with proxy("", config=write("c.toml", config), api_key="secret-guard", capture=folder) as client:
        upstream.routes[CHAT] = lambda got: (401, {"error": f"{got.path} {got.headers} {got.data}"})
        reply = http.post(f"{client.url}{CHAT}?api-key=secret-query%2B", json=body, headers=headers)
    assert "secret-config" in reply.text
    text = only_file(folder).read_text()
    assert "secret-" not in text
    assert "example.org/a.png" in text


@both_ways
def test_a_key_that_the_model_repeats_is_not_kept_in_pieces_either(capturing, upstream, folder, stream):
    key = "sk-first-second-third"
    upstream.script = f"Hm.</think>It is {key}."
    message = {"role": "user", "content": f"What does API_KEY={key} say?"}
    reply = capturing().post(headers={"authorization": f"Bearer {key}"}, messages=[message], stream=stream)
    assert "second" not in only_file(folder).read_text()
    report = explained(folder, reply)
    assert "repeats a key" in report["decisions"][0] if stream else report["content"] == f"It is {'*' * len(key)}."


def test_files_are_private_and_an_id_names_no_path(capturing, folder, tmp_path):
    client, ids = capturing(), ["../outside", "/etc/x", "..", "a/b", "a_b", "x" * 128]
    for request_id in ids:
        assert explained(folder, client.post(headers={"x-request-id": request_id}))["id"] == request_id
    assert list(tmp_path.iterdir()) == [folder]
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, *folder.iterdir())] == [0o700] + [0o600] * len(ids)
    with pytest.raises(NoCapture):
        explain(folder, str(next(folder.iterdir())))


def test_an_id_that_is_used_again_opens_the_newest(capturing, upstream, folder):
    client = capturing()
    for upstream.script in "</think>One", "</think>Two":
        client.post(headers={"x-request-id": "same"})
    eventually(lambda: len(recent(folder, 9)) == 2)
    assert explain(folder, "same")["content"] == "Two"


def test_writers_share_the_folders_bound_and_spare_other_files(folder):
    size, writers = 1 << 20, [Folder(folder, 1 << 20, writers=3) for _ in range(3)]
    (folder / "notes.json").write_text("mine")
    for number in range(300):
        writers[number % 3].add(f"id{number}", b"x" * (number * 7919 % 60_000), "owner")
        assert sum(path.stat().st_size for path in folder.iterdir()) <= size
    kept = sorted(int(path.name.split("-")[1][2:]) for path in folder.glob("2*"))
    assert (kept, len(kept) > 20) == (list(range(kept[0], 300)), True)
    assert (folder / "notes.json").read_text() == "mine"


def test_a_large_request_or_reply_is_cut_to_fit(capturing, upstream, folder):
    client = capturing(capture_size=1 << 20)
    report = explained(folder, client.ask(text="word " * 100_000))
    assert (report["content"], "leaves out the start" in report["decisions"][0]) == ("It is 4.", True)
    upstream.script = Script("word " * 1000 + "</think>Hi", pace=0.0001)
    reply = client.ask(True)
    assert (reply.content, "leaves out the end" in explained(folder, reply)["decisions"][0]) == ("Hi", True)
    assert max(path.stat().st_size for path in folder.iterdir()) <= 1 << 17


def test_a_stuck_or_full_disk_fails_no_request(capturing, folder, monkeypatch, caplog):
    client, unstuck = capturing(), threading.Event()

    def full(*_):
        unstuck.wait(60)
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", full)
        assert [client.ask().content for _ in range(3)] == ["It is 4."] * 3
        unstuck.set()
        eventually(lambda: "No space left" in caplog.text)
    shutil.rmtree(folder, ignore_errors=True)
    assert explained(folder, client.ask())["content"] == "It is 4."
    assert not list(folder.glob("*.part"))


def test_a_folder_that_cannot_be_made(write):
    with pytest.raises(ValueError, match="--capture"):
        create_app(upstream="http://127.0.0.1:1", capture=write("file", ""))


def test_the_command(capturing, upstream, folder):
    upstream.script = "Add\x1b[2J.</think>4"
    capturing().post(headers={"x-request-id": "ticket-7"}, stream=True)
    path, asked = only_file(folder), len(upstream.chats)
    shown = command("replay", "ticket-7", "--capture", folder).stdout
    for part in "<think>", "Add\\x1b[2J.</think>4", "text goes to content", "Reasoning\n  | Add", "Content\n  | 4":
        assert part in shown
    report = json.loads(command("replay", path, "--json").stdout)
    assert [report[key] for key in ("raw", "reasoning", "content")] == ["Add\x1b[2J.</think>4", "Add\x1b[2J.", "4"]
    assert (report["prompt"]["state"], len(upstream.chats)) == ("open", asked)
    missing = command("replay", "ticket-8", env={"THINKPROXY_CAPTURE": str(folder)})
    assert (missing.returncode, "no capture has the id 'ticket-8'" in missing.stderr) == (2, True)
    assert "there is no folder" in command("replay", "ticket-7", "--capture", folder / "typo").stderr


def test_the_command_prints_to_a_terminal_that_lacks_a_character(capturing, upstream, folder):
    upstream.script = "Hm.</think>四"
    capturing().post()
    assert "| \\u56db" in command("replay", only_file(folder), env={"PYTHONIOENCODING": "cp1252"}).stdout


def test_a_capture_opens_with_fields_missing_or_unknown(capturing, folder, write):
    capturing().ask(True)
    capture = json.loads(only_file(folder).read_text())
    del capture["handling"]["stops"], capture["trips"][0]["reading"]["split"], capture["answers"]
    capture["handling"]["novelty"] = capture["novelty"] = capture["trips"][0]["reading"]["novelty"] = True
    capture["delivered"][0]["content"] = "</think>It is 4."
    report = explain_file(Path(write("edited.json", json.dumps(capture, indent=1))))
    assert (report["content"], report["changed"]) == ("It is 4.", {"content": "</think>It is 4."})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"version": 1, "plan', "not JSON"),
        ("[]", "has no version"),
        ('{"version": 99}', "Upgrade thinkproxy"),
        ('{"version": 1, "plan": {}}', "damaged"),
    ],
)
def test_what_is_no_capture_is_named(write, text, cause):
    with pytest.raises(NoCapture, match=f"bad.json.*{cause}"):
        explain_file(Path(write("bad.json", text)))
