"""Measure thinkproxy beside nginx, sglang-router and LiteLLM in one run, one worker each.

Install the peers with `scripts/install-servers peers`. Only thinkproxy splits
reasoning. Figures are medians of interleaved rounds; a difference under 20% is noise.
"""

import argparse
import contextlib
import json
import os
import shlex
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import IO

BENCH = [sys.executable, str(Path(__file__).with_name("relay.py"))]
UPSTREAM = [sys.executable, str(Path(__file__).with_name("upstream.py"))]
SCENARIOS = ("paced", "burst", "small", "large")
LIGHTER = {  # for LiteLLM, which cannot keep up
    "paced": ["--streams=25", "--requests=25"],
    "burst": ["--tokens=300"],
    "small": ["--requests=60"],
    "large": ["--requests=20"],
}
NGINX = """daemon off; pid nginx.pid; events {{ worker_connections 8192; }}
http {{ access_log off; client_max_body_size 8m; client_body_buffer_size 1m;
  client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
  upstream up {{ server 127.0.0.1:{upstream}; keepalive 2000; }}
  server {{ listen 127.0.0.1:{port} backlog=4096; location / {{
    proxy_pass http://up; proxy_http_version 1.1; proxy_set_header Connection ""; proxy_buffering off; }} }} }}
"""
QUIET = {"HF_HUB_OFFLINE": "1", "TOKIO_WORKER_THREADS": "1", "LITELLM_MODE": "PRODUCTION", "LITELLM_LOG": "ERROR"} | {
    f"LITELLM_LOCAL_{name}": "True"
    for name in ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "BLOG_POSTS", "AUTOROUTER_PRESETS", "POLICY_TEMPLATES")
}


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def command(name: str, port: int, upstream: int, folder: Path, args: argparse.Namespace) -> list[str]:
    url, listen = f"http://127.0.0.1:{upstream}", ["--host", "127.0.0.1", "--port", str(port)]
    if name == "nginx":
        (folder / "nginx.conf").write_text(NGINX.format(port=port, upstream=upstream))
        return [f"{args.servers}/nginx/usr/sbin/nginx", "-p", str(folder), "-e", "stderr", "-c", "nginx.conf"]
    if name == "sglang-router":
        return [
            f"{args.servers}/{name}/bin/python",
            "-m",
            "sglang_router.launch_router",
            *listen,
            "--worker-urls",
            url,
            "--prometheus-host",
            "127.0.0.1",
            "--prometheus-port",
            str(free_port()),
            "--log-level",
            "warn",
            "--policy",
            "round_robin",
            "--worker-startup-check-interval",
            "1",
        ]
    if name == "litellm":
        route = {"model_name": "bench", "litellm_params": {"model": "hosted_vllm/bench", "api_base": f"{url}/v1"}}
        config = {"model_list": [route], "general_settings": {"master_key": "sk-relaybench"}}
        (folder / "litellm.yaml").write_text(json.dumps(config))
        return [
            f"{args.servers}/{name}/bin/litellm",
            "--config",
            str(folder / "litellm.yaml"),
            *listen,
            "--telemetry",
            "False",
        ]
    return [*shlex.split(args.proxy), "serve", "--upstream", url, *listen]


@contextlib.contextmanager
def running(argv: list[str], port: int, log: IO[bytes] | int = subprocess.DEVNULL) -> Iterator[int]:
    child = subprocess.Popen(argv, env=os.environ | QUIET, stdout=subprocess.DEVNULL, stderr=log)
    probe = urllib.request.Request(
        f"http://127.0.0.1:{port}/v1/models", headers={"Authorization": "Bearer sk-relaybench"}
    )
    try:
        for _ in range(600):
            with (
                contextlib.suppress(OSError),
                urllib.request.build_opener(urllib.request.ProxyHandler({})).open(probe, timeout=2),
            ):
                break
            if child.poll() is not None:
                sys.exit(f"{shlex.join(argv)} ended with status {child.returncode}")
            time.sleep(0.2)
        yield child.pid
    finally:
        child.terminate()
        child.wait(30)


@contextlib.contextmanager
def scripted(*flags: str) -> Iterator[str]:
    """The URL of a scripted upstream."""
    port = free_port()
    with running([*UPSTREAM, "--port", str(port), *flags], port):
        yield f"http://127.0.0.1:{port}"


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--proxy", default="thinkproxy", help="the command under test")
    parser.add_argument("--servers", type=Path, default=Path.home() / ".cache/thinkproxy-servers")
    parser.add_argument("--rounds", type=int, default=3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_options(parser)
    parser.add_argument("--only", nargs="+", default=["thinkproxy", "nginx", "sglang-router", "litellm"])
    parser.add_argument("--json", type=Path, help="also write the medians here")
    args = parser.parse_args()

    runs: dict[str, dict[str, list[dict[str, float]]]] = {name: {s: [] for s in SCENARIOS} for name in args.only}
    with contextlib.ExitStack() as stack:
        folder, upstream = Path(stack.enter_context(tempfile.TemporaryDirectory())), free_port()
        stack.enter_context(running([*UPSTREAM, "--port", str(upstream)], upstream))
        ports = {name: free_port() for name in runs}
        pids = {
            name: stack.enter_context(running(command(name, port, upstream, folder, args), port))
            for name, port in ports.items()
        }
        for scenario in ("small", *SCENARIOS * args.rounds):  # the first pass warms up
            for name, port in ports.items():
                extra = {"thinkproxy": ["--split"], "litellm": LIGHTER[scenario]}.get(name, [])
                load = [*BENCH, f"http://127.0.0.1:{port}", scenario, "--pid", str(pids[name]), *extra]
                runs[name][scenario].append(json.loads(subprocess.run(load, stdout=subprocess.PIPE, check=True).stdout))

    medians = {
        name: {
            s: {key: statistics.median(run[key] for run in rounds[-args.rounds :]) for key in rounds[0]}
            for s, rounds in scenarios.items()
        }
        for name, scenarios in runs.items()
    }
    print("|CPU µs|paced chunk|burst chunk|1 kB request|400 kB request|paced delay p50/p99, ms|RSS, MB|")
    print("|-" * 7 + "|")
    for name, m in medians.items():
        cells = [f"{m[s]['cpu_us']:.0f}" for s in SCENARIOS]
        cells += [f"{m['paced']['p50_ms']:.1f}/{m['paced']['p99_ms']:.1f}", f"{m['paced']['rss_mb']:.0f}"]
        print(f"|{name}|{'|'.join(cells)}|")
    if args.json:
        args.json.write_text(json.dumps(medians))


if __name__ == "__main__":
    main()
