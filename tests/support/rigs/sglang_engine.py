"""SGLang 1.0.1's real HTTP front end with a scripted scheduler. No GPU, no weights.

Real: CLI flags, routing, validation, template rendering, tokenizer manager, detokenizer, the
scheduler's own request object (stop strings, finish reasons, reasoning-token counts) and output
streamer, reasoning/tool parsers, SSE, aborts. Not real: sampling and batching, so grammars and
thinking budgets are logged but never enforced. Scheduler and detokenizer are threads, not
processes, and the GPU and image libraries are empty stubs, so there is no media.

Run it with SGLang's own Python:  sglang_engine.py FOLDER [FLAGS]

The "generated" text is the request's custom_params.script, else the last entry of the JSON object $RIG_SCRIPTS whose
key is in the prompt. EOS is appended. Other custom_params: step (tokens per engine step), and if_closed (the text to
generate instead when the prompt ends with "</think>").
Each request but a health check is appended to $RIG_LOG, as a line of JSON.
"""

import asyncio
import importlib.machinery
import json
import os
import sys
import threading
from types import SimpleNamespace

# Imported by the front end, but used only for kernels, media, and the processes that never start here.
STUBS = (
    "triton",
    "torchvision",
    "soundfile",
    "sglang.srt.multimodal.exact_gpu_image_preprocess",
    "sglang.srt.managers.scheduler",
    "sglang.srt.managers.data_parallel_controller",
    "sglang.srt.elastic_ep.expert_backup_manager",
)


def log(**event):
    with open(os.environ["RIG_LOG"], "a") as file:
        print(json.dumps(event), file=file)


def stub_missing_libraries():
    """With the mock module that SGLang itself uses for Triton on a Mac."""
    import sglang._platform_stubs as stubs

    for name in "torch._dynamo", "transformers.processing_utils", "mistral_common.audio":
        importlib.import_module(name)  # these must find out first that the libraries are missing

    class Finder:
        def find_spec(self, name, path=None, target=None):
            is_stub = name in STUBS or name.partition(".")[0] in STUBS
            return importlib.machinery.ModuleSpec(name, self) if is_stub else None

        def create_module(self, spec):
            return stubs._MockModule(spec.name)

        def exec_module(self, module):
            if module.__name__ == "triton":
                module.__version__, module.Config = "3.0.0", stubs._Config

    sys.meta_path.insert(0, Finder())


