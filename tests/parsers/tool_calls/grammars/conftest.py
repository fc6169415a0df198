"""Each table is put to a plain interpreter, and to xgrammar and llama.cpp where installed."""

import functools
from dataclasses import replace

import pytest

from support.rigs import grammars
from thinkproxy.parsers.tool_calls.grammars import grammar_for


@pytest.fixture(scope="module", params=["python", "xgrammar", "llama.cpp"])
def engine(request):
    return request.param


@pytest.fixture(scope="module")
def allowed(engine):
    with grammars.engine(engine) as allowed:
        yield functools.cache(allowed)  # many templates share a syntax


@pytest.fixture
def check(engine, allowed):
    def check(binding, right, wrong):
        binding = replace(binding, engine="xgrammar" if engine == "xgrammar" else "llama.cpp")
        assert allowed(grammar_for(binding), (*right, *wrong)) == list(right)

    return check
