"""Make a real llama-server say chosen texts, under any chat template.

`write_model` writes a one-layer GGUF with computed weights. `scripts` maps a cue to a text: the model recites
the text whose cue is in the prompt, or the first one if there is none, and then stops. The request needs no
grammar or bias, so tools, schemas and budgets work as with a trained model.

* Text comes one byte per token. Strings in `markers` (USER_DEFINED, like Qwen's <think>)
  and `control` (CONTROL, like Mistral's [THINK]) come as one token. To have a marker
  spelled out in bytes, give the script as a list that cuts it: ["a</thi", "nk>b"].
* Use one cue per conversation; of several, the one latest in `scripts` wins.
* If the prompt's last token is a marker that the script opens with, it counts as said.
* If the server forces a marker (a thinking budget), the script resumes after that marker.
* If a grammar forbids the next token, the model tries to stop or to close the JSON, so
  "output == script" shows that the grammar allowed the script.

How: each byte of each script has a token of its own that prints as that byte and that no
prompt can contain. Attention finds the furthest such token so far (the state), and the
feed-forward layer is a table from (state, last token) to the next token.
"""

import contextlib
import re
import tempfile
from pathlib import Path

import gguf
import numpy as np

from support import free_port, process, real_server

MARKERS = ("<think>", "</think>", "<tool_call>", "</tool_call>")
BITS, DIM = 16, 128
# Parts of the residual stream. Token ids are written as BITS values of +1 or -1.
LAST, OWN, STATE, NEXT = (slice(i * BITS, (i + 1) * BITS) for i in range(4))
ONE, RANK = 4 * BITS, 4 * BITS + 1
GAIN = 60.0
FALLBACK = b'}]"{:0x'  # tried in this order when a grammar forbids the script and stopping


def _code(token):
    return np.array([1 if token >> i & 1 else -1 for i in range(BITS)], np.float32)


