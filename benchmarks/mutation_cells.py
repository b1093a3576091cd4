"""Judging the mutants of one model, by the tasks that workers run for any cell."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import hashlib
import itertools
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import nnx

import jaxcross
from benchmarks.mutation_equivalence import same_bits, same_program
from benchmarks.mutation_faults import Fault, Mutant, faults_of, traces
from jaxcross.converters.base import Arrays, Runner
from jaxcross.harness.catalog.registry import examples, replace_example
from jaxcross.harness.catalog.sources import Sources
from jaxcross.harness.models.jaxprs.sources import source_line
from jaxcross.harness.models.jaxprs.structure import sites
from jaxcross.harness.tasks import cell, model, model_store, review, start
from jaxcross.harness.tasks.specs import CellSpec, ColumnSpec, ModelSpec, RowSpec
from jaxcross.harness.zoo import convnext, weights
from jaxcross.reports.results import CellResult, Status

# The one comparison that a converter's own tests make.
RTOL, ATOL = 1e-4, 1e-5
VERDICTS = ("NO", "caveat", "same program", "same bits", "survived")


@dataclasses.dataclass(frozen=True)
class Outcome:
    """`verdict` is one of `VERDICTS`. A twin has no `kind`."""

    model: str
    kind: str
    words: str
    verdict: str
    found_at_once: bool = False
    message: str = ""


@jaxcross.converter("mutant")
class Compiled(jaxcross.Converter):
    """Runs `compiled` on the weights that it is given."""

    compiled: Any

    def convert(self, program: jaxcross.Program, artifact_dir: Path) -> None:
        self._weights = list(program.weights)

    def load(self, artifact_dir: Path) -> Runner:
        return lambda inputs: jax.device_get(Compiled.compiled(self._weights, inputs))


def use_fresh_weights() -> None:
    """Makes the zoo's models as a new user has them: from `init`, and with no `sample`."""

    def from_init(module: Any, inputs: Any, gain: float = 1, sample: Any = None) -> Any:
        return jaxcross.ModelHarness(module.apply, module.init(jax.random.key(0), *inputs), inputs)

    def from_nnx() -> Any:
        inputs = convnext.build().inputs
        return jaxcross.ModelHarness.from_nnx(convnext.ConvNext(nnx.Rngs(0)), inputs)

    weights.with_random_weights = from_init
    replace_example(dataclasses.replace(examples()["nnx/convnext"], builder=from_nnx))


def judge_mutants(name: str, label: str, count: int, seed: int) -> list[Outcome]:
    """The outcome of the model's faithful twin, and those of up to `count` mutants."""
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(sys.stderr):
        sources = Sources()
        start.start_worker(sources)
        row = RowSpec(name, name, ModelSpec(sources, name, Path(folder)), Path(folder), seed, 3)
        model.build(row.model)
        model.trace(row)
        model.compute_reference(row)
        rng = np.random.default_rng([seed, *hashlib.sha256(label.encode()).digest()])
        outcomes = list(_Bench(row, label).outcomes(count, rng))
    jax.clear_caches()
    return outcomes


class _Bench:
    def __init__(self, row: RowSpec, label: str) -> None:
        self._row, self._label, self._model = (
            row,
            label,
            model_store.load_model(row.model).entries[""],
        )
        self._arguments = list(self._model.weights), list(self._model.inputs)
        self._traced = jax.make_jaxpr(lambda w, x: self._model.apply(w, *x))(*self._arguments)

    def outcomes(self, count: int, rng: np.random.Generator) -> Iterator[Outcome]:
        twin, result = self._check(None)
        yield Outcome(self._label, "", "", _verdict(result), message=_message(result))
        by_kind = list(faults_of(self._traced, len(self._model.inputs), rng).values())
        valid = functools.partial(traces, traced=self._traced)
        queues = [filter(valid, by_kind[index]) for index in rng.permutation(len(by_kind))]
        in_turn = filter(None, itertools.chain.from_iterable(itertools.zip_longest(*queues)))
        for fault in itertools.islice(in_turn, count):
            compiled, result = self._check(fault)
            verdict = _verdict(result)
            if verdict == "survived" and same_program(compiled, twin):
                verdict = "same program"
            elif verdict == "survived" and same_bits(compiled, twin, *self._arguments):
                verdict = "same bits"
            at_once = _differs(twin(*self._arguments), compiled(*self._arguments))
            words = f"{fault.words} at {self._source(fault)}" if fault.site else fault.words
            yield Outcome(self._label, fault.kind, words, verdict, at_once, _message(result))

    def _check(self, fault: Fault | None) -> tuple[Any, CellResult]:
        def mutant(weights: Arrays, inputs: Arrays) -> list[Any]:
            if fault and fault.baked is not None:
                inputs = [*inputs]
                inputs[fault.baked] = self._model.inputs[fault.baked]
            return Mutant(fault).run(self._traced, [*weights, *inputs])

        Compiled.compiled = jax.jit(mutant, keep_unused=True).lower(*self._arguments).compile()
        with tempfile.TemporaryDirectory() as folder:
            column = ColumnSpec(self._row.model.sources, "mutant")
            spec = CellSpec(self._row, column, Path(folder), timeout=600)
            checked = cell.check(spec)
            result = review.review(spec, checked) if checked.needs_review else checked.result
        return Compiled.compiled, result

    def _source(self, fault: Fault) -> str:
        equations, site = dict(sites(self._traced)), fault.site
        return source_line([equations[site[:end]] for end in range(1, len(site) + 1, 2)])


def _verdict(result: CellResult) -> str:
    """A branch or a check that was left out is a caveat on the twin too, and finds no fault."""
    if result.status not in (Status.PASS, Status.MISMATCH):
        raise RuntimeError(f"{result.example}: {result.status}: {result.message}")
    if result.status is Status.MISMATCH:
        return "NO"
    kinds = {caveat.kind for caveat in result.caveats} - {"branch", "unchecked"}
    return "caveat" if kinds else "survived"


def _message(result: CellResult) -> str:
    return "\n".join([result.message, *(caveat.message for caveat in result.caveats)]).strip()


def _differs(expected: Arrays, found: Arrays) -> bool:
    def close(a: Any, b: Any) -> bool:
        if not jax.numpy.issubdtype(a.dtype, jax.numpy.inexact):
            return bool(np.array_equal(a, b))
        return bool(np.allclose(np.complex128(b), np.complex128(a), RTOL, ATOL, equal_nan=True))

    return not all(map(close, map(np.asarray, expected), map(np.asarray, found)))
