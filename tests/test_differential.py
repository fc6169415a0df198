"""The differential test can fail: each kind of harm to a reply is named."""

import httpx
import pytest

from support.differential.harms import harms
from support.differential.matrix import THOUGHT, Case
from support.differential.replies import read

CASE = Case({"logprobs": True}, "[thought, call]", alters_prompt=False)
CALLED = {"id": "a", "type": "function", "function": {"name": "weather", "arguments": '{"city": "Oslo"}'}}
MESSAGE = {"reasoning_content": THOUGHT, "content": "Checking.", "tool_calls": [CALLED]}
LOGPROBS = {"content": [{"token": "Ponder"}, {"token": "Checking"}]}
CHOICE = {"index": 0, "message": MESSAGE, "finish_reason": "tool_calls", "logprobs": LOGPROBS, "token_ids": [1, 2]}
REPLY = {"id": "x", "choices": [CHOICE], "usage": {"prompt_tokens": 9}, "timings": {"predicted_n": 2}}


def harms_of(response):
    return "; ".join(harms(CASE, read(httpx.Response(200, json=REPLY)), read(response)))


def changed(reply=None, choice=None, message=None):
    choice = CHOICE | {"message": MESSAGE | (message or {})} | (choice or {})
    return httpx.Response(200, json=REPLY | {"choices": [choice]} | (reply or {}))


def test_the_same_reply_is_no_harm():
    assert harms_of(changed()) == ""


@pytest.mark.parametrize(
    ("response", "named"),
    [
        (httpx.Response(400, text="No"), "an error: 400"),
        (httpx.Response(200, text='data: {"error": "No"}\n\n', headers={"content-type": "text/event-stream"}), "error"),
        (changed(reply={"choices": []}), "the choices []"),
        (changed(message={"reasoning_content": "Ponder HALT"}), "lost the words ['fjords', '🤔', 'slowly']"),
        (changed(message={"reasoning_content": "", "content": f"{THOUGHT}Checking."}), "leaked the thought"),
        (changed(message={"reasoning_content": f"{THOUGHT} Checking.", "content": ""}), "the answer ''"),
        (changed(message={"content": "</think>Checking."}), "put a marker into the answer"),
        (changed(message={"content": "Checking.<|im_end|>"}), "showed a special token"),
        (changed(message={"tool_calls": []}), "the calls []"),
        (changed(choice={"finish_reason": "length"}), "the finish reason length"),
        (changed(choice={"logprobs": {"content": LOGPROBS["content"][:1]}}), "logprobs of"),
        (changed(choice={"logprobs": {"content": LOGPROBS["content"] * 2}}), "logprobs of"),
        (changed(choice={"token_ids": [1]}), "the token ids [1]"),
        (changed(reply={"timings": None}), "lost the fields ['timings']"),
        (changed(reply={"prompt_text": "Hi"}), "added the fields ['prompt_text']"),
        (changed(reply={"usage": {"prompt_tokens": 10}}), "the usage"),
    ],
)
def test_each_harm_is_named(response, named):
    assert named in harms_of(response)
