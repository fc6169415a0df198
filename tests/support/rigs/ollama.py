"""Start a real Ollama with the scripted model."""

import contextlib
import hashlib
import tempfile
from pathlib import Path

from support import free_port, http, process, real_server

from .llama import write_model


@contextlib.contextmanager
def serve(scripts, templates):
    """`templates` maps each model's name to its Go template. Yields the URL."""
    binary, address = real_server("ollama/bin/ollama"), f"127.0.0.1:{free_port()}"
    url = f"http://{address}"
    with tempfile.TemporaryDirectory() as home:
        write_model(model := Path(home, "scripted.gguf"), scripts)
        digest = "sha256:" + hashlib.sha256(weights := model.read_bytes()).hexdigest()
        env = {"HOME": home, "OLLAMA_HOST": address, "OLLAMA_NO_CLOUD": "1", "OLLAMA_FLASH_ATTENTION": "0"}
        with process([binary, "serve"], f"{url}/api/version", env=env):
            http.post(f"{url}/api/blobs/{digest}", content=weights).raise_for_status()
            for name, template in templates.items():
                request = {"model": name, "files": {model.name: digest}, "template": template, "stream": False}
                request["parameters"] = {"num_thread": 1, "num_predict": 4096, "repeat_penalty": 1}
                http.post(f"{url}/api/create", json=request).raise_for_status()
            yield url
