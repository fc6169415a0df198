"""Start SGLang's real front end over the scripted scheduler."""

import contextlib
import json
import tempfile
from pathlib import Path
from types import SimpleNamespace

from support import free_port, process, real_server


@contextlib.contextmanager
def serve(template, *flags, scripts=None):
    """Yields the URL, and `added()`, which gives what has reached the scheduler."""
    python, model = real_server("sglang/bin/python"), real_server("vllm/model")
    url = f"http://127.0.0.1:{(port := free_port())}"
    with tempfile.TemporaryDirectory() as folder:
        source, log = Path(folder, "chat.jinja"), Path(folder, "scheduler.jsonl")
        source.write_text(template)
        # -P keeps this folder, whose sglang.py would hide the real package, off the path.
        command = [python, "-P", Path(__file__).with_name("sglang_engine.py"), model, "--port", str(port)]
        command += ["--chat-template", source, *flags]
        env = {"RIG_LOG": str(log), "RIG_SCRIPTS": json.dumps(scripts or {})}
        with process(command, f"{url}/model_info", patience=300, env=env):
            yield SimpleNamespace(url=url, added=lambda: list(map(json.loads, log.read_text().splitlines())))
