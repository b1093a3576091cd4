"""Running a random program in a column, and saying what is at fault if it differs from JAX."""

from __future__ import annotations

import contextlib
import functools
import tempfile
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import subjaxprs

from benchmarks.random_programs.programs import Array, Script
from jaxcross.converters.columns.adapter import ColumnConverter
from jaxcross.converters.columns.graphs import pipeline_of
from jaxcross.converters.columns.names import parse_column
from jaxcross.converters.columns.runtimes.tfjs import BACKEND
from jaxcross.converters.exporters.precisions import MIN_SNR_DB
from jaxcross.converters.ir.graph import Block
from jaxcross.converters.ir.interpreter import interpret
from jaxcross.converters.loaders.dtypes import Dtypes
from jaxcross.converters.passes.empty_arrays import EmptyArrayError
from jaxcross.converters.passes.pipeline import compile_jaxpr
from jaxcross.converters.registry import new_converter

LOSSY_COLUMNS = (
    *(
        f"{name}+{precision}"
        for name in ("onnx", "litert")
        for precision in ("fp16", "int8", "int8:static", "int8:dynamic", "int8:integer_io", "int4")
    ),
    "tfjs+fp16",
    "tfjs+int8",
)
RTOL = 1e-4
# A difference is rounding if JAX itself moves a quarter as far when every line is off by this.
_JITTER, _JITTERED_RUNS = 1e-5, 12
# For each precision, the noise that one line may add, as a share of its root mean square.
_NOISE = {"fp16": 1e-3, "int8": 0.015, "int4": 0.08}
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

    def difference(
        self,
        run: Callable[[list[Array]], Sequence[Any]],
        noise: float = 0.0,
        left_out: Collection[int] = (),
    ) -> str | None:
        """How a runner's outputs differ by more than rounding, in two rounds of the trials.

        A lossy runner may add `noise` to each input and each line. `left_out` numbers the trials
        that are not run.
        """
        trials = [each for each in enumerate(self.trials) if each[0] not in left_out]
        for number, (inputs, outputs) in 2 * trials:
            found = [np.asarray(y) for y in run([x.copy() for x in inputs])]
            for index, (own, other) in enumerate(zip(outputs, found, strict=True)):
                if (own.shape, own.dtype) != (other.shape, other.dtype):
                    return f"{other.dtype}{other.shape} for {own.dtype}{own.shape}"
                error = abs(other.astype(float) - own)
                if noise:
                    if self._is_garbage(error, number, index, noise):
                        sizes = f"{_rms(error):.3g} in numbers of {_rms(own):.3g}"
                        return f"an error of {sizes} in output {index}"
                    continue
                allowed = RTOL * (abs(own) + 0.1) if own.dtype.kind == "f" else 0
                if not (error <= allowed).all():
                    wrong = ~(error <= allowed + 4 * self._movements(number, 0.0)[index].max(0))
                    if wrong.any():
                        return f"{other[wrong][:3]} for {own[wrong][:3]} in output {index}"
        return None

    def _is_garbage(self, error: Array, trial: int, index: int, noise: float) -> bool:
        allowed = 3 * noise * _rms(self.trials[trial][1][index]) + RTOL
        if _rms(error) <= allowed:
            return False
        movement = max(map(_rms, self._movements(trial, noise)[index]))
        return not _rms(error) <= allowed + 3 * movement

    @functools.cache  # noqa: B019 (a judge is short-lived, and this is seldom called)
    def _movements(self, trial: int, noise: float) -> list[Array]:
        """How far each output of JAX moves in each of several disturbed runs."""
        inputs, outputs = self.trials[trial]

        def jittered(key: Any) -> list[Any]:
            keys = iter(jax.random.split(key, len(self.script.lines) + len(inputs)))

            def each(y: Any) -> Any:
                return _jittered(jnp.asarray(y), next(keys), noise)

            return self.script.run(*(map(each, inputs) if noise else inputs), each=each)

        runs = jax.jit(lambda keys: jax.lax.map(jittered, keys), compiler_options=_QUICKLY)(
            jax.random.split(jax.random.key(0), _JITTERED_RUNS)
        )
        return [abs(np.asarray(ys, float) - own) for ys, own in zip(runs, outputs, strict=True)]


