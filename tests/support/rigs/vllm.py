"""Start vLLM's real front end over the scripted engine."""

import contextlib
import json
import tempfile
from pathlib import Path
from types import SimpleNamespace

from support import free_port, process, real_server


@contextlib.contextmanager
def serve(template, *flags, scripts=None, env=None):
    """Yields the URL, and `added()`, which gives what has reached the engine."""
    python = real_server("vllm/bin/python")
    url = f"http://127.0.0.1:{(port := free_port())}"
    with tempfile.TemporaryDirectory() as folder:
        source, log = Path(folder, "chat.jinja"), Path(folder, "engine.jsonl")
        source.write_text(template)
        engine = Path(__file__).with_name("vllm_engine.py")
        # -P keeps this folder, whose vllm.py would hide the real package, off the path.
        command = [python, "-P", engine, "serve", Path(python).parents[1] / "model", "--port", str(port)]
        env = {"RIG_LOG": str(log), "RIG_SCRIPTS": json.dumps(scripts or {})} | (env or {})
        with process([*command, "--chat-template", source, *flags], f"{url}/health", patience=300, env=env):
            yield SimpleNamespace(
                url=url, added=lambda: [e for e in map(json.loads, log.read_text().splitlines()) if e["event"] == "add"]
            )
