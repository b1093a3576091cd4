"""Runs many small cases as one program, in the real runtimes, and compares each with JAX."""

import contextlib
import functools
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from jaxcross.converters.program import Program
from jaxcross.converters.registry import new_converter

COLUMNS = ("tensorflow", "tfjs", "litert", "onnx")


@dataclass(frozen=True, eq=False)
class Case:
    name: str
    fn: Callable
    args: tuple
    rtol: float = 1e-5
    atol: float = 1e-5


def case(name, fn, *args, rtol=1e-5, atol=1e-5):
    return Case(name, fn, tuple(map(np.asarray, args)), rtol, atol)


def exact(name, fn, *args):
    return case(name, fn, *args, rtol=0, atol=0)


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def combined(cases):
    """One function of all the cases' inputs, those inputs, and each output's case."""
    inputs = list({id(x): x for case in cases for x in case.args}.values())
    owners = []

    def fn(*arrays):
        given = {id(x): array for x, array in zip(inputs, arrays, strict=True)}
        results = [jax.tree.leaves(case.fn(*(given[id(x)] for x in case.args))) for case in cases]
        owners[:] = [case for case, leaves in zip(cases, results, strict=True) for _ in leaves]
        return [leaf for leaves in results for leaf in leaves]

    return fn, inputs, owners


def run_jax(fn, inputs):
    """Unoptimised, which compiles several times faster."""
    options = {"xla_backend_optimization_level": 0}
    return [np.asarray(y) for y in jax.jit(fn).lower(*inputs).compile(options)(*inputs)]


@functools.cache
def _reference(cases):
    fn, inputs, owners = combined(cases)
    return fn, inputs, run_jax(fn, inputs), owners


def run_converted(target, fn, specs, trials):
    """Yields a runtime's name and its outputs for each trial. TF.js counts as two runtimes."""
    converter = new_converter(target)
    converter.start()
    with tempfile.TemporaryDirectory() as folder:
        converter.convert(Program("cases", lambda _, *xs: fn(*xs), [], specs), Path(folder))
        for backend in ("wasm", "cpu") if target == "tfjs" else (target,):
            # wasm has no complex tensors, so tests pass real and imaginary parts.
            reader = new_converter(target, {"backend": backend} if target == "tfjs" else {})
            with contextlib.closing(reader):
                runner = reader.load(Path(folder))
                yield backend, [[np.asarray(y) for y in runner(list(xs))] for xs in trials]


def difference(found, expected, rtol, atol):
    if (found.shape, found.dtype) != (expected.shape, expected.dtype):
        return f"{found.dtype}{found.shape} for {expected.dtype}{expected.shape}"
    wrong = found != expected
    if jnp.issubdtype(expected.dtype, jnp.inexact):
        wide = [
            x.astype(np.complex128 if x.dtype.kind == "c" else float) for x in (found, expected)
        ]
        wrong = ~np.isclose(*wide, rtol, atol, equal_nan=True)
    if not wrong.any():
        return None
    places = np.flatnonzero(wrong)[:4]
    return f"at {places} of {wrong.size}: {found.flat[places]} for {expected.flat[places]}"


def differences(target, cases):
    """What each runtime of the target gets wrong."""
    fn, inputs, expected, owners = _reference(tuple(cases))
    specs = [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in inputs]
    return [
        f"{runtime}: {owner.name}: {text}"
        for runtime, (found,) in run_converted(target, fn, specs, [inputs])
        for owner, y, reference in zip(owners, found, expected, strict=True)
        if (text := difference(y, reference, owner.rtol, owner.atol))
    ]


def assert_agree(target, cases):
    found = differences(target, cases)
    assert not found, "\n".join(found)