def _rms(x: Array) -> float:
    return float(np.sqrt(np.square(x, dtype=float).sum() / max(1, x.size)))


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


def _jittered(y: Any, key: Any, noise: float) -> Any:
    if not jnp.issubdtype(y.dtype, jnp.floating):
        return y
    size = noise * jnp.sqrt(jnp.mean(y * y)) if noise else (abs(y) + 0.1) * _JITTER
    moved = y + size * jax.random.normal(key, y.shape, y.dtype)
    return jnp.where(abs(moved) < size, 0, moved) if noise else moved  # As rounding to a grid does.


def noise_of(column: str) -> float:
    """The noise that a column's precision may add to each line. It is 0 for float32."""
    found = parse_column(column.partition(":")[0])
    if found and found.precision:
        return _NOISE[found.precision.name]
    return _NOISE["fp16"] if found and MIN_SNR_DB.name in found.options else 0.0


@contextlib.contextmanager
def _column(name: str) -> Iterator[ColumnConverter]:
    """After a colon may come an opset, a mode, `integer_io`, `16_bits`, or a TF.js back end."""
    column, _, option = name.partition(":")
    options: dict[str, Any] = {}
    if option.isdigit():
        options["opset"] = int(option)
    elif option == "integer_io":
        options[option] = True
    elif option == "16_bits":
        options["activation_bits"] = 16
    elif option:
        options["backend" if option in BACKEND.choices else "mode"] = option
    converter = new_converter(column, options)
    assert isinstance(converter, ColumnConverter)
    try:
        yield converter
    finally:
        converter.close()


def is_refused(script: Script, column: str) -> bool:
    """Whether the program has symbolic sizes or empty arrays, and the runtime takes none."""
    with _column(column) as converter:
        restrictions = converter.column.runtime.restrictions(converter.values)
        if restrictions.static_only and script.is_symbolic:
            return True
        if any(0 in script.types[name].shape for name in (*script.inputs, *script.outputs)):
            try:
                converter.lower(script.program())
            except Exception as error:  # `fault` meets any other error again, and reports it.
                return isinstance(error, EmptyArrayError)
    return False


def _hazardous_trials(judge: Judge, converter: ColumnConverter) -> set[int]:
    """The trials whose values would give a cell a caveat, such as integers past 2^24 in WebGL."""
    listed = converter.column.runtime.restrictions(converter.values).hazards
    hazards = [hazard for hazard in listed if hazard.reached and not hazard.on_nan]
    program = judge.script.program()
    lowered = converter.lower(program)
    return {
        number
        for number, (inputs, _) in enumerate(judge.trials)
        if replace(lowered, program=replace(program, example=inputs)).hazards_met(hazards)
    }


def fault(judge: Judge, column: str) -> str | None:
    """Why the program fails in a column, if it does.

    A quantiser calibrates on the trials themselves, so that no range is too narrow by chance.
    It is no failure to be refused, or to differ only on trials that meet a hazard of the runtime.
    """
    if is_refused(judge.script, column):
        return None
    program, noise = judge.script.program([inputs for inputs, _ in judge.trials]), noise_of(column)
    with _column(column) as converter, tempfile.TemporaryDirectory() as folder:
        try:
            converter.convert(program, Path(folder))
            run = converter.load(Path(folder))
            if (why := judge.difference(run, noise)) and (
                hazardous := _hazardous_trials(judge, converter)
            ):
                return judge.difference(run, noise, hazardous)
            return why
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
            compile_jaxpr(jaxpr, pipeline_of(converter.column, converter.values), watch)
        except Exception:
            wrong.append("the lowering or a pass, which raises")
    return (
        wrong[0]
        if wrong
        else f"the {'quantiser, the ' if noise_of(column) else ''}exporter or the runtime"
    )
