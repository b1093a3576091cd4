from dataclasses import replace

import pytest

from jaxcross.reports.gate.baseline import Baseline
from jaxcross.reports.gate.read import parse_baseline
from jaxcross.reports.gate.update import update_baseline
from jaxcross.reports.gate.verdict import judge
from jaxcross.reports.results import RunInfo, SourceInfo, Tensor
from tests.reports.samples import IDS, LOGITS, cell, harness_run, run_of, shards_of, with_rows

pytestmark = pytest.mark.quick


def recorded(results, text=""):
    return update_baseline(parse_baseline(text) if text else Baseline(), results).text


KNOWN = recorded(harness_run("a", "b"))


def changes(results, text=KNOWN):
    gate = judge(results, parse_baseline(text))
    assert gate.passed == (not gate.changes)
    return [(change.kind.label, change.example) for change in gate.changes]


@pytest.mark.parametrize(
    "results",
    [
        harness_run("a"),
        harness_run("a", "renamed"),
        harness_run("a", file="/another/checkout/models.py"),
        shards_of(harness_run("a", "z"), 2)[1],
    ],
    ids=["removed", "renamed", "another checkout", "shard"],
)
def test_a_row_that_vanishes_fails(results):
    assert changes(results) == [("vanished row", "b")]
    assert changes(results, recorded(results, KNOWN)) == []


def test_a_built_in_row_that_leaves_the_default_set_fails_unless_it_was_never_traced():
    defaults = (SourceInfo(rows=("m",), whole=True),)
    results = run_of(cell(), run=RunInfo(registered_examples=("m", "n"), sources=defaults))
    row = '[[row]]\nexample = "n"\n'
    assert changes(results, row) == []
    assert changes(results, f'{row}inputs = ["x: float32[2]"]') == [("vanished row", "n")]
    assert changes(results, row.replace('"n"', '"gone"')) == [("vanished row", "gone")]


@pytest.mark.parametrize(
    "results",
    [
        harness_run("a", "b", "new", code={"models.py": "ff"}),
        harness_run("a", only=["a"]),
        *shards_of(harness_run("a", "b"), 3),
        harness_run("z", file="other/models.py"),
        harness_run("a", "b", file="moved.py"),
        with_rows(harness_run("a", "b"), signature=None),
        run_of(cell("a")),
    ],
)
def test_a_selection_or_new_code_passes_and_forgets_no_row(results):
    assert changes(results) == []
    kept = parse_baseline(recorded(results, KNOWN)).rows[:2]
    assert [row.outputs for row in kept] == [row.outputs for row in parse_baseline(KNOWN).rows]


def test_a_row_under_a_checkpoints_step_is_held_to_its_entry():
    def at_step(**options):
        results = with_rows(harness_run("a", **options), name="a@7", registered="a")
        return replace(results, cells=(cell("a@7"),))

    known = recorded(harness_run("a"))
    assert changes(at_step(), known) == []
    assert changes(at_step(outputs=[IDS]), known) == [("changed signature", "a")]


@pytest.mark.parametrize(
    ("outputs", "said"),
    [
        ([replace(IDS, path="output['top']"), LOGITS], "output['ids'] is now named output['top']."),
        ([replace(IDS, shape=("b", 1)), LOGITS], "was int32[b], and is int32[b, 1]."),
        ([replace(IDS, dtype="uint8"), LOGITS], "was int32[b], and is uint8[b]."),
        ([LOGITS], "output['ids'] (int32[b]) is gone."),
        ([IDS, LOGITS, Tensor("output['a: [b]']", (), "key<fry>")], "(key<fry>[]) is new."),
        ([LOGITS, IDS], "The outputs come in another order"),
    ],
)
def test_a_change_of_signature_is_named_even_in_a_selection(outputs, said):
    results = harness_run("a", "b", only=["b"], outputs=outputs)
    (change,) = judge(results, parse_baseline(KNOWN)).changes
    assert (change.fails, change.example, said in change.detail) == (True, "b", True)
    assert changes(results, recorded(results, KNOWN)) == []


BY_HAND = """\
converters = ["c"]

# The app reads these.
[[row]]
example = " a "  # Ships.
harness_file = '.\\models.py'
inputs = ["inputs[0] : Float32[ b,8 ]"]  # Pixels.
outputs = [
    "output['ids']: int32[b,]",  # For the list.
    "output['logits']: float32[b, 10]",  # For the bars.
]

# The end.
"""


def test_an_entry_reads_as_people_type_it():
    assert changes(harness_run("a"), BY_HAND) == []
    assert changes(harness_run("z"), BY_HAND) == [("vanished row", "a")]
    assert recorded(harness_run("a"), BY_HAND) == BY_HAND


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_an_update_keeps_every_comment(line_end):
    results = harness_run("a", "b", outputs=[IDS, replace(LOGITS, shape=("b", 12))])
    results = replace(results, cells=(cell("a"), cell("b", status="crash")))
    text = recorded(results, BY_HAND.replace("\n", line_end))
    assert f'float32[b, 12]",  # For the bars.{line_end}' in text
    assert f"# The app reads these.{line_end}[[row]]" in text
    assert text.count("#") == BY_HAND.count("#")
    assert text.count("\n") == text.count(line_end)
    assert recorded(results, text) == text


def test_a_harness_file_is_named_from_the_baselines_folder(tmp_path, monkeypatch):
    (tmp_path / "models.py").touch()
    monkeypatch.chdir(tmp_path)
    text = update_baseline(Baseline(folder=tmp_path / "ci"), harness_run("a")).text
    baseline = replace(parse_baseline(text), folder=tmp_path / "ci")
    assert baseline.rows[0].harness_file == "../models.py"
    monkeypatch.chdir(tmp_path.parent)
    assert not judge(harness_run("z", file=f"{tmp_path.name}/models.py"), baseline).passed


def test_a_list_on_one_line_keeps_its_comment():
    text = KNOWN.replace('10]"]', '10]"]  # Ours.')
    text = recorded(harness_run("a", "b", outputs=[LOGITS, IDS]), text)
    assert text.count("""10]", "output['ids']: int32[b]"]  # Ours.""") == 2
