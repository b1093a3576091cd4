"""Recording a harness's runs in this process, as the reference task does."""

import jax

from jaxcross.harness.models.entries import Model
from jaxcross.harness.models.example import Row
from jaxcross.harness.models.flatten import leaf_paths
from jaxcross.harness.models.runs.recording import Recorder
from jaxcross.harness.models.runs.reference import RecordedTrials, row_reference
from jaxcross.harness.models.runs.script_choice import script_for
from jaxcross.harness.models.trials import Batch
from jaxcross.harness.tasks.outlining import outlines_of


def script_of(harness, shapes=None, seed=0, count=3, name="m", batches=()):
    model = Model.of(harness)
    program = model.program(Row(name, name, shapes))
    traces = {n: jax.make_jaxpr(p.fn)(*p.input_specs) for n, p in program.entries.items()}
    given = {entry: [Batch([*inputs, *model.state]) for inputs in batches] for entry in traces}
    outlines = outlines_of(model, program, seed, count, given, traces)
    return script_for(Recorder(model, program, outlines, lambda _: None), seed, count)


def reference_of(script, calibration=()):
    recorded = RecordedTrials.of(script)
    paths = {name: leaf_paths("output", tree) for name, tree in script.model.results.items()}
    return row_reference(script, recorded, calibration, paths)
