"""Converting and running one piece, and judging it as a cell is judged."""

from __future__ import annotations

import pickle
import shutil
from collections.abc import Sequence
from dataclasses import replace

import jax

from jaxcross.converters.base import Arrays, Converter
from jaxcross.converters.program import Program
from jaxcross.harness.explain.pieces.describe import types
from jaxcross.harness.explain.pieces.graph import numbered
from jaxcross.harness.explain.pieces.piece import Piece
from jaxcross.harness.explain.records import Cut, PieceResult, error_ratio
from jaxcross.harness.explain.tasks.scopes import load_piece
from jaxcross.harness.models.jaxprs.disturbed import disturbed_runs
from jaxcross.harness.tasks.attempt import Attempt, attempt, with_verdict
from jaxcross.harness.tasks.entry_row import load_entry
from jaxcross.harness.tasks.specs import CellSpec
from jaxcross.harness.tasks.start import make_converter
from jaxcross.harness.verdicts.judge import judge
from jaxcross.harness.verdicts.reference import Expectation, Reference
from jaxcross.harness.verdicts.tolerance import is_float, tolerances
from jaxcross.harness.workers.child import stage
from jaxcross.reports.results import Status

_OUTPUTS_FILE = "outputs.pickle"


def try_piece(cell: CellSpec, cut: Cut) -> PieceResult:
    """Tries a piece with the cell's converter."""
    stage("cutting the program")
    piece, converter = load_piece(cut), make_converter(cell.column)
    program, reference = piece.program(cell.row.name), reference_of(piece, cut)
    done = try_program(cell, converter, program, reference)
    if done.result.status is Status.CONVERT_ERROR:
        # Raises if JAX itself cannot trace the piece, which is then no fault of the converter.
        jax.eval_shape(program.fn, *program.input_specs)
    has_weights = any(is_float(piece.values.fixed[n].dtype) for n in piece.constants)
    tried = PieceResult(
        done.result,
        inputs=types(piece.specs),
        symbolic=program.is_symbolic,
        has_weights=has_weights or bool(piece.weights),
    )
    if cut.watched:
        return replace(tried, errors=_errors(converter, reference, done.outputs))
    return replace(tried, needs_review=keep_for_review(cell, piece, reference, done))


def try_program(
    cell: CellSpec, converter: Converter, program: Program, reference: Reference
) -> Attempt:
    """Converts and runs a program in the cell's folder, within the cell's time limit."""
    shutil.rmtree(cell.artifact_dir, ignore_errors=True)
    cell.artifact_dir.mkdir()
    stage("converting", cell.timeout)
    return attempt(converter, program, reference, cell.artifact_dir)


def keep_for_review(cell: CellSpec, piece: Piece, reference: Reference, done: Attempt) -> bool:
    """Writes down a mismatch that may be no more than rounding, and says whether it did."""
    if not done.may_be_rounding:
        return False
    kept = (numbered(piece.outputs), reference, done.outputs)
    (cell.folder / _OUTPUTS_FILE).write_bytes(pickle.dumps(kept))
    return True


def review(cell: CellSpec, cut: Cut, tried: PieceResult) -> PieceResult:
    """JAX's second opinion on a piece that mismatched."""
    stage("running the piece with its roundings disturbed")
    compared, reference, outputs = pickle.loads((cell.folder / _OUTPUTS_FILE).read_bytes())
    piece = replace(load_piece(cut), inside=())
    if compared != numbered(piece.outputs):
        piece = replace(piece, outputs=compared)
    weights = [piece.values.fixed[number] for number in piece.weights]
    runs = disturbed_runs(lambda *flat: piece.apply(flat[: len(weights)], flat[len(weights) :]))
    verdict = judge(
        reference, outputs, disturbed=lambda n: runs([*weights, *reference.trials[n].inputs])
    )
    return replace(tried, result=with_verdict(tried.result, verdict), needs_review=False)


def reference_of(piece: Piece, cut: Cut) -> Reference:
    """JAX's outputs. The user's `atol` is in the units of the model's outputs, and for those."""
    harness = load_entry(cut.scope.row).model.harness
    own = set() if cut.scope.path else set(numbered(piece.graph.outputs))
    outputs = [piece.outputs_in(sample) for sample in piece.samples]
    atols = [harness.atol if isinstance(y, int) and y in own else None for y in piece.outputs]
    atols += [None] * (len(outputs[0]) - len(atols))
    allowed = [
        tolerances(runs, harness.rtol, atols[index])
        for index, runs in enumerate(zip(*outputs, strict=True))
    ]
    trials = [
        Expectation(
            sample.label,
            piece.inputs_in(sample),
            outputs[i],
            [a[i] for a in allowed],
            lenient=sample.drawn,
        )
        for i, sample in enumerate(piece.samples)
    ]
    final = harness.rtol is not None or any(atol is not None for atol in atols)
    return Reference([f"output[{index}]" for index in range(len(allowed))], trials, final)


def _errors(
    converter: Converter, reference: Reference, outputs: Sequence[Arrays]
) -> tuple[float, ...]:
    """The error of each output on its own."""
    if not outputs or any(len(found) != len(reference.paths) for found in outputs):
        return ()
    floor = None if converter.min_snr_db is None else float(converter.min_snr_db)
    errors = []
    for index, path in enumerate(reference.paths):
        trials = [
            replace(trial, outputs=[trial.outputs[index]], tolerances=[trial.tolerances[index]])
            for trial in reference.trials
        ]
        verdict = judge(Reference([path], trials), [[found[index]] for found in outputs], floor)
        errors.append(error_ratio(verdict.accuracy))
    return tuple(errors)
