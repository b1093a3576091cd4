"""The reproducer of each official route does what its column does, so a sound program passes."""

import pytest

from jaxcross.harness.catalog.sources import HarnessFile, Sources
from jaxcross.harness.explain import deferred
from jaxcross.harness.explain.records import Cut, JaxprScope, ScriptSpec
from jaxcross.harness.matrix.config import Config
from jaxcross.harness.matrix.ledger import Progress
from jaxcross.harness.matrix.run import open_run
from jaxcross.harness.tasks.specs import CellSpec
from jaxcross.harness.workers.protocol import Done
from jaxcross.reports.results import Status
from tests.support import ROOT, write

ROUTES = sorted(path.name.split(".")[0] for path in (ROOT / "templates/repro/routes").iterdir())
MODEL = """
    import numpy as np, jaxcross

    @jaxcross.example("sound", polymorphic_shapes=[["(b, _)"]])
    def sound():
        ones = np.ones((2, 3), np.float32)
        return jaxcross.ModelHarness(lambda w, x: (x @ w, -x), np.eye(3, dtype="f4") * 2, [ones])
"""


@pytest.mark.slow
def test_each_route_runs_a_sound_program(tmp_path):
    sources = Sources((HarnessFile(write(tmp_path / "model.py", MODEL)),))
    config = Config(sources, examples=("sound_*",), converters=tuple(ROUTES), jobs=1)
    with open_run(config, Progress()) as run:
        [row] = run.plan.rows

        def call(task, column=None):
            warmups = column.warmups if column else run.plan.columns[0].warmups[:1]
            lane = column.lane if column else ""
            outcome = run.pool.call(task, tmp_path / "log", 300, warmups, lane)
            assert isinstance(outcome, Done), outcome
            return outcome.value

        call(deferred.prepare(row, builds=True))
        top = call(
            deferred.record_row(JaxprScope(row), tmp_path / "values.pickle", "", False, True)
        )
        cut = Cut(top.scope, top.file, top.digest, tuple(range(len(top.operations))))
        for column in run.plan.columns:
            cell, folder = CellSpec(row, column.spec, tmp_path, 300), tmp_path / column.name
            call(deferred.write_script(cell, cut, ScriptSpec(folder, 2, ("A test.",), True)))
            assert "jaxcross" not in (folder / "repro.py").read_text().replace(str(tmp_path), "")
            ran = call(deferred.run_script(cell, folder, Status.MISMATCH), column=column)
            assert ran.result.status is Status.PASS, (column.name, ran.result.traceback)
