"""The four failures that the proxy exists for. Each test first shows the failure on the server alone."""

import json

from support import OFF, Client, both_ways, proxy, source_of
from support.rigs import llama, standin, vllm


@both_ways
def test_laguna_thought_leaks_into_content_on_trtllm_serve(stream):
    with standin.serve(parser="awaits-opener") as server, proxy(server.url, template="demo-lone-closer") as client:
        server.script = "Twins, in French.</think>Les jumeaux."
        assert "</think>" in Client(server.url).ask(stream).content
        assert client.ask(stream).fields == ("Twins, in French.", "Les jumeaux.")


@both_ways
def test_laguna_thinking_off_answer_is_filed_as_reasoning_with_the_parser_flipped(stream):
    with standin.serve(parser="starts-inside") as server, proxy(server.url, template="demo-lone-closer") as client:
        server.script = "Les jumeaux."
        assert Client(server.url).ask(stream, **OFF).fields == ("Les jumeaux.", "")
        assert client.ask(stream, **OFF).fields == ("", "Les jumeaux.")


@both_ways
def test_nex_n2_bare_think_leaks_the_trace_on_llama_server(stream):
    with llama.serve({"[cue]": "Add.\n</think>\n\n4"}, source_of("demo-bare-opener")) as url, proxy(url) as client:
        assert Client(url).ask(stream).fields == ("", "Add.\n</think>\n\n4")
        assert client.ask(stream).fields == ("Add.", "4")


def test_nemotron_no_think_answer_streams_as_reasoning():
    with standin.serve(parser="starts-inside") as server, proxy(server.url, template="demo-text-switch") as client:
        server.script = "It is 4."
        assert Client(server.url).ask(True, "2+2 /no_think").fields == ("It is 4.", "")
        assert client.ask(True, "2+2 /no_think").fields == ("", "It is 4.")


QUOTING = json.dumps({"note": "open with <mm:think> first"})
AS_JSON = {"response_format": {"type": "json_object"}}


@both_ways
def test_minimax_m3_json_that_quotes_the_marker_is_cut_in_half(stream):
    with standin.serve(parser="splits-anywhere") as server, proxy(server.url, template="demo-own-markers") as client:
        server.script = standin.Script(QUOTING, ("<mm:think>", "</mm:think>"))
        assert Client(server.url).ask(stream, **AS_JSON).content == '{"note": "open with '
        assert client.ask(stream, **AS_JSON).fields == ("", QUOTING)


def test_minimax_m3_json_survives_vllms_own_parser():
    with (
        vllm.serve(source_of("demo-own-markers"), "--reasoning-parser", "minimax_m3") as server,
        proxy(server.url) as client,
    ):
        for stream in False, True:
            assert client.ask(stream, model="rig", vllm_xargs={"script": QUOTING}, **AS_JSON).fields == ("", QUOTING)
