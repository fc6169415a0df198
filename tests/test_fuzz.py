"""scripts/fuzz.py keeps up with the parsers. Seeded choices stand in for atheris, which is no dependency."""

import contextlib
import random
import runpy
import sys
from types import SimpleNamespace

import pytest

from support import ROOT


class Choices:
    def __init__(self, seed):
        rng = random.Random(seed)
        self.ConsumeIntInRange, self.PickValueInList = rng.randint, rng.choice
        self.ConsumeBool = lambda: rng.random() < 0.5


@pytest.mark.parametrize("target", ["splitter", "calls", "sse"])
def test_the_target_runs(target, monkeypatch):
    atheris = SimpleNamespace(FuzzedDataProvider=Choices, instrument_imports=lambda include: contextlib.nullcontext())
    monkeypatch.setitem(sys.modules, "atheris", atheris)
    check = runpy.run_path(str(ROOT / "scripts/fuzz.py"))[target]
    for seed in range(200):
        check(bytes([seed]))
