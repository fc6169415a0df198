"""vLLM 0.35.0's real HTTP front end with a scripted engine core. No GPU, no weights.

Real: CLI flags, routing, validation, template rendering, tokenizer, detokenizer,
stop strings, reasoning/tool parsers, SSE, aborts. Not real: sampling and the
scheduler, so grammars and thinking budgets are logged but never enforced.

Run it with vLLM's own Python:  vllm_engine.py prepare FOLDER,  or  vllm_engine.py serve FOLDER [FLAGS]

The "generated" text is the request's vllm_xargs.script (a string, or a list with one string per choice),
else the last entry of the JSON object $RIG_SCRIPTS whose key is in the prompt. EOS is appended. Other
vllm_xargs: step (tokens per engine step), delay (seconds per step; by default $RIG_DELAY), fail_after (tokens),
and if_closed (the text to generate instead when the prompt ends with "</think>").
With $RIG_LOG set, what reaches the engine (requests, aborts) is appended as JSONL.
"""

import asyncio
import json
import os
import sys
import time
from types import SimpleNamespace

BASE = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Ordinary added tokens survive skip_special_tokens=true; special ones do not.
PLAIN = [
    "<think>",
    "</think>",
    "<tool_call>",
    "</tool_call>",
    "<tool_response>",
    "</tool_response>",
    "<arg_key>",
    "</arg_key>",
    "<arg_value>",
    "</arg_value>",
    "<mm:think>",
    "</mm:think>",
]
SPECIAL = [
    "<|channel>",
    "<channel|>",
    "<|turn>",
    "<turn|>",
    "<|think|>",
    "<|tool_call>",
    "<tool_call|>",
    '<|"|>',
    "[THINK]",
    "[/THINK]",
]


def prepare(path):
    from transformers import AddedToken, AutoConfig, AutoTokenizer

    tok = AutoTokenizer.from_pretrained(BASE)
    tok.add_tokens([AddedToken(t, normalized=False, special=False) for t in PLAIN])
    tok.add_tokens([AddedToken(t, normalized=False, special=True) for t in SPECIAL], special_tokens=True)
    tok.save_pretrained(path)
    config = AutoConfig.from_pretrained(BASE)
    config.vocab_size = len(tok)
    config.save_pretrained(path)


def log(**event):
    if path := os.environ.get("RIG_LOG"):
        with open(path, "a") as f:
            print(json.dumps({"t": round(time.time(), 3), **event}, default=str), file=f)


class ScriptedCore:
    """Stands where the client of the engine-core process normally stands."""

    engine_ranks_managed = (0,)

    def __init__(self, renderer, **_):
        self.tok = renderer.tokenizer
        self.resources = SimpleNamespace(engine_dead=False, stop_requested=False)
        self.queue = asyncio.Queue()
        self.running = {}

    async def get_supported_tasks_async(self):
        return ("generate",)

    async def reset_mm_cache_async(self):
        pass

    async def is_sleeping_async(self):
        return False

    def get_kv_event_sources(self):
        return []

    def shutdown(self, timeout=None):
        pass

    async def get_output_async(self):
        return await self.queue.get()

    async def abort_requests_async(self, ids):
        for rid in ids:
            if task := self.running.pop(rid, None):
                task.cancel()
                log(event="abort", id=rid)

    async def add_request_async(self, req):
        p = req.sampling_params
        grammar = p.structured_outputs and {k: v for k, v in vars(p.structured_outputs).items() if v and k[0] != "_"}
        log(
            event="add",
            id=req.request_id,
            prompt=self.tok.decode(req.prompt_token_ids),
            reasoning_ended=req.reasoning_ended,
            grammar=grammar,
            skip_special_tokens=p.skip_special_tokens,
            thinking_token_budget=p.thinking_token_budget,
        )
        self.running[req.request_id] = asyncio.create_task(self.play(req))

    async def play(self, req):
        import numpy as np
        from vllm.v1.engine import EngineCoreOutput, EngineCoreOutputs, FinishReason
        from vllm.v1.outputs import LogprobsLists

        p, rid = req.sampling_params, req.request_id
        args = p.extra_args or {}
        prompt = self.tok.decode(req.prompt_token_ids)
        cued = [text for cue, text in json.loads(os.environ.get("RIG_SCRIPTS", "{}")).items() if cue in prompt]
        script = args.get("script", cued[-1] if cued else "Hi there.")
        if isinstance(script, list):  # children of an n>1 request are named "<index>_<id>"
            head = rid.split("_")[0]
            script = script[int(head) % len(script) if head.isdigit() else 0]
        if self.tok.decode(req.prompt_token_ids[-8:]).rstrip().endswith("</think>"):
            script = args.get("if_closed", script)
        ids = [*self.tok.encode(script, add_special_tokens=False), self.tok.eos_token_id]
        batch = []
        for count, token in enumerate(ids, 1):
            batch.append(token)
            finish = stop_reason = None
            if count > args.get("fail_after", len(ids)):
                finish, batch = FinishReason.ERROR, []
            elif token == self.tok.eos_token_id:
                finish = FinishReason.STOP
            elif token in (p.stop_token_ids or ()):
                finish, stop_reason = FinishReason.STOP, token
            elif count >= p.max_tokens:
                finish = FinishReason.LENGTH
            if finish is None and len(batch) < args.get("step", 1):
                continue
            await asyncio.sleep(args.get("delay", float(os.environ.get("RIG_DELAY", 0.002))))
            logprobs = None
            if p.logprobs is not None and batch:
                table = np.array([[t] * (p.logprobs + 1) for t in batch])
                logprobs = LogprobsLists(table, np.zeros(table.shape), np.ones(len(batch), int))
            out = EngineCoreOutput(rid, batch, logprobs, finish_reason=finish, stop_reason=stop_reason)
            self.queue.put_nowait(EngineCoreOutputs(outputs=[out]))
            batch = []
            if finish is not None:
                break
        self.running.pop(rid, None)


def serve(model, flags):
    os.environ.setdefault("VLLM_TARGET_DEVICE", "cpu")
    os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
    os.environ.setdefault("VLLM_CACHE_ROOT", os.path.join(os.path.abspath(model), ".cache"))
    from vllm.entrypoints.launchers.api_server import entry
    from vllm.platforms.cpu import CpuPlatform
    from vllm.v1.engine import async_llm

    # No kernels run here, so the CPU worker's set-up (which wants Triton) is not needed.
    CpuPlatform.check_and_update_config = classmethod(lambda cls, config: None)
    async_llm.EngineCoreClient = SimpleNamespace(make_async_mp_client=ScriptedCore)
    async_llm.Executor = SimpleNamespace(get_class=lambda config: None)
    sys.argv = [
        "vllm",
        "--model",
        model,
        "--served-model-name",
        "rig",
        "--host",
        "127.0.0.1",
        "--disable-log-stats",
        "--enforce-eager",
        *flags,
    ]
    entry.main()


if __name__ == "__main__":
    if len(sys.argv) < 3 or sys.argv[1] not in ("prepare", "serve"):
        sys.exit(__doc__)
    if sys.argv[1] == "prepare":
        prepare(sys.argv[2])
    else:
        serve(sys.argv[2], sys.argv[3:])
