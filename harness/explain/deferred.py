"""The tasks that a search gives to workers. See `harness.tasks.deferred`."""

from __future__ import annotations

from pathlib import Path

from jaxcross.harness.explain.records import Cut, JaxprScope, PieceResult, Recording, ScriptSpec
from jaxcross.harness.tasks.specs import CellSpec, RowSpec
from jaxcross.harness.workers.protocol import task
from jaxcross.reports.results import Fault, Status


@task
def prepare(row: RowSpec, builds: bool) -> None:
    """Computes the reference of a row that this run has not computed. `builds` its model first."""
    from jaxcross.harness.explain.tasks import recording

    recording.prepare(row, builds)


@task
def calls_of(row: RowSpec, fault: Fault | None) -> list[RowSpec]:
    """Narrows a row to the entry points, or the call, in which to look for a fault."""
    from jaxcross.harness.tasks import entry_row

    return entry_row.calls_of(row, fault)


@task
def record_row(scope: JaxprScope, file: Path, first: str, lossy: bool, runs: bool) -> Recording:
    """Records the operations and values of a row's whole program."""
    from jaxcross.harness.explain.tasks import recording

    return recording.record_row(scope, file, first, lossy, runs)


@task
def record_body(scope: JaxprScope, outer_file: Path, file: Path) -> Recording:
    """Records the operations and values of a loop's, a branch's or a call's body."""
    from jaxcross.harness.explain.tasks import recording

    return recording.record_body(scope, outer_file, file)


@task
def randomise(cut: Cut, index: int, inputs_too: bool, file: Path) -> None:
    """Records one sample of a piece with random weights."""
    from jaxcross.harness.explain.tasks import recording

    recording.randomise(cut, index, inputs_too, file)


@task
def try_piece(cell: CellSpec, cut: Cut) -> PieceResult:
    """Converts a piece, runs it and compares it with JAX."""
    from jaxcross.harness.explain.tasks import pieces

    return pieces.try_piece(cell, cut)


@task
def review(cell: CellSpec, cut: Cut, tried: PieceResult) -> PieceResult:
    """Decides whether a piece's difference from JAX is only rounding."""
    from jaxcross.harness.explain.tasks import pieces

    return pieces.review(cell, cut, tried)


@task
def try_patched(cell: CellSpec, whole: Cut, count: int | None, compares: bool) -> PieceResult:
    """Tries the first operations of the model as the converter itself traces it."""
    from jaxcross.harness.explain.tasks import patched

    return patched.try_patched(cell, whole, count, compares)


@task
def failing_call(scope: JaxprScope, traceback: str) -> tuple[str, list[int]]:
    """Finds the call in the model that a traceback leads to."""
    from jaxcross.harness.explain.tasks import patched

    return patched.failing_call(scope, traceback)


@task
def write_script(cell: CellSpec, cut: Cut, script: ScriptSpec) -> bool:
    """Writes a piece's reproducer."""
    from jaxcross.harness.explain.repro import writing

    return writing.write(cell, cut, script)


@task
def run_script(cell: CellSpec, folder: Path, expected: Status) -> PieceResult:
    """Runs a reproducer."""
    from jaxcross.harness.explain.repro import running

    return running.run(cell, folder, expected)
