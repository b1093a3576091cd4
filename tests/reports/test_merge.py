from dataclasses import replace

import pytest

from jaxcross.reports.merge import merge
from jaxcross.reports.rerun import rerun_command
from jaxcross.reports.results import ConverterInfo, OptionInfo, RunInfo, Shard
from tests.reports.samples import cell, run_of, shards_of, varied


def merged(*runs):
    return merge([(f"part{index}", results) for index, results in enumerate(runs, 1)])


@pytest.mark.parametrize("count", [1, 3, 11])
def test_shards_in_any_order_make_the_run_that_they_were_cut_from(count):
    assert merged(*reversed(shards_of(varied(), count))) == varied()


def test_runs_of_different_converters_join():
    result = merged(run_of(cell()), run_of(cell(), cell(converter="d"), libraries={"onnx": "1"}))
    assert (result.complete, len(result.cells)) == (True, 2)
    assert result.environment.libraries == {"jax": "0.10.2", "onnx": "1"}


def test_a_cell_is_rerun_with_its_own_parts_flags():
    runs = [run_of(cell(n), run=RunInfo(("jaxcross", f"--harness_file={n}.py"))) for n in "ab"]
    command = rerun_command(merged(*runs), cell("b"))
    assert command == "jaxcross --harness_file=b.py --examples=b --converters=c"


ONE, TWO = shards_of(run_of(cell("a"), cell("b")), 2)


def with_opset(results, opset):
    return replace(results, converters=(ConverterInfo("c", "", (OptionInfo("opset", opset),)),))


NOT_WHOLE = {
    "Missing shard: 2/2. No part has a result for b with c.": [ONE],
    "Missing shard: 3/3.": shards_of(run_of(cell("a"), cell("b")), 3)[:2],
    "Shard 1/2 is given more than once: part1, part3.": [ONE, TWO, ONE],
    "part2 is incomplete: Stopped.": [
        ONE,
        replace(TWO, complete=False, incomplete_reason="Stopped."),
    ],
    "the version of jax: 0.10.2 in part1, 0.12.1 in part2.": [
        ONE,
        replace(TWO, environment=replace(TWO.environment, libraries={"jax": "0.12.1"})),
    ],
    "the seed: 0 in part1, 1 in part2.": [ONE, replace(TWO, run=replace(TWO.run, seed=1))],
    "the option c.opset": [with_opset(ONE, "17"), with_opset(TWO, "18")],
    "the number of shards": [
        ONE,
        replace(TWO, run=replace(TWO.run, shard=Shard(2, 3, ("a", "b")))),
    ],
    "different selections": [ONE, replace(TWO, run=replace(TWO.run, shard=Shard(2, 2, ("b",))))],
    "No part has a result for a with d": [run_of(cell("a")), run_of(cell("b", "d"))],
}


@pytest.mark.parametrize("cause", NOT_WHOLE)
def test_parts_that_make_no_whole_are_named(cause):
    result = merged(*NOT_WHOLE[cause])
    assert not result.complete
    assert cause in result.incomplete_reason


@pytest.mark.parametrize("statuses", [("pass", "mismatch"), ("mismatch", "pass")])
def test_a_conflict_shows_the_worse_status(statuses):
    result = merged(*(run_of(cell(status=status)) for status in statuses))
    assert (result.complete, [c.status for c in result.cells]) == (False, ["mismatch"])
    assert "m with c" in result.incomplete_reason
