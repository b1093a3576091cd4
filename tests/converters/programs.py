"""Small programs, and a column run on them in this process."""

import contextlib

import jax
import numpy as np
import pytest

from jaxcross.converters.program import Program
from jaxcross.converters.registry import new_converter


def floats(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def program_of(fn, inputs, weights=(), shapes=None, **fields):
    """`fn(*weights, *inputs)` returns a list of arrays."""
    specs = jax.export.symbolic_args_specs(list(inputs), shapes)
    return Program("test", lambda w, *x: fn(*w, *x), list(weights), list(specs), **fields)


def started(name, threads=1, **options):
    converter = new_converter(name, options)
    converter.threads = threads
    if reason := converter.missing():
        pytest.skip(reason)
    converter.start()
    return converter


@contextlib.contextmanager
def loaded(converter, program, folder):
    converter.convert(program, folder)
    try:
        yield converter.load(folder)
    finally:
        converter.close()


def quick_jit(fn):
    """Compiles without LLVM's optimisations, which take longer than these programs run."""
    return jax.jit(fn, compiler_options={"xla_backend_optimization_level": 0})


def assert_agrees(run, program, inputs):
    expected = quick_jit(program.apply)(program.weights, *inputs)
    for ours, theirs in zip(run(list(inputs)), expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        if theirs.dtype == np.float32:
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-4)
        else:
            np.testing.assert_array_equal(ours, theirs)


def cause_of(converter, program, inputs, folder):
    """The summary of the error that the column must raise."""
    with (
        pytest.raises(Exception, match=r".") as raised,
        loaded(converter, program, folder) as run,
    ):
        run(inputs)
    return converter.summarize(raised.value)
