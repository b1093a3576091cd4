"""Writing `repro.py` and its data."""

from __future__ import annotations

import inspect
import io
import json
import textwrap
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxcross.converters.backends import version_of
from jaxcross.converters.base import Converter
from jaxcross.converters.program import Program
from jaxcross.converters.registry import is_built_in
from jaxcross.harness.explain.pieces.wrappers import wrapper
from jaxcross.harness.explain.records import SCRIPT_FILE, Cut, ScriptSpec
from jaxcross.harness.explain.repro.code import FunctionWriter
from jaxcross.harness.explain.tasks.pieces import reference_of
from jaxcross.harness.explain.tasks.scopes import load_piece
from jaxcross.harness.matrix.environment import environment
from jaxcross.harness.tasks.specs import CellSpec
from jaxcross.harness.tasks.start import make_converter
from jaxcross.harness.verdicts.tolerance import is_float
from jaxcross.harness.workers.child import stage
from jaxcross.reports.files import write_together
from jaxcross.reports.templating import render_template
from jaxcross.reports.words import one_line

DATA_FILE = "data.npz"


def write(cell: CellSpec, cut: Cut, script: ScriptSpec) -> bool:
    """Writes a piece's reproducer. Returns whether floats inside its bodies went in as they are."""
    stage("writing the reproducer")
    piece, converter = load_piece(cut), make_converter(cell.column)
    code = FunctionWriter(piece, cut.scope.inlined, scoped=not script.standalone)
    program = piece.program(cell.row.name)
    trial = reference_of(piece, cut).trials[script.sample]
    arrays: dict[str, Any] = _arrays(program, trial.inputs) | code.arrays
    # NumPy's files do not know bfloat16 and its kin, so those go as bytes.
    foreign = {name: x.dtype.name for name, x in arrays.items() if not hasattr(np, x.dtype.name)}
    arrays |= {name: arrays[name].view(f"V{arrays[name].itemsize}") for name in foreign}
    about = [*script.about, _seen_with(converter, script.standalone)]
    files = () if is_built_in(cell.column.name) else cell.column.sources.files
    text = render_template(
        "repro/repro.py.jinja",
        route=f"routes/{cell.column.name}" if script.standalone else "through_jaxcross",
        about=[textwrap.wrap(one_line(paragraph), 96) for paragraph in about],
        imports=sorted(code.expressions.imports),
        wrappers=[inspect.getsource(each) for each in dict.fromkeys(map(wrapper, cut.inside))],
        model="\n".join(code.lines),
        program=program,
        foreign=foreign,
        calibrated="batches0" in arrays,
        tolerances=[(each.rtol, float(f"{each.atol:.3g}")) for each in trial.tolerances],
        narrow=any(not hasattr(np, y.dtype.name) for y in trial.outputs),
        converter=converter,
        column=cell.column,
        harness_files=[f"{f.path}:{f.function}" if f.function else str(f.path) for f in files],
        x64=jax.config.values["jax_enable_x64"],
        python=_python,
        listed=_listed,
    )
    data = io.BytesIO()
    np.savez(data, **arrays)
    write_together({script.folder / SCRIPT_FILE: text, script.folder / DATA_FILE: data.getvalue()})
    return any(is_float(x.dtype) and x.size > 1 for x in code.inner_arrays)


def _arrays(program: Program, inputs: Sequence[Any]) -> dict[str, Any]:
    """The inputs, weights and calibration batches, by their names in the data file."""
    batches = list(program.calibration())
    batches = [xs for xs in batches if [x.shape for x in xs] == [x.shape for x in batches[0]]]
    return {
        **{f"x{index}": x for index, x in enumerate(inputs)},
        **{f"w{index}": np.asarray(w) for index, w in enumerate(program.weights)},
        **{f"batches{index}": np.stack(xs) for index, xs in enumerate(zip(*batches, strict=True))},
    }


def _seen_with(converter: Converter, standalone: bool) -> str:
    """A sentence with the versions of everything that the script uses."""
    machine = environment([])
    versions = {name: version_of(name) for name in ("jax", "jaxlib", "numpy")}
    versions |= converter.versions() | ({} if standalone else {"jaxcross": machine.jaxcross})
    listed = ", ".join(f"{name} {version}" for name, version in versions.items())
    return f"Seen with Python {machine.python} on {machine.platform}, {listed}."


def _listed(stem: str, count: int) -> str:
    """The arrays of the data whose names have this stem."""
    if count > 3:
        return f'[data[f"{stem}{{index}}"] for index in range({count})]'
    return "[{}]".format(", ".join(f'data["{stem}{index}"]' for index in range(count)))


def _python(value: Any) -> str:
    """A plain value as a literal, with double quotes where it can."""
    if isinstance(value, list):
        return f"[{', '.join(map(_python, value))}]"
    plain = isinstance(value, str) and value.isprintable()
    return json.dumps(value, ensure_ascii=False) if plain else repr(value)
