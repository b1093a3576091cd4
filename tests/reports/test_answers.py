"""The grouping of columns, the answer for each model, and the advice on each cell."""

from dataclasses import replace

import pytest

from jaxcross.converters.registry import built_in_names
from jaxcross.reports import answers, causes, columns, escape
from jaxcross.reports.former_names import FORMER_NAMES
from jaxcross.reports.results import Caveat, CaveatKind, ConverterInfo, Culprit, Finding, Placement
from tests.reports.samples import cell, doubted, run_of, timing

pytestmark = pytest.mark.quick


def test_columns_stand_under_their_format_by_precision_and_runtime():
    names = "onnx+int8 jax2tflite_int8 onnx@1.17.3 mine+int8@npu jax2onnx c++ mine jax2tflite+flex"
    found = columns.by_format(run_of(*(cell(converter=name) for name in names.split())))
    assert {k: [(c.name, c.precision, c.runtime_title) for c in v] for k, v in found.items()} == {
        "ONNX": [
            ("jax2onnx", "", "ONNX Runtime"),
            ("onnx@1.17.3", "", "ONNX Runtime 1.17.3"),
            ("onnx+int8", "int8", "ONNX Runtime"),
        ],
        "LiteRT": [("jax2tflite+flex", "", "LiteRT"), ("jax2tflite_int8", "int8", "LiteRT")],
        "mine": [("mine", "", ""), ("mine+int8@npu", "int8", "npu")],
        "c++": [("c++", "", "")],
    }


def test_the_columns_of_earlier_releases_have_a_known_format():
    names = [*FORMER_NAMES, *built_in_names()]
    found = [columns.with_parts(ConverterInfo(name)) for name in names]
    assert [c.name for c in found if c.format_title == c.format] == []


def test_stored_parts_count_for_more_than_the_name():
    new = ConverterInfo("ml@npu", format="ml", format_title="Core ML", runtime_title="The NPU")
    assert columns.by_format(run_of(cell("m", new.name), converters=(new,))) == {"Core ML": [new]}


@pytest.mark.parametrize(
    ("statuses", "said"),
    [
        ("pass crash", "can ship in a"),
        ("pass pass pass pass", "can ship in all 4 formats"),
        ("pass pass crash pass pass", "can ship in all but c"),
        ("caveat crash", "can ship in a, with a caveat"),
        ("caveat pass", "can ship in a and b (a with a caveat)"),
        ("mismatch unavailable", "cannot ship"),
        ("model_error", "cannot ship"),
        ("converted crash", "was not checked"),
        ("unavailable", "was not checked"),
    ],
)
def test_only_a_pass_ships(statuses, said):
    pairs = zip("abcde", statuses.split(), strict=False)
    cells = [doubted("m", c) if s == "caveat" else cell("m", c, s) for c, s in pairs]
    assert answers.verdict(answers.find(run_of(*cells))) == f"The model {said}"


def test_the_verdict_counts_each_outlook():
    cells = cell("a"), doubted("b"), cell("c", status="crash"), cell("d", status="converted")
    said = "2 of 4 models can ship (1 only with a caveat); 1 cannot and 1 went unchecked"
    assert answers.verdict(answers.find(run_of(*cells))) == said


def test_only_passes_are_picked_and_a_clean_one_leads_one_with_a_caveat():
    cells = [
        cell("m", "clean", artifact_bytes=3000, timing=timing(2e-3)),
        cell("m", "near", artifact_bytes=4000, timing=timing(2.1e-3)),
        replace(doubted("m", "doubted"), artifact_bytes=2000, timing=timing(1e-3)),
        cell("m", "wrong", "mismatch", artifact_bytes=1, timing=timing(1e-6)),
        cell("m", "software", timing=timing(1e-6), placement=Placement(gpu=True, software=True)),
    ]

    def named(picks):
        return [(p.cell.converter, p.figure, [c.converter for c in p.tied]) for p in picks]

    assert named(answers.smallest(cells)) == [("clean", "3 kB", []), ("doubted", "2 kB", [])]
    assert named(answers.fastest(cells)) == [("clean", "2 ms", ["near"]), ("doubted", "1 ms", [])]


FOUND = (Finding("It fails.", (Culprit("gather", source="a/net.py:3"),), "repro/r.py"),)


@pytest.mark.parametrize(
    ("cells", "advice"),
    [
        ([cell("m", "jax2onnx", "crash"), cell("m", "onnx")], "Use `onnx`, which passes. Or read"),
        ([cell("m", "jax2onnx", "run_error")], "Try `onnx`"),
        ([cell("m", "jax2onnx", "run_error"), cell("m", "onnx", "run_error")], "Run `jaxcross ex"),
        # Neither another runtime nor fewer bits is the same target.
        ([cell("m", "onnx@wasm", "run_error"), cell("m", "onnx")], "Run `jaxcross explain`"),
        ([cell("m", "onnx", "run_error"), cell("m", "onnx+int8")], "Run `jaxcross explain`"),
        ([cell("m_[(b)]", "iree", "convert_error"), cell("m", "iree")], "Export with fixed sizes"),
        ([cell(status="mismatch", findings=FOUND)], "Rewrite `gather` at `a/net.py:3`. Or report"),
        ([cell(status="timeout")], "Raise `--timeout`"),
        ([cell(status="unavailable")], "Install"),
        ([doubted(kind="from_a_later_release")], "Decide whether this matters"),
    ],
)
def test_the_advice_follows_from_the_cells_beside(cells, advice):
    assert escape.phrase(causes.find(run_of(*cells))[0].advice).startswith(advice)


def test_a_noisy_file_is_sent_to_the_search_or_to_the_next_precision():
    cells = [cell("m", "onnx+int4", "mismatch"), cell("m", "onnx"), cell("m", "onnx+int8")]
    lossy = tuple(ConverterInfo(c.converter, lossy="+" in c.converter) for c in cells)
    advice = escape.phrase(causes.find(run_of(*cells, converters=lossy))[0].advice)
    assert advice.startswith("Let `jaxcross search`")
    assert advice.endswith("Or use `onnx+int8`, which passes.")


def test_rows_with_the_same_error_of_jaxs_stand_once():
    errors = {"a": "No weights.", "a_[(b)]": "No weights.", "b": "Bad shapes."}
    cells = [cell(row, c, "model_error", message=errors[row]) for row in errors for c in "xy"]
    titles = [escape.phrase(cause.title) for cause in causes.find(run_of(*cells))]
    assert titles == ["JAX itself cannot run 2 models", "JAX itself cannot run `b`"]


def test_each_kind_of_caveat_has_advice_of_its_own():
    kinds = [*CaveatKind, "other"]
    found = causes.find(run_of(cell(caveats=tuple(Caveat(kind, "So.") for kind in kinds))))
    assert len({cause.advice for cause in found}) == len(kinds)


def test_a_caveat_stands_once_unless_each_model_may_have_its_own_cause():
    def titles(kind):
        cells = [doubted(row, kind=kind, message="It has 9%.") for row in "ab"]
        return [escape.phrase(cause.title) for cause in causes.find(run_of(*cells))]

    assert titles("size") == ["`c` has a caveat on 2 models"]
    assert titles("probe") == ["`c` has a caveat on `a`", "`c` has a caveat on `b`"]