class ScriptedScheduler:
    """Stands at the ZMQ sockets where the scheduler process normally stands."""

    def __init__(self, server_args, ports):
        import zmq.asyncio
        from sglang.srt.hf_transformers import get_tokenizer
        from sglang.srt.managers.scheduler_components import output_streamer
        from sglang.srt.managers.scheduler_components.output_sender import SenderWrapper
        from sglang.srt.parser.reasoning_parser import ReasoningParser
        from sglang.srt.runtime_context import get_serving
        from sglang.srt.speculative.spec_info import SpeculativeAlgorithm
        from sglang.srt.utils.network import get_zmq_socket

        self.tok = tok = get_tokenizer(get_serving().tokenizer_path)
        self.inbox = get_zmq_socket(zmq.asyncio.Context(), zmq.PULL, ports.scheduler_input_ipc_name, False)
        self.to_tokenizer, to_detokenizer = (
            SenderWrapper(get_zmq_socket(zmq.Context.instance(), zmq.PUSH, name, False))
            for name in (ports.tokenizer_ipc_name, ports.detokenizer_ipc_name)
        )
        output_streamer.get_parallel = lambda: SimpleNamespace(attn_tp_rank=0, dp_rank=None)  # a GPU's ranks
        self.streamer = output_streamer.SchedulerOutputStreamer(
            send_to_detokenizer=to_detokenizer,
            tree_cache=None,
            server_args=server_args,
            is_generation=True,
            spec_algorithm=SpeculativeAlgorithm.NONE,
            skip_tokenizer_init=False,
            enable_hicache_storage=lambda: False,
        )
        self.think_start = self.think_end = self.lookahead = None  # for the count of reasoning tokens
        if parser := get_serving().reasoning_parser:
            detector = ReasoningParser(model_type=parser, stream_reasoning=False, tokenizer=tok).detector
            self.think_start = detector.get_self_opened_think_start_token_ids(tok)
            self.think_end = detector.get_think_end_token_ids(tok)
            self.lookahead = detector.get_think_end_lookahead_id(tok)
        self.running = {}

    async def run(self):
        from sglang.srt.managers import io_struct as io
        from sglang.srt.managers.req_types import FINISH_ABORT

        async with asyncio.TaskGroup() as tasks:
            while True:
                message = await io.async_sock_recv(self.inbox)
                if isinstance(message, io.TokenizedGenerateReqInput):
                    tasks.create_task(self.play(self.admit(message)))
                elif isinstance(message, io.BatchTokenizedGenerateReqInput):
                    for one in message:
                        tasks.create_task(self.play(self.admit(one)))
                elif isinstance(message, io.AbortReq):
                    for rid, req in self.running.items():
                        if message.abort_all or rid.startswith(message.rid):
                            req.to_finish = FINISH_ABORT()
                elif isinstance(message, io.GetInternalStateReq):  # for /server_info
                    self.to_tokenizer.send_output(io.GetInternalStateReqOutput(internal_state={}), message)

    def admit(self, message):
        from sglang.srt.managers.req import Req

        message.unwrap_pickle_fields()
        same = ("return_logprob", "top_logprobs_num", "stream", "require_reasoning", "http_worker_ipc")
        req = Req(
            message.rid,
            message.input_text,
            message.input_ids,
            message.sampling_params,
            eos_token_ids={self.tok.eos_token_id},
            vocab_size=len(self.tok),
            **{name: getattr(message, name) for name in same},
        )
        req.tokenizer = self.tok
        self.running[req.rid] = req
        return req

    async def play(self, req):
        from sglang.srt.managers.req_types import FINISH_LENGTH

        p, prompt = req.sampling_params, self.tok.decode(list(req.origin_input_ids))
        args = p.custom_params or {}
        grammar = {k: v for k in ("json_schema", "regex", "ebnf", "structural_tag") if (v := getattr(p, k))}
        if not req.rid.startswith("HEALTH_CHECK"):  # these come at any time
            log(prompt=prompt, grammar=grammar, grammar_waits=req.require_reasoning, logprobs=req.return_logprob)
        if p.max_new_tokens is None:
            p.max_new_tokens = 1 << 30
        if p.max_new_tokens == 0:  # an n>1 request first has its prompt cached
            req.finished_reason = FINISH_LENGTH(length=0)
            self.streamer.stream_output([self.running.pop(req.rid)], False)
            return
        cued = [text for cue, text in json.loads(os.environ["RIG_SCRIPTS"]).items() if cue in prompt]
        script = args.get("script", cued[-1] if cued else "Hi there.")
        if prompt.rstrip().endswith("</think>"):
            script = args.get("if_closed", script)
        ids = [*self.tok.encode(script, add_special_tokens=False), self.tok.eos_token_id]
        while not req.finished():
            await asyncio.sleep(0.002)
            batch = ids[len(req.output_ids) :][: args.get("step", 1)] or ids[-1:]
            req.output_ids.extend(batch)
            if req.return_logprob:
                req.logprob.output_token_logprobs_val += [0.0] * len(batch)
                req.logprob.output_token_logprobs_idx += batch
                req.logprob.output_top_logprobs_val += [[0.0] * req.logprob.top_logprobs_num for _ in batch]
                req.logprob.output_top_logprobs_idx += [[t] * req.logprob.top_logprobs_num for t in batch]
            if req.require_reasoning and self.think_end:
                req.update_reasoning_tokens(batch, self.think_end, self.lookahead)
            elif not req.require_reasoning and self.think_start:
                req.update_self_opened_reasoning_tokens(batch, self.think_start, self.think_end)
            req.update_finish_state(len(batch))
            self.streamer.stream_output([req], req.return_logprob)
        del self.running[req.rid]


def in_thread(work):
    """A thread that takes the server with it when it fails, as a subprocess would."""

    def guarded():
        try:
            work()
        except BaseException:
            sys.excepthook(*sys.exc_info())
            os._exit(1)

    threading.Thread(target=guarded, daemon=True).start()


def serve(model, flags):
    os.environ.setdefault("HF_HUB_OFFLINE", "1")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("SGLANG_CACHE_DIR", os.path.join(sys.prefix, ".cache"))
    stub_missing_libraries()
    from sglang.srt.entrypoints import engine, http_server
    from sglang.srt.managers.detokenizer_manager import DetokenizerManager
    from sglang.srt.server_args import prepare_server_args

    def launch_scheduler(server_args, port_args, *_):
        scheduler = ScriptedScheduler(server_args, port_args)
        in_thread(lambda: asyncio.run(scheduler.run()))
        info = {
            "status": "ready",
            "max_total_num_tokens": 8192,
            "max_req_len": 8191,
            "max_req_input_len": 8186,
            "startup_time": None,
        }
        return engine.SchedulerInitResult([info]), []

    def launch_detokenizer(server_args, port_args, **_):
        in_thread(DetokenizerManager(server_args, port_args).event_loop)
        return [], []

    engine.Engine._launch_scheduler_processes = staticmethod(launch_scheduler)
    engine.Engine._launch_detokenizer_subprocesses = staticmethod(launch_detokenizer)
    http_server.launch_server(
        prepare_server_args(
            [
                "--model-path",
                model,
                "--served-model-name",
                "rig",
                "--host",
                "127.0.0.1",
                "--device",
                "cpu",
                "--skip-server-warmup",
                *flags,
            ]
        )
    )


if __name__ == "__main__":
    serve(sys.argv[1], sys.argv[2:])
