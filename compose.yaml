# Pick one server:  docker compose --profile vllm up   (or trtllm-serve, or llama-server)
# Clients then use http://127.0.0.1:8400/v1. MODEL picks another model. No server needs a parser flag.
# To keep thoughts and responses across the proxy's restarts, add  --profile valkey  and set
# THINKPROXY_STORE=redis://valkey:6379 and THINKPROXY_SECRET.

x-server: &server
  networks:
    default:
      aliases: [upstream]
  environment: [HF_TOKEN]
  volumes: ["models:/root/.cache"]

x-gpu: &gpu
  ipc: host
  deploy:
    resources:
      reservations:
        devices: [{ driver: nvidia, count: all, capabilities: [gpu] }]

services:
  thinkproxy:
    build: .
    image: thinkproxy:0.3.0
    environment:
      THINKPROXY_UPSTREAM: http://upstream:8000
      THINKPROXY_STORE:
      THINKPROXY_SECRET:
      HF_TOKEN:
    ports: ["127.0.0.1:8400:8400"]
    read_only: true
    tmpfs: [/tmp]
    restart: unless-stopped
    stop_grace_period: 35s # more than --grace

  valkey: # a cache: bounded, with nothing on disk and no published port
    profiles: [valkey]
    image: valkey/valkey:${VALKEY_TAG:-8}
    command: [valkey-server, --save, "", --maxmemory, 512mb, --maxmemory-policy, allkeys-lru]
    restart: unless-stopped

  vllm:
    <<: [*server, *gpu]
    profiles: [vllm]
    image: vllm/vllm-openai:${VLLM_TAG:-v0.35.0}
    command: ["${MODEL:-Qwen/Qwen3-0.6B}", --port, "8000"]

  trtllm-serve:
    <<: [*server, *gpu]
    profiles: [trtllm-serve]
    image: nvcr.io/nvidia/tensorrt-llm/release:${TRTLLM_TAG:-1.2.1}
    command:
      [trtllm-serve, "${MODEL:-Qwen/Qwen3-0.6B}", --extra_llm_api_options, /options.yaml, --host, 0.0.0.0, --port, "8000"]
    configs: [{ source: trtllm-options, target: /options.yaml }]

  llama-server: # needs no GPU
    <<: *server
    profiles: [llama-server]
    image: ghcr.io/ggml-org/llama.cpp:${LLAMA_TAG:-server}
    command: [-hf, "${MODEL:-Qwen/Qwen3-0.6B-GGUF:Q8_0}", --jinja, --host, 0.0.0.0, --port, "8000"]
    healthcheck: # the image's own asks port 8080
      test: [CMD, curl, -f, "http://localhost:8000/health"]
      start_period: 10m # to download the model

configs:
  trtllm-options: # without guided decoding, the server ignores grammars. `content` needs Compose 2.23.1.
    content: "guided_decoding_backend: xgrammar"

volumes:
  models:
