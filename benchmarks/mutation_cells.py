"""Judging the mutants of one model, by the tasks that workers run for any cell."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import hashlib
import itertools
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax import nnx

import jaxcross
from benchmarks.mutation_equivalence import same_bits, same_program
from benchmarks.mutation_faults import Fault, Mutant, faults_of, traces
from benchmarks.mutation_rows import final_result, prepared_row, with_state
from jaxcross.converters.base import Arrays, Runner
from jaxcross.converters.stateful import PLAIN
from jaxcross.harness.catalog.registry import examples, replace_example
from jaxcross.harness.models.flatten import FlatModel
from jaxcross.harness.models.jaxprs.sources import source_line
from jaxcross.harness.models.jaxprs.structure import sites
from jaxcross.harness.tasks.model_store import load_model
from jaxcross.harness.tasks.specs import RowSpec
from jaxcross.harness.zoo import convnext, weights
from jaxcross.reports.results import CellResult, Status

# The one comparison that a converter's own tests make.
RTOL, ATOL = 1e-4, 1e-5
VERDICTS = ("NO", "caveat", "same program", "same bits", "survived")


@dataclasses.dataclass(frozen=True)
class Outcome:
    """A program's two `VERDICTS`, as a plain row and with state. A twin has no `kind`."""

    model: str
    kind: str
    words: str
    verdict: str
    verdict_with_state: str
    found_at_once: bool
    message: str
    message_with_state: str


@jaxcross.converter("mutant")
class Compiled(jaxcross.Converter):
    """Runs `compiled` on the weights that it is given, and counts the calls if `has_state`."""

    compiled: Any
    has_state: bool

    def convert(self, program: jaxcross.Program, artifact_dir: Path) -> None:
        self._weights = list(program.weights)

    def load(self, artifact_dir: Path) -> Runner:
        def run(inputs: Arrays) -> Arrays:
            own = len(inputs) - self.has_state
            outputs = jax.device_get(Compiled.compiled(self._weights, inputs[:own]))
            return [*outputs, *(count + 1 for count in inputs[own:])]

        return run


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
    """The outcomes of the model's faithful twin and of up to `count` mutants, in both kinds."""
    rng = np.random.default_rng([seed, *hashlib.sha256(label.encode()).digest()])
    with contextlib.redirect_stdout(sys.stderr):
        with prepared_row(name, seed=seed) as row:
            mutants = _Mutants(load_model(row.model).entries[PLAIN])
            planted = mutants.planted(count, rng)
            plain = [_result(row, compiled, False) for _, compiled in planted]
        build = functools.partial(with_state, mutants.model.harness)
        with prepared_row("with_state", build, seed) as row:
            stateful = [_result(row, compiled, True) for _, compiled in planted]
        twin = planted[0][1]
        outcomes = [
            mutants.outcome(label, *each, twin, results)
            for each, results in zip(planted, zip(plain, stateful, strict=True), strict=True)
        ]
    jax.clear_caches()
    return outcomes


class _Mutants:
    """Plants faults in one model's jaxpr."""

    def __init__(self, model: FlatModel) -> None:
        self.model, self._arguments = model, (list(model.weights), list(model.inputs))
        self._traced = jax.make_jaxpr(lambda w, x: model.apply(w, *x))(*self._arguments)

    def planted(self, count: int, rng: np.random.Generator) -> list[tuple[Fault | None, Any]]:
        """The faithful twin and then the mutants, each with its compiled program."""
        by_kind = list(faults_of(self._traced, len(self.model.inputs), rng).values())
        valid = functools.partial(traces, traced=self._traced)
        queues = [filter(valid, by_kind[index]) for index in rng.permutation(len(by_kind))]
        in_turn = filter(None, itertools.chain.from_iterable(itertools.zip_longest(*queues)))
        return [
            (fault, self._compiled(fault)) for fault in (None, *itertools.islice(in_turn, count))
        ]

    def outcome(
        self,
        label: str,
        fault: Fault | None,
        compiled: Any,
        twin: Any,
        results: Sequence[CellResult],
    ) -> Outcome:
        """The record of one program, from its plain result and its result with state."""
        verdicts, messages = list(map(_verdict, results)), list(map(_message, results))
        if fault is None:
            return Outcome(label, "", "", *verdicts, False, *messages)
        if "survived" in verdicts and (proof := self._equivalence(compiled, twin)):
            verdicts = [proof if verdict == "survived" else verdict for verdict in verdicts]
        at_once = _differs(twin(*self._arguments), compiled(*self._arguments))
        words = f"{fault.words} at {self._source(fault)}" if fault.site else fault.words
        return Outcome(label, fault.kind, words, *verdicts, at_once, *messages)

    def _equivalence(self, compiled: Any, twin: Any) -> str | None:
        if same_program(compiled, twin):
            return "same program"
        return "same bits" if same_bits(compiled, twin, *self._arguments) else None

    def _compiled(self, fault: Fault | None) -> Any:
        def mutant(weights: Arrays, inputs: Arrays) -> list[Any]:
            if fault and fault.baked is not None:
                inputs = [*inputs]
                inputs[fault.baked] = self.model.inputs[fault.baked]
            return Mutant(fault).run(self._traced, [*weights, *inputs])

        return jax.jit(mutant, keep_unused=True).lower(*self._arguments).compile()

    def _source(self, fault: Fault) -> str:
        equations, site = dict(sites(self._traced)), fault.site
        return source_line([equations[site[:end]] for end in range(1, len(site) + 1, 2)])


def _result(row: RowSpec, compiled: Any, has_state: bool) -> CellResult:
    Compiled.compiled, Compiled.has_state = compiled, has_state
    return final_result(row, "mutant")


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
