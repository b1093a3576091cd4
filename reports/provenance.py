"""Whether several runs ran the same code on the same weights and inputs."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from jaxcross.reports import matrix, sources
from jaxcross.reports.results import ExampleInfo, ModelInfo, Results

# How far another CPU's rounding may move the checksum of weights that were computed, not loaded.
_CHECKSUM_RTOL, _CHECKSUM_ATOL = 1e-6, 1e-5
_SHOWN_DIGITS = 12


@dataclass(frozen=True)
class Disagreement:
    """Something that is not the same in all runs, with each digest and a run that has it."""

    subject: str
    runs: dict[str, str]


@dataclass(frozen=True)
class _Claim:
    """A run's digest of a subject. `scope` tells apart subjects that read alike."""

    subject: str
    digest: str
    scope: int = 0
    cpu: str = field(default="", compare=False)
    checksum: float | None = field(default=None, compare=False)

    def agrees_with(self, other: _Claim) -> bool:
        if self.cpu == other.cpu or self.checksum is None or other.checksum is None:
            return self.digest == other.digest
        return math.isclose(
            self.checksum, other.checksum, rel_tol=_CHECKSUM_RTOL, abs_tol=_CHECKSUM_ATOL
        )


def disagreements(runs: Sequence[tuple[str, Results]]) -> Iterator[Disagreement]:
    """What differs between these named runs. A run without a digest of a thing is skipped."""
    claims = [
        *_of_harness_files(runs),
        *((name, claim) for name, results in runs for claim in _claims(results)),
    ]
    stated = (pair for pair in claims if pair[1].digest)
    for (subject, _), alike in matrix.group(stated, lambda p: (p[1].subject, p[1].scope)).items():
        sides: dict[_Claim, str] = {}
        for name, claim in alike:
            if not any(map(claim.agrees_with, sides)):
                sides[claim] = name
        if len(sides) > 1:
            yield Disagreement(subject, {c.digest[:_SHOWN_DIGITS]: n for c, n in sides.items()})


def _of_harness_files(runs: Sequence[tuple[str, Results]]) -> Iterator[tuple[str, _Claim]]:
    for scope, namesakes in enumerate(sources.namesakes(runs)):
        file = namesakes[0][1].file
        for name, source in namesakes:
            for index, (path, digest) in enumerate(source.code.items()):
                yield name, _Claim(f"the code of {path if index else file}", digest, scope)


def _claims(results: Results) -> Iterator[_Claim]:
    yield _Claim("jaxcross's own code", results.environment.code_digest)
    for column in results.converters:
        yield _Claim(f"the code of the converter {column.name}", column.code_digest)
    for row in results.examples:
        if row.model:
            yield from _of_model(row, row.model, results.environment.cpu)


def _of_model(row: ExampleInfo, model: ModelInfo, cpu: str) -> Iterator[_Claim]:
    """Yields a model's digests under its example's name, as its rows may be in other shards."""
    step = row.name.removeprefix(sources.registered_name(row))
    name = model.example + step
    yield _Claim(f"the program of {name}", model.program_digest)
    # Restored weights are the same on any CPU, and a step of training may barely move them.
    checksum = None if row.checkpoint else model.weights_checksum
    yield _Claim(f"the weights of {name}", model.weights_digest, cpu=cpu, checksum=checksum)
    if row.signature:  # Otherwise it did not get as far as its inputs.
        yield _Claim(f"the --inputs of {name}", row.inputs_digest or "none")
