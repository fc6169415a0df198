"""Turn a tokenizer that comes without a tokenizer.json (vocab and merges, sentencepiece) into one, with transformers.

That happens in a child process, which runs this file. So the proxy's own never holds transformers, its warnings
reach no log, and torch can be kept out even where it is installed.
"""

import subprocess
import sys
from pathlib import Path

_SECONDS = 120


def tokenizer_json(folder: Path) -> str:
    """Blocks for some seconds. Raises ValueError with the reason."""
    command = [sys.executable, "-P", __file__, str(folder.absolute())]  # -P keeps this folder's modules off the path
    try:
        child = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_SECONDS)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ValueError(f"transformers could not be run: {error}") from error
    if child.returncode:
        reason = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise ValueError(f"transformers cannot load it: {reason}")
    return child.stdout.decode()


def _convert(folder: str) -> bytes:
    sys.modules["torch"] = None  # type: ignore[assignment]  # Python's way to make a module look absent
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder, local_files_only=True, trust_remote_code=False)
    backend = tokenizer.backend_tokenizer
    if backend.get_vocab_size(with_added_tokens=False) <= len(tokenizer.all_special_ids):
        raise ValueError("its files hold no vocabulary that its class can read")  # transformers makes an empty one
    return str(backend.to_str()).encode()


if __name__ == "__main__":
    output, sys.stdout = sys.stdout.buffer, sys.stderr  # what a library prints must not mix with the result
    try:
        output.write(_convert(sys.argv[1]))
    except Exception as error:  # transformers' errors have no common base
        sys.exit(" ".join(str(error).split()))
