import csv
import dataclasses
import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from jaxcross.reports import store
from jaxcross.reports.errors import ReportError
from jaxcross.reports.markdown.page import PageVariables
from jaxcross.reports.plots import draw_plots
from jaxcross.reports.results import (
    Accuracy,
    Candidate,
    Finding,
    Gate,
    MetricResult,
    Results,
    SearchResult,
)
from jaxcross.reports.store import REPORT_FILE
from jaxcross.reports.write import check_template, write_report
from tests.reports.samples import HOSTILE, Page, cell, doubted, run_of, timing, varied


def contents(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.mark.quick
def test_the_folder_is_a_pure_function_of_results_json(tmp_path):
    write_report(varied(4), tmp_path / "a")
    write_report(store.load(tmp_path / "a/results.json"), tmp_path / "b")
    written = contents(tmp_path / "a")
    assert written == contents(tmp_path / "b")
    pictures = Page(written[REPORT_FILE].decode()).attributes("img", "src")
    assert sorted(pictures) == sorted(name for name in written if name.startswith("plots/"))
    assert len(pictures) == 4


def test_stale_files_of_ours_go_and_the_users_stay(tmp_path):
    write_report(varied(2), tmp_path)
    (tmp_path / "plots/mine.svg").write_text("<svg/>")
    write_report(run_of(cell()), tmp_path, markdown=False)
    assert set(contents(tmp_path)) == {"results.json", "results.csv", "plots/mine.svg"}


def test_a_run_without_cells_has_a_report(tmp_path):
    write_report(Results(), tmp_path)
    assert "0 of 0 cells" in (tmp_path / REPORT_FILE).read_text()


def test_nothing_is_replaced_if_one_file_cannot_be(tmp_path):
    (tmp_path / "results.json").write_text("old")
    (tmp_path / "badge.svg").mkdir()
    with pytest.raises(ReportError, match=r"badge\.svg"):
        write_report(run_of(cell()), tmp_path)
    assert contents(tmp_path) == {"results.json": b"old"}


def test_a_users_template(tmp_path):
    template = "On {{generation_date}}\n\n{{table}}\n\n{{errors}}\n\n{{ results.cells | length }}"
    check_template(template, "t.md")
    write_report(run_of(cell(status="crash", message="{{ 1 + 1 }}")), tmp_path, template=template)
    page = Page((tmp_path / REPORT_FILE).read_text())
    assert page.text.startswith("On 2026-03-04 05:06 UTC")
    assert "{{ 1 + 1 }}" in page.text
    page.check_anchors()


@pytest.mark.parametrize("verb", ["include", "extends"])
def test_a_template_may_build_on_the_built_in_page(tmp_path, verb):
    results = run_of(doubted(), cell("m", "d", artifact_bytes=9), cell("m", "e", "crash"))
    write_report(results, tmp_path / "ours")
    write_report(results, tmp_path, template=f'{{% {verb} "report/page.md.jinja" %}}')
    theirs, ours = ((folder / REPORT_FILE).read_text() for folder in (tmp_path, tmp_path / "ours"))
    assert ours.startswith(theirs.strip())
    assert theirs.count("It differs on zeros.") == 1


@pytest.mark.parametrize(
    ("name", "variables", "shown"),
    [
        ("warnings", "", "coreml"),
        ("changes", "", "The gate passes"),
        ("environment", 'versions={"a": "1"}, checkpoints=""', "Some CPU"),
        ("job_summary", 'causes="", shortened=false', "1 cell passes"),
    ],
)
def test_a_template_may_include_the_other_parts(tmp_path, name, variables, shown):
    template = f'{{% with {variables} %}}{{% include "report/{name}.md.jinja" %}}{{% endwith %}}'
    results = dataclasses.replace(run_of(cell(), left_out={"coreml": "No."}), gate=Gate(True))
    write_report(results, tmp_path, template=template)
    assert shown in (tmp_path / REPORT_FILE).read_text()


@pytest.mark.parametrize(
    ("template", "times"), [("", 1), ("{{ choices }}", 1), ("{{ answer }}", 0)]
)
def test_a_templates_measurements_name_the_file_unless_it_does(tmp_path, template, times):
    write_report(
        run_of(cell(artifact_bytes=9)), tmp_path, template=template + "\n\n{{measurements}}"
    )
    assert Page((tmp_path / REPORT_FILE).read_text()).text.count("m: Smallest: c 9 B.") == times


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("{{ tabel }}", "Did you mean 'table'"),
        ("{{ results.cell }}", "Did you mean 'cells'"),
        ("{{ table | shout }}", "No filter named 'shout'"),
        ("{% for x in %}", "Expected an expression"),
    ],
)
def test_a_bad_template_is_refused_with_its_line(line, cause):
    good = "{% if table %}{% set x = 1 %}{% endif %}{{ x }}{{ range(2) }}\n"
    with pytest.raises(ReportError, match=rf"^t\.md:2: .*{cause}"):
        check_template(good + line, "t.md")


@pytest.mark.parametrize("expression", ["results.cells[9].status", "table.__class__.__mro__"])
def test_the_results_outlive_a_template_that_fails(tmp_path, expression):
    results = run_of(cell())
    with pytest.raises(ReportError, match="fails at line 2"):
        write_report(results, tmp_path, template=f"\n{{{{ {expression} }}}}")
    assert store.load(tmp_path / "results.json") == results
    assert "YES" in (tmp_path / REPORT_FILE).read_text()


def test_the_csv_has_unrounded_numbers_and_no_formulas(tmp_path):
    wild = cell("=1+1", "@c", message="\t-2,3\n+4", accuracy=Accuracy(snr_db=-1 / 3))
    write_report(run_of(wild), tmp_path, markdown=False)
    (row,) = csv.DictReader((tmp_path / "results.csv").read_text().splitlines())
    assert (row["example"], row["converter"], row["message"]) == ("'=1+1", "'@c", "'-2,3 +4")
    assert (float(row["snr_db"]), row["median_seconds"]) == (-1 / 3, "")


@pytest.mark.filterwarnings("error")
def test_plots_take_any_name_and_any_number():
    finding = Finding("", layer_errors=((HOSTILE, 0.0), ("b", 1e308)))
    cells = [
        cell(HOSTILE, name, accuracy=Accuracy(0, ratio, snr), artifact_bytes=9, **more)
        for name, ratio, snr, more in [
            ("_c", 0, 300, {"timing": timing(1e-9), "findings": (finding,)}),
            ("$\\no{$", 1e308, -1e308, {"timing": timing(5)}),
        ]
    ]
    plots = draw_plots(run_of(*cells))
    assert len(plots) == 4
    for svg in plots.values():
        assert "<b>" in "".join(ElementTree.fromstring(svg).itertext()) or svg is plots["size"]
        assert "prefers-color-scheme: dark" in svg
    assert ">_c<" in plots["latency"]


@pytest.mark.parametrize("values", [(0.0,), (0.97, 0.97), (-1e308, 1e308), (0.9, 0.99)])
def test_a_searchs_points_lie_inside_their_panels(values):
    tried = tuple(Candidate("a", 10**i, 0.0, value, meets=True) for i, value in enumerate(values))
    searched = cell(search=SearchResult("", tried, (), 1.0), metric=MetricResult("m", 1, 1, 0, 9))
    (svg,) = draw_plots(run_of(searched)).values()
    points = re.findall(r"M(-?\d+) (-?\d+)m", svg)[:-1]  # The last is the legend's.
    assert len(points) == 2 * len(values)
    assert all(0 < int(x) < 300 and 0 < int(y) < 230 for x, y in points)


def test_a_large_heat_map_shows_the_largest_errors():
    cells = [cell(f"row{i}", accuracy=Accuracy(error_ratio=i / 100)) for i in range(130)]
    svg = draw_plots(run_of(*cells))["errors"]
    assert (">row129<" in svg, ">row9<" in svg, "of 130" in svg) == (True, False, True)


def test_heavy_libraries_are_imported_only_where_they_are_needed(tmp_path):
    code = """
import io, pathlib, sys
from jaxcross.reports import results as r, terminal, write
figures = dict(accuracy=r.Accuracy(0, 0, 300), artifact_bytes=1)
cells = tuple(r.CellResult("m", name, r.Status.PASS, **figures) for name in "cd")
columns = tuple(map(r.ConverterInfo, "cd"))
run = r.Results(examples=(r.ExampleInfo("m"),), converters=columns, cells=cells)
for markdown in (False, True):
    write.write_report(run, pathlib.Path(sys.argv[1]), markdown=markdown)
    terminal.print_summary(run, io.StringIO())
    print(*sorted({"jinja2", "matplotlib", "pandas", "pydantic", "rich"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path]) == b"\njinja2\n"
    assert {path.name for path in tmp_path.glob("plots/*")} == {"errors.svg", "size.svg"}


def test_the_manuals_template_and_its_variables(tmp_path):
    manual = (Path(__file__).parents[2] / "docs/report.md").read_text()
    template = re.search(r"```jinja\n(.*?)```", manual, re.DOTALL)[1]
    check_template(template, "manual")
    write_report(run_of(cell(artifact_bytes=1500)), tmp_path, template=template)
    assert (tmp_path / REPORT_FILE).read_text().endswith("- `m` with `c`: 1.5 kB\n")
    listed = re.findall(
        r"^\| `(\w+)`", manual.split("| Variable |")[1].split("\n\n")[0], re.MULTILINE
    )
    assert set(listed) == {field.name for field in dataclasses.fields(PageVariables)}