def write_model(path, scripts, *, markers=MARKERS, control=(), template=None, bos="<s>", eos="</s>"):
    """Write the GGUF. `template` is template text to embed in it."""
    kind = gguf.TokenType
    vocab = [("<unk>", kind.UNKNOWN), (bos, kind.CONTROL), (eos, kind.CONTROL)]
    vocab += [(f"<0x{b:02X}>", kind.BYTE) for b in range(256)] + [("\u2581", kind.NORMAL)]

    def add(text, token_kind):
        vocab.append((text, token_kind))
        return len(vocab) - 1

    special = {
        m: add(m, kind.CONTROL if m in control else kind.USER_DEFINED) for m in dict.fromkeys([*markers, *control])
    }
    cutter = "(" + ("|".join(map(re.escape, sorted(special, key=len, reverse=True))) or "(?!)") + ")"
    first_state = len(vocab)

    rules = []  # (state, last token or None for any, what to add to NEXT)
    for name, script in scripts.items():
        tokens = [add(name, kind.USER_DEFINED)]
        for part in [script] if isinstance(script, str) else script:
            for piece in re.split(cutter, part):
                if piece in special:
                    tokens.append(special[piece])
                else:  # a byte token prints its two hex digits' value; the suffix makes it unique
                    tokens += [add(f"<0x{b:02X}>{len(vocab)}", kind.BYTE) for b in piece.encode()]
        after = [_code(t) for t in tokens[1:]] + [np.zeros(BITS, np.float32)]
        for i, state in enumerate(tokens):
            if state < first_state:
                continue
            rules.append((state, None, after[i]))
            seen, adjacent = set(), True
            for j in range(i + 1, len(tokens)):
                if tokens[j] >= first_state:
                    adjacent = False
                    if i == 0:
                        break
                elif tokens[j] not in seen:
                    seen.add(tokens[j])
                    rules.append((state, tokens[j], after[j] - after[i]))
                elif adjacent:
                    raise ValueError(f"{name}: a run of markers repeats one; spell it out")
    if len(vocab) > 1 << BITS:
        raise ValueError("the scripts are too long")

    def zeros(rows, columns=DIM):
        return np.zeros((rows, columns), np.float32)

    embed, head = zeros(len(vocab)), zeros(len(vocab))
    for token in range(len(vocab)):
        state = max(token, first_state)
        embed[token, LAST], embed[token, OWN] = _code(token), _code(state)
        embed[token, ONE], embed[token, RANK] = 1, state - first_state
        if token >= 260:  # scores BITS when it is the wanted token, else BITS - 2 at most
            head[token, NEXT] = GAIN * _code(token)
    head[3:259, ONE] = GAIN * (BITS - 1.9)
    for i, byte in enumerate(FALLBACK):
        head[3 + byte, ONE] = GAIN * (BITS - 1 - i / 10)
    head[2, ONE] = GAIN * (BITS - 0.5)

    q, k, v, o = (zeros(DIM) for _ in range(4))
    q[-1, ONE], k[-1, RANK] = 30 * DIM**0.5, 1  # a huge RoPE base leaves this dimension still
    v[:BITS, OWN] = o[STATE, :BITS] = np.eye(BITS)

    width = -(-len(rules) // 32) * 32
    gate, up, down = zeros(width), zeros(width), zeros(DIM, width)
    for unit, (state, last, out) in enumerate(rules):
        gate[unit, STATE], gate[unit, ONE] = _code(state), 1 - BITS
        if last is not None:
            gate[unit, LAST], gate[unit, ONE] = _code(last), 1 - 2 * BITS
        up[unit, ONE], down[NEXT, unit] = 1 / 20, out
    gate *= 20  # +20 on an exact match, else -20 or less, which SiLU turns into 0

    w = gguf.GGUFWriter(path, "llama")
    w.add_context_length(1 << 17)
    w.add_embedding_length(DIM)
    w.add_block_count(1)
    w.add_feed_forward_length(width)
    w.add_head_count(1)
    w.add_head_count_kv(1)
    w.add_rope_freq_base(1e30)
    w.add_layer_norm_rms_eps(1e18)  # with weights of 1e9, the norms change nothing
    w.add_tokenizer_model("llama")
    w.add_token_list([text for text, _ in vocab])
    w.add_token_types([token_kind for _, token_kind in vocab])
    w.add_token_scores([0.0] * len(vocab))
    w.add_unk_token_id(0)
    w.add_bos_token_id(1)
    w.add_eos_token_id(2)
    w.add_add_bos_token(False)
    w.add_add_space_prefix(False)
    if template:
        w.add_chat_template(template)
    norm = np.full(DIM, 1e9, np.float32)
    for name, tensor in {
        "token_embd": embed,
        "output_norm": norm,
        "output": head,
        "blk.0.attn_norm": norm,
        "blk.0.attn_q": q,
        "blk.0.attn_k": k,
        "blk.0.attn_v": v,
        "blk.0.attn_output": o,
        "blk.0.ffn_norm": norm,
        "blk.0.ffn_gate": gate,
        "blk.0.ffn_up": up,
        "blk.0.ffn_down": down,
    }.items():
        w.add_tensor(name + ".weight", tensor)
    w.write_header_to_file()
    w.write_kv_data_to_file()
    w.write_tensors_to_file()
    w.close()


# The model needs an exact (f32) cache; the rest keeps the server small.
FLAGS = (
    "--host",
    "127.0.0.1",
    "--jinja",
    "-ctk",
    "f32",
    "-ctv",
    "f32",
    "-fa",
    "off",
    "-c",
    "16384",
    "-t",
    "1",
    "-n",
    "4096",
    "--no-warmup",
)


@contextlib.contextmanager
def serve(scripts, template, *flags, port=None, **model):
    """Run llama-server with the template text `template`; yield its URL."""
    with tempfile.TemporaryDirectory() as folder:
        write_model(Path(folder, "scripted.gguf"), scripts, template=template, **model)
        with run("-m", str(Path(folder, "scripted.gguf")), *flags, port=port) as url:
            yield url


@contextlib.contextmanager
def run(*flags, port=None):
    binary = real_server("llama/bin/llama-server")
    url = f"http://127.0.0.1:{(port := port or free_port())}"
    with process([binary, *FLAGS, "--port", str(port), *flags], f"{url}/health"):
        yield url
