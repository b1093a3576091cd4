import io
from dataclasses import replace

import pytest

from jaxcross.harness.matrix.failures import without_review
from jaxcross.harness.workers.protocol import TimedOut
from jaxcross.reports.results import Caveat
from jaxcross.reports.terminal import print_summary
from tests.reports.samples import DOZEN, cell, run_of, varied


class Terminal(io.StringIO):
    def isatty(self):
        return True


def printed(results, stream=None):
    stream = stream or io.StringIO()
    print_summary(results, stream)
    return stream.getvalue()


@pytest.mark.parametrize("width", [80, 120])
def test_a_dozen_columns_fit(monkeypatch, width):
    monkeypatch.setenv("COLUMNS", str(width))
    text = printed(varied())
    assert max(map(len, text.splitlines())) <= width
    assert text.splitlines()[2].split() == ["zoo/net0", *["YES"] * 6, "n/a", *["YES"] * 5]
    assert all(f"{index} {name} " in text for index, name in enumerate(DOZEN, 1))


def test_a_long_name_is_never_cut(monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    name = "flax/seq2seq_lstm_[(_ _ _) (_ b _)]"
    assert f"\n{name}\n" in printed(run_of(*(cell(name, column) for column in DOZEN)))


def test_causes_counts_and_incompleteness():
    cells = [cell(row, status="run_error", message="No kernel.") for row in "ab"]
    text = printed(run_of(*cells, cell(cached=True), complete=False, incomplete_reason="Stopped."))
    assert "run_error: a, b with c\n    No kernel.\n" in text
    assert text.endswith("3 cells (1 cached): 1 pass, 2 run_error\nINCOMPLETE. Stopped.\n")


def test_a_second_opinion_that_timed_out_is_shown():
    late = TimedOut(
        "Past the time limit of 60 s while running trial 1 with its roundings disturbed."
    )
    differs = cell("a", status="mismatch", message="It differs. " * 99)
    doubted = replace(cell("b"), caveats=(Caveat("probe", "It differs. " * 99),))
    text = printed(run_of(*(without_review(each, late) for each in (differs, doubted))))
    assert text.count("No second opinion on rounding: Past the time limit of 60 s") == 2


def test_colour_is_for_terminals_and_never_comes_from_a_message(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    results = run_of(cell(), cell("[red]n", status="crash", message="\x1b[2Ja\x1b]0;b"))
    assert "\x1b" not in printed(results)
    coloured = printed(results, Terminal())
    assert "\x1b[32m  YES" in coloured
    assert "[red]n" in coloured
    assert "a\\x1b]0;b" in coloured


def test_an_ascii_stream_takes_any_name():
    stream = io.TextIOWrapper(io.BytesIO(), "ascii")
    print_summary(run_of(cell("模型")), stream)
    assert b"??" in stream.buffer.getvalue()
