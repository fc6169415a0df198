"""Real clients run a three-turn tool loop through the proxy, on vLLM's real front end. scripts/clients runs this."""

import json
import os
import shutil
import socket
import subprocess
from itertools import pairwise
from pathlib import Path

import pytest

from support import command, proxy_process, source_of
from support.rigs import vllm

CLIENTS = Path(os.environ["TEST_CLIENTS"])
HERE = Path(__file__).parent
WINDOW = 100_000
STAY_OFFLINE = (
    *("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_TELEMETRY", "DISABLE_AUTOUPDATER"),
    *("DISABLE_ERROR_REPORTING", "OPENAI_AGENTS_DISABLE_TRACING"),
    *(f"OPENCODE_DISABLE_{what}" for what in ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")),
)
#: Each client's tool, and its arguments for printing a word.
TOOLS = {
    "codex": ("exec_command", lambda word: {"cmd": f"echo {word}"}),
    "claude-code": ("Bash", lambda word: {"command": f"echo {word}"}),
    "opencode": ("bash", lambda word: {"command": f"echo {word}", "description": "Print a word"}),
    "library": ("say", lambda word: {"word": word}),
}
ANSWER = "Both words were printed."


def task(client):
    return f"Print two words, as {client} would."


def script(client):
    """What the model writes in each turn, under the text in its prompt that calls for that."""
    name, arguments = TOOLS[client]
    first, second = words = f"{client}-alpha", f"{client}-beta"
    calls = [f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments(word)})}\n</tool_call>" for word in words]
    return {
        task(client): f"One word at a time.\n\nI begin with «the first».\n</think>\n\n{calls[0]}",
        first: f"That worked, so on to the second.\n</think>\n\nOne more.{calls[1]}",
        second: f"Nothing is left to do.\n</think>\n\n{ANSWER}",
    }


@pytest.fixture(scope="module")
def server():
    assert [name for _, name in socket.if_nameindex() if name.startswith(("e", "w"))] == [], "use scripts/clients"
    scripts = {cue: text for client in TOOLS for cue, text in script(client).items()}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VLLM_ALLOW_LONG_MAX_MODEL_LEN", "1")
        with (
            vllm.serve(source_of(), "--max-model-len", str(WINDOW), scripts=scripts) as server,
            proxy_process(server.url, "--api-key", "dummy") as server.proxy,
        ):
            yield server


class Home:
    """An empty home folder and an all but empty environment."""

    def __init__(self, folder, url):
        self.folder, self.url = folder, url
        path = f"{CLIENTS}/node_modules/.bin:{CLIENTS}/node/bin:/usr/bin:/bin"
        self.env = {"HOME": str(folder), "PATH": path, "THINKPROXY_API_KEY": "dummy"} | dict.fromkeys(STAY_OFFLINE, "1")

    def connect(self, client):
        result = command("connect", client, "--url", self.url, "--api-key", "dummy")
        assert (result.returncode, str(WINDOW) in result.stdout) == (0, True), result.stderr
        return result.stdout

    def run(self, *arguments, text=""):
        done = subprocess.run(
            arguments, input=text, env=self.env, cwd=self.folder, capture_output=True, text=True, timeout=180
        )
        return done.stdout + done.stderr

    def codex(self, text):
        (self.folder / ".codex").mkdir()
        offline = "check_for_update_on_startup = false\nanalytics.enabled = false\n"
        (self.folder / ".codex/config.toml").write_text(offline + self.connect("codex"))
        return self.run("codex", "exec", "--skip-git-repo-check", "-", text=text)

    def claude_code(self, text):
        return self.run("sh", "-c", self.connect("claude-code") + "claude -p --allowedTools 'Bash(echo:*)'", text=text)

    def opencode(self, text):
        (self.folder / "opencode.json").write_text(self.connect("opencode"))
        return self.run("opencode", "run", text=text)


@pytest.fixture
def home(server, tmp_path):
    return Home(tmp_path, server.proxy.url)


def check_loop(server, client, run):
    before = len(server.added())
    output = run(task(client))
    assert ANSWER in output, output[-3000:]
    prompts = [entry["prompt"] for entry in server.added()[before:]]
    prompts = [prompt for prompt in prompts if "You may call" in prompt and task(client) in prompt]  # not for a title
    assert len(prompts) == 3
    cues, replies = list(script(client)), list(script(client).values())
    for (earlier, later), reply, word in zip(pairwise(prompts), replies[:2], cues[1:], strict=True):
        known = earlier + reply
        assert later[: len(known)] == known
        assert word in later[len(known) :], "the tool's result is missing"


@pytest.mark.parametrize("agent", ["codex", "claude-code", "opencode"])
def test_an_agent_set_up_by_connect(server, home, agent):
    check_loop(server, agent, getattr(home, agent.replace("-", "_")))


@pytest.mark.parametrize("mode", ["compatible", "responses", "responses-unstored"])
def test_ai_sdk(server, home, mode):
    shutil.copy(HERE / "ai_sdk.mjs", home.folder)
    (home.folder / "node_modules").symlink_to(CLIENTS / "node_modules")
    check_loop(server, "library", lambda text: home.run("node", "ai_sdk.mjs", home.url, mode, text))


@pytest.mark.parametrize("mode", ["chat", "responses", "previous-response-id"])
@pytest.mark.parametrize("library", ["with_langchain", "with_openai_agents"])
def test_a_python_library(server, home, library, mode):
    program = CLIENTS / "python/bin/python", HERE / f"{library}.py"
    check_loop(server, "library", lambda text: home.run(*program, home.url, mode, text))


@pytest.mark.parametrize(("agent", "says"), [("codex", "ran out of room"), ("claude_code", "Prompt is too long")])
def test_an_agent_knows_an_overflow_for_what_it_is(home, agent, says):
    assert says in getattr(home, agent)("7" * WINDOW)[-2000:]  # a token for each digit, which no client expects
