"""Running a random program in a column, and saying what is at fault if it differs from JAX."""

from __future__ import annotations

import contextlib
import functools
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import subjaxprs

from benchmarks.random_programs.programs import Array, Script
from jaxcross.converters.columns.own import OwnColumn
from jaxcross.converters.ir.graph import Block
from jaxcross.converters.ir.interpreter import interpret
from jaxcross.converters.passes.pipeline import compile_jaxpr
from jaxcross.converters.registry import built_in_class
from jaxcross.converters.signature import Dtypes

RTOL = 1e-4
# A difference is rounding if JAX itself moves a quarter as far when every line is off by this.
_JITTER, _JITTERED_RUNS = 1e-5, 12
_QUICKLY = {"xla_backend_optimization_level": 0}


class Judge:
    """Compares outputs with JAX's on a program's trials.

    A trial is left out if a line overflows in JAX, or if a symbolic size leaves no room for the
    window of a convolution or pool, which is a documented limit.
    """

    def __init__(self, script: Script) -> None:
        self.script = script
        self.trials: list[tuple[list[Array], list[Array]]] = []

        def with_flags(*arrays: Any) -> Any:
            sane: list[Any] = []
            return script.run(*arrays, each=lambda y: _noted(y, sane)), sane

        jitted = jax.jit(with_flags, compiler_options=_QUICKLY)
        for inputs in script.trials():
            with contextlib.suppress(
                TypeError, ValueError, IndexError, ZeroDivisionError
            ):  # Such as a max of nothing.
                jaxpr = jitted.trace(*inputs).jaxpr.jaxpr
                if not (script.is_symbolic and _window_outgrows_image(jaxpr)):
                    outputs, sane = jitted(*inputs)
                    self.trials += [(inputs, list(map(np.asarray, outputs)))] if all(sane) else []

    def difference(self, run: Callable[[list[Array]], Sequence[Any]]) -> str | None:
        """How a runner's outputs differ by more than rounding, in two rounds of the trials."""
        for number, (inputs, outputs) in 2 * list(enumerate(self.trials)):
            found = [np.asarray(y) for y in run([x.copy() for x in inputs])]
            for index, (own, other) in enumerate(zip(outputs, found, strict=True)):
                if (own.shape, own.dtype) != (other.shape, other.dtype):
                    return f"{other.dtype}{other.shape} for {own.dtype}{own.shape}"
                error = abs(other.astype(float) - own)
                allowed = RTOL * (abs(own) + 0.1) if own.dtype.kind == "f" else 0
                if not (error <= allowed).all():
                    wrong = ~(error <= allowed + 4 * self._movement(number)[index])
                    if wrong.any():
                        return f"{other[wrong][:3]} for {own[wrong][:3]} in output {index}"
        return None

    @functools.cache  # noqa: B019 (a judge is short-lived, and this is seldom called)
    def _movement(self, trial: int) -> list[Array]:
        inputs, outputs = self.trials[trial]

        def jittered(key: Any) -> list[Any]:
            keys = iter(jax.random.split(key, len(self.script.lines)))
            return self.script.run(*inputs, each=lambda y: _jittered(jnp.asarray(y), next(keys)))

        runs = jax.jit(lambda keys: jax.lax.map(jittered, keys))(
            jax.random.split(jax.random.key(0), _JITTERED_RUNS)
        )
        return [
            abs(np.asarray(ys, float) - own).max(0) for ys, own in zip(runs, outputs, strict=True)
        ]


def _window_outgrows_image(jaxpr: Any) -> bool:
    for equation in jaxpr.eqns:
        shapes = (atom.aval.shape for atom in (equation.invars[:1] + equation.outvars))
        is_window = equation.primitive.name.startswith(("conv_general", "reduce_window"))
        if is_window and any(0 in shape[1:] for shape in shapes):
            return True
    return any(map(_window_outgrows_image, subjaxprs(jaxpr)))


def _noted(y: Any, sane: list[Any]) -> Any:
    """Past 1e6, sines and casts to integers say nothing."""
    if jnp.issubdtype(jnp.result_type(y), jnp.floating):
        sane.append(jnp.all(abs(y) < 1e6))
    return jnp.asarray(y)


def _jittered(y: Any, key: Any) -> Any:
    if not jnp.issubdtype(y.dtype, jnp.floating):
        return y
    return y + (abs(y) + 0.1) * _JITTER * jax.random.normal(key, y.shape, y.dtype)


@contextlib.contextmanager
def _column(name: str) -> Iterator[OwnColumn]:
    """`onnx:23` is `onnx` at that operator set, and `tfjs:cpu` that back end."""
    column, _, option = name.partition(":")
    converter = built_in_class(column)()
    assert isinstance(converter, OwnColumn)
    if option:
        vars(converter).update({"opset": int(option)} if option.isdigit() else {"backend": option})
    try:
        yield converter
    finally:
        converter.close()


def fault(judge: Judge, column: str) -> str | None:
    """Why the program fails in a column, if it does."""
    with _column(column) as converter, tempfile.TemporaryDirectory() as folder:
        try:
            converter.convert(judge.script.program(), Path(folder))
            return judge.difference(converter.load(Path(folder)))
        except Exception as error:
            return converter.summarize(error) or f"{type(error).__name__}: {error}"


def culprit(judge: Judge, column: str) -> str:
    """The first step after which the IR's interpreter differs from JAX."""
    script, wrong = judge.script, list[str]()
    jaxpr = jax.make_jaxpr(script.run)(*script.inputs.values())

    def watch(name: str, block: Block) -> None:
        real = [x.dtype.name for x in (*jaxpr.in_avals, *jaxpr.out_avals)]
        pairs = zip(real, (x.dtype.name for x in (*block.params, *block.results)), strict=True)
        count = len(block.params)
        dtypes = Dtypes("", real[:count], real[count:], {a: b for a, b in pairs if a != b})
        if judge.difference(lambda xs: dtypes.restore(interpret(block, dtypes.carry(xs)))):
            wrong.append(f'the pass "{name}"')

    with _column(column) as converter:
        try:
            compile_jaxpr(jaxpr, converter.pipeline(), watch)
        except Exception:
            wrong.append("the lowering or a pass, which raises")
    return wrong[0] if wrong else "the exporter or the runtime"
