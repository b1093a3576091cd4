import itertools
from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from jaxcross.reports.gate.baseline import Baseline
from jaxcross.reports.gate.matching import CellMatcher
from jaxcross.reports.gate.read import parse_baseline
from jaxcross.reports.gate.update import update_baseline
from jaxcross.reports.gate.verdict import allowed, judge
from jaxcross.reports.results import RunInfo
from tests.reports.samples import cell, expect, run_of

LIST = 'converters = ["c"]\n\n'
BY_HAND = """\
# Our baseline.

converters = ["c"]  # All that we ship to.

# About a.
[[expect]]
example   = 'a'
converter = "c"
status    = "crash"  # Since March.
reason    = "Their bug."

[[budget]]
example = "*"
converter = "*"
max_artifact_bytes = "1 MB"

[[expect]]
example = "b"
converter = "c"
status = "mismatch"

# About the unselected one.
[[expect]]
example = "unselected"
converter = "c"
status = "timeout"
"""


def updated(text, *cells, rows=("a", "b", "m", "unselected"), **options):
    results = run_of(
        *cells, run=RunInfo(registered_examples=rows, registered_converters=("c", "d"))
    )
    return update_baseline(parse_baseline(text), results, **options).text


def test_a_new_file_has_the_columns_and_each_failure_with_a_reason():
    results = run_of(cell(), cell(converter="d", status="crash", message='\x1b[1m"Boom"\x00\nmore'))
    baseline = parse_baseline(update_baseline(Baseline(), results).text)
    assert baseline.converters == ("c", "d")
    assert [(e.converters, e.reason) for e in baseline.expectations] == [
        (("d",), '"Boom"\\x00 more')
    ]


def test_a_run_as_expected_changes_not_a_byte():
    assert updated(BY_HAND, cell("a", status="crash"), cell("b", status="mismatch")) == BY_HAND


def test_another_status_changes_only_that_word():
    assert updated(BY_HAND, cell("a", status="run_error")) == BY_HAND.replace("crash", "run_error")
    windows = BY_HAND.replace("\n", "\r\n")
    assert updated(windows, cell("a", status="run_error")) == windows.replace("crash", "run_error")


def test_a_mended_entry_goes_and_the_next_ones_comment_stays():
    entry = expect("b", status="mismatch") + "\n"
    assert updated(BY_HAND, cell("b")) == BY_HAND.replace(entry, "")


def test_a_glob_with_unselected_cells_gets_an_exception():
    text = LIST + expect("*", reason='"All of them."')
    assert updated(text, cell("a")) == text + "\n" + expect("a", status="pass")


def test_a_glob_whose_cells_all_changed_is_edited():
    cells = [cell(row, status="timeout") for row in "ab"]
    assert updated(LIST + expect("*"), *cells, rows="ab") == LIST + expect("*", status="timeout")


def test_a_flake_keeps_its_statuses():
    text = LIST + expect(status=["pass", "crash"])
    assert updated(text, cell()) == text
    assert updated(text, cell(status="timeout")) == LIST + expect(
        status=["pass", "crash", "timeout"]
    )


def test_entries_for_other_versions_and_unavailable_cells_stay():
    text = LIST + expect(versions='{ jax = ">=0.11" }') + expect("a")
    assert updated(text, cell(), cell("a", status="unavailable"), remove_stale=True) == text


def test_stale_entries_go_only_on_request():
    text = 'converters = ["c", "gone"]\n' + expect("renamed")
    assert updated(text, cell()) == text
    assert updated(text, cell(), remove_stale=True) == 'converters = ["c"]\n'


def test_a_dropped_column_leaves_the_list():
    results = run_of(cell(), left_out={"d": "Not installed."})
    text = update_baseline(parse_baseline('converters = ["c", "d"]\n'), results).text
    assert parse_baseline(text).converters == ("c",)


def test_the_list_goes_above_the_first_entrys_comment():
    text = updated("# Title.\n\n# About m.\n" + expect(), cell(status="crash"))
    assert text.startswith("# Title.\n\n# The gate fails")
    assert text.endswith('["c"]\n\n# About m.\n' + expect())


ROWS = ["a", "ab", "b_[(4*b)]"]
STATUSES = st.sampled_from(["pass", "converted", "crash", "mismatch"])
ENTRIES = st.builds(
    lambda example, converter, status, versions: expect(example, converter, status, **versions),
    st.sampled_from([*ROWS, "*", "a*", ["a", "ab"], "gone"]),
    st.sampled_from(["c", "d", "*"]),
    STATUSES | st.lists(STATUSES, min_size=1, max_size=2, unique=True),
    st.sampled_from([{}, {}, {"versions": '{ jax = "<1" }'}, {"versions": '{ jax = ">1" }'}]),
)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    st.lists(ENTRIES, max_size=5),
    st.lists(st.sampled_from(ROWS), min_size=1, unique=True),
    st.sampled_from(["c", "cd"]),
    st.lists(STATUSES, min_size=6, max_size=6),
)
def test_an_update_meets_the_strict_gate_and_leaves_other_cells_alone(entries, rows, columns, got):
    selected = list(itertools.product(rows, columns))
    results = run_of(*(cell(*place, status) for place, status in zip(selected, got, strict=False)))
    results = replace(results, run=RunInfo(registered_examples=ROWS, registered_converters="cd"))
    before = parse_baseline("".join(f"# Note {i}.\n{entry}" for i, entry in enumerate(entries)))
    after = parse_baseline(update_baseline(before, results, remove_stale=True).text)

    assert judge(results, after, strict=True).changes == ()
    assert update_baseline(after, results, remove_stale=True).text == after.text
    assert after.text.count("# Note") == len(entries)
    old, new = (CellMatcher(b, results).governing(b.expectations) for b in (before, after))
    for place in set(itertools.product(ROWS, "cd")) - set(selected):
        assert allowed(old.get(place)) == allowed(new.get(place))
