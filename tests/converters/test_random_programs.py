"""A slice of the random programs, and that their judge finds and cuts down a planted fault."""

import pytest

from benchmarks.random_programs.generating import generate, shrink
from benchmarks.random_programs.judging import Judge, culprit, fault
from jaxcross.converters.exporters.onnx import kernels
from jaxcross.converters.passes import activations, rewriting
from tests.converters.programs import started

COLUMNS = ("onnx", "onnx:23", "litert", "tfjs")


@pytest.mark.parametrize("start", [0, 10, 20])
def test_random_programs_agree_with_jax(start):
    started("tfjs")
    judges = [Judge(generate(seed)) for seed in range(start, start + 10)]
    assert sum(bool(judge.trials) for judge in judges) >= 7
    for judge in (judge for judge in judges if judge.trials):
        assert not {name: why for name in COLUMNS if (why := fault(judge, name))}, str(judge.script)


def with_relu():
    scripts = map(generate, range(200))
    long = (script for script in scripts if len(script.lines) > 3 and "relu(" in str(script))
    return next(script for script in long if fault(Judge(script), "onnx"))


@pytest.mark.parametrize("place", ["exporter", "pass"])
def test_a_planted_fault_is_found_cut_down_and_pinned(place, monkeypatch):
    if place == "exporter":
        monkeypatch.setitem(kernels.KERNELS, "relu", kernels.KERNELS["abs"])
    else:
        steps = {"max": lambda g, node: g.each("min", *node.args)}
        monkeypatch.setattr(activations, "RELU", rewriting.stepping("planted", steps))
    small = Judge(shrink(with_relu(), lambda script: bool(fault(Judge(script), "onnx"))))
    assert len(small.script.lines) == 1
    blamed = "the exporter or the runtime" if place == "exporter" else 'the pass "planted"'
    assert culprit(small, "onnx") == blamed
