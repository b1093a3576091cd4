"""A slice of the random programs, and that their judge finds and cuts down a planted fault."""

import jax
import pytest

from benchmarks.random_programs.generating import generate, shrink
from benchmarks.random_programs.judging import LOSSY_COLUMNS, Judge, culprit, fault, is_refused
from benchmarks.random_programs.programs import Script
from jaxcross.converters.exporters import hazards
from jaxcross.converters.exporters.onnx import dense, kernels
from jaxcross.converters.jax_compat import spec
from jaxcross.converters.passes import activations, rewriting
from tests.converters.programs import started

COLUMNS = ("onnx", "onnx:23", "litert", "tfjs")
SEEDS = (18, 5, 9)  # Branches, shared and dead layers, groups, stacks and a symbolic size.


@pytest.mark.parametrize("start", [0, 10, 20])
def test_random_programs_agree_with_jax(start):
    started("tfjs")
    judges = [Judge(generate(seed)) for seed in range(start, start + 10)]
    assert sum(bool(judge.trials) for judge in judges) >= 7
    for judge in (judge for judge in judges if judge.trials):
        assert not {name: why for name in COLUMNS if (why := fault(judge, name))}, str(judge.script)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_layers_load_and_are_usable_in_every_precision(seed):
    started("tfjs")
    judge = Judge(generate(seed, layers=True))
    assert judge.trials
    faults = {name: why for name in LOSSY_COLUMNS if (why := fault(judge, name))}
    assert not faults, str(judge.script)


def test_a_planted_fault_in_a_quantised_layer_is_found(monkeypatch):
    judge, rounded = Judge(generate(SEEDS[0], layers=True)), dense._rounded_by_row

    def with_half_the_scale(g, x):
        levels, scale, offsets = rounded(g, x)
        return levels, g.add("Mul", scale, g.constant(0.5, "float32")), offsets

    monkeypatch.setattr(dense, "_rounded_by_row", with_half_the_scale)
    assert fault(judge, "onnx+int8").startswith("an error of")


def script_of(expression, shape, dtype):
    types = {"v0": spec(shape, dtype)}
    types["v1"] = jax.eval_shape(lambda v0: eval(expression), types["v0"])
    return Script(0, {"v0": types["v0"]}, {"v1": expression}, ["v1"], types)


def test_only_trials_that_meet_a_hazard_are_excused(monkeypatch):
    judge = Judge(script_of("v0.max(0)", (5, 4), "int32"))  # Its first trial has large integers.
    assert not fault(judge, "onnx@openvino")
    monkeypatch.setitem(kernels.KERNELS, "reduce_max", kernels.KERNELS["reduce_min"])
    assert fault(judge, "onnx@openvino")
    monkeypatch.undo()
    monkeypatch.setattr(hazards, "OPENVINO", ())
    assert fault(judge, "onnx@openvino")


def test_an_empty_output_counts_as_refused_only_where_the_runtime_takes_none():
    empty = script_of("v0[:0]", (2, 3), "float32")
    assert [is_refused(empty, name) for name in ("litert@gpu", "litert")] == [True, False]


JUDGES = {}


def judge_of(script):
    """Both planted faults lead through the same programs, which JAX need compile only once."""
    if str(script) not in JUDGES:
        JUDGES[str(script)] = Judge(script)
    return JUDGES[str(script)]


def with_relu():
    scripts = map(generate, range(200))
    long = (script for script in scripts if len(script.lines) > 3 and "relu(" in str(script))
    return next(script for script in long if fault(judge_of(script), "onnx"))


@pytest.mark.parametrize("place", ["exporter", "pass"])
def test_a_planted_fault_is_found_cut_down_and_pinned(place, monkeypatch):
    if place == "exporter":
        monkeypatch.setitem(kernels.KERNELS, "relu", kernels.KERNELS["abs"])
    else:
        steps = {"max": lambda g, node: g.each("min", *node.args)}
        monkeypatch.setattr(activations, "RELU", rewriting.pass_by_op("planted", steps))
    small = judge_of(shrink(with_relu(), lambda script: bool(fault(judge_of(script), "onnx"))))
    assert len(small.script.lines) == 1
    blamed = "the exporter or the runtime" if place == "exporter" else 'the pass "planted"'
    assert culprit(small, "onnx") == blamed
