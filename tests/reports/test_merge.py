from dataclasses import replace

import pytest

from jaxcross.reports.merge import merge
from jaxcross.reports.rerun import command_for
from jaxcross.reports.results import (
    CheckpointInfo,
    ConverterInfo,
    ModelInfo,
    OptionInfo,
    RunInfo,
    Shard,
)
from tests.reports.samples import (
    LOGITS,
    cell,
    doubted,
    harness_run,
    run_of,
    shards_of,
    varied,
    with_rows,
)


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
    result = merged(*runs)
    command = command_for(result, result.examples[1], "c")
    assert command == "jaxcross --harness_file=b.py --examples=b --converters=c"


ONE, TWO = shards_of(run_of(cell("a"), cell("b")), 2)


def with_opset(results, opset):
    return replace(results, converters=(ConverterInfo("c", "", (OptionInfo("opset", opset),)),))


def second_shard(**options):
    return shards_of(harness_run("a", "a_1", **options), 2)[1]


def on(results, **environment):
    return replace(results, environment=replace(results.environment, **environment))


def with_plugin(results, digest):
    return replace(results, converters=(ConverterInfo("c", code_digest=digest),))


FIRST, SECOND = shards_of(harness_run("a", "a_1"), 2)
ROUNDED = with_rows(SECOND, model=ModelInfo("a", "9a", "ff", 12.500001))
RESTORED = CheckpointInfo("run", "ab")
NOT_WHOLE = {
    "part2 holds no cells.": [run_of(cell()), run_of()],
    "the code of models.py: c0de in part1, ff in part2.": [
        FIRST,
        second_shard(code={"models.py": "ff"}),
    ],
    "the code of models.py: c0de in part1, ee": [
        FIRST,
        second_shard(file="renamed.py", code={"renamed.py": "ee"}),
    ],
    "the code of layers.py": [FIRST, second_shard(code={"layers.py": "ff"})],
    "jaxcross's own code": [on(FIRST, code_digest="1"), on(SECOND, code_digest="2")],
    "the code of the converter c": [with_plugin(FIRST, "1"), with_plugin(SECOND, "2")],
    "the program of a": [FIRST, with_rows(SECOND, model=ModelInfo("a", "ff", "3e", 12.5))],
    "the weights of a: 3e in part1, ff in part2.": [FIRST, ROUNDED],
    "the weights of a: 3e in part1, ee": [
        FIRST,
        on(with_rows(SECOND, model=ModelInfo("a", "9a", "ee", 12.51)), cpu="Another"),
    ],
    "the weights of a": [
        with_rows(FIRST, checkpoint=RESTORED),
        on(with_rows(ROUNDED, checkpoint=RESTORED), cpu="Another"),
    ],
    "the --inputs of a: none in part1": [FIRST, with_rows(SECOND, inputs_digest="ff")],
    "the signature of a: output['ids'] (int32[b]) is gone.": [
        harness_run("a"),
        harness_run("a", outputs=[LOGITS]),
    ],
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


def at_step(step):
    row = replace(FIRST.examples[0], name=f"a@{step}", registered="a")
    row = replace(row, model=ModelInfo("a", "9a", str(step)))
    return run_of(cell(row.name), examples=(row,))


WHOLE = {
    "another checkout": [FIRST, second_shard(file="/ci/7/models.py")],
    "a module that one part alone used": [FIRST, second_shard(code={"lazy.py": "ff"})],
    "another CPU's rounding": [FIRST, on(ROUNDED, cpu="Another")],
    "a part without digests": [FIRST, shards_of(run_of(cell("a"), cell("a_1")), 2)[1]],
    "two files of one name": [harness_run("a"), harness_run("b", code={"models.py": "ff"})],
    "two steps of a checkpoint": [at_step(1), at_step(2)],
}


@pytest.mark.parametrize("case", WHOLE)
def test_parts_that_only_look_different_merge(case):
    assert merged(*WHOLE[case]).incomplete_reason == ""


def test_a_merge_knows_every_parts_harness_files():
    result = merged(harness_run("a", "b", only=["a"]), harness_run("z", file="z.py"))
    assert [(s.file, s.whole) for s in result.run.sources[1:]] == [
        ("models.py", False),
        ("z.py", True),
    ]
    assert merged(FIRST, SECOND) == harness_run("a", "a_1")


def test_a_caveat_of_either_part_is_kept():
    clean, doubtful = run_of(cell()), run_of(doubted())
    assert merged(clean, doubtful).cells == merged(doubtful, clean).cells == doubtful.cells
