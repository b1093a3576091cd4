"""The report's first screen, and the pages that keep a large report short."""

import re
from dataclasses import replace

import pytest

from jaxcross.reports.gate.read import parse_baseline
from jaxcross.reports.gate.verdict import judge
from jaxcross.reports.markdown import page
from jaxcross.reports.results import Caveat, Fallback, Placement
from jaxcross.reports.store import REPORT_FILE
from jaxcross.reports.write import write_report
from tests.reports.samples import HOSTILE, Page, cell, doubted, expect, run_of, timing


def rendered(results):
    return Page(page.render(page.parts(results, {})))


def gated(results, baseline=""):
    return replace(results, gate=judge(results, parse_baseline(baseline)))


def test_one_model_has_a_line_for_each_format():
    shown = rendered(
        run_of(
            cell("m", "onnx", artifact_bytes=4000, timing=timing(1e-3), artifact="artifacts/a b"),
            cell("m", "litert", "crash"),
            cell("m", "onnx@wasm", artifact_bytes=4000, timing=timing(1.05e-3)),
            cell("m", "onnx+int8", artifact_bytes=1000),
        )
    )
    assert shown.texts("h2")[0] == "m can ship in ONNX"
    assert shown.texts("li")[:2] == [
        "Smallest: onnx+int8 1 kB.",
        "Fastest: onnx 1 ms (tied with onnx@wasm).",
    ]
    onnx, litert = shown.rows("Format", "Passes in")
    assert onnx["Passes in"] == "float: ONNX Runtime, WebAssembly\nint8: ONNX Runtime"
    assert (litert["Passes in"], litert["To do"]) == ("nothing", "litert: read the log")
    assert "artifacts/a%20b" in shown.attributes("a", "href")


def test_several_models_have_a_line_each_and_the_pressing_ones_come_first():
    cells = [
        *(cell(row, "onnx", artifact_bytes=2000) for row in ("fine", "changed")),
        cell("blocked", "onnx", "model_error"),
        *(cell(row, "jax2onnx", "run_error") for row in ("fine", "changed")),
        cell("blocked", "jax2onnx", "model_error"),
    ]
    baseline = expect("fine", "jax2onnx", "run_error") + expect("blocked", "*", "model_error")
    shown = rendered(gated(run_of(*cells), baseline))
    assert shown.texts("p")[0].startswith("2 of 3 models can ship; 1 cannot.")
    assert shown.texts("li")[0] == "2 models with jax2onnx: use onnx."
    assert [list(row.values()) for row in shown.rows("Model")] == [
        ["changed", "ONNX", "1/2", "onnx 2 kB", "new failure", "use onnx"],
        ["blocked", "nothing", "0/2", "", "", "mend the model"],
        ["fine", "ONNX", "1/2", "onnx 2 kB", "", "use onnx"],
    ]
    shown.check_anchors()


def test_a_placement_shows_and_a_software_adapters_time_does_not():
    fallbacks = (Fallback("GATHER", 2, "net.py:31", "Net/Embed_0"),)
    placement = Placement("SwiftShader", True, True, 0.999, fallbacks, "litert 2.3")
    gpu = replace(doubted("m", "litert@gpu", "fallback"), placement=placement, timing=timing(7e-6))
    shown = rendered(run_of(gpu, cell("m", "litert", timing=timing(1e-3))))
    (row,) = shown.rows("Example", "Converter", "Adapter")
    fell_back = "GATHER \N{MULTIPLICATION SIGN}2 at net.py:31 in Net/Embed_0"
    assert row["Adapter"].startswith("SwiftShader (software")
    assert list(row.values())[3:] == ["99%", fell_back, "litert 2.3"]
    assert shown.rows("Example", "Converter", "At fault")[0]["At fault"] == fell_back
    assert "7 µs" not in shown.text


@pytest.mark.parametrize("models", [1, 3])
def test_an_unknown_caveat_and_a_plugins_format_stay_text(models):
    placement = Placement(HOSTILE, True, False, 0.5, (Fallback(HOSTILE, 1, HOSTILE),), HOSTILE)
    more = {"caveats": (Caveat(HOSTILE, "It gets warm."),), "placement": placement}
    name = f"{HOSTILE}+<i>@<u>"
    shown = rendered(run_of(*(cell(f"{HOSTILE}{i}", name, **more) for i in range(models))))
    assert "It gets warm.\n" in shown.texts("pre")
    assert any(text.endswith(HOSTILE.replace("\x07", "\\x07")) for text in shown.texts("summary"))
    assert not shown.texts("b") + shown.texts("i") + shown.texts("u")
    assert "f" not in shown.attributes("a", "href")


@pytest.fixture(scope="module")
def large():
    def one(row, column):
        name = f"zoo/net{row}"
        if column == 0:
            return cell(name, "absent", "unavailable", message="Install it.")
        if column == 1 and row % 4 == 0:
            return cell(name, "c1", "mismatch", message=f"Row {row} differs.", log=f"logs/{row}")
        return cell(name, f"c{column}", artifact_bytes=1000 + column)

    return gated(run_of(*(one(row, column) for row in range(600) for column in range(3))))


def test_a_large_report_keeps_its_table_and_every_link_leads_somewhere(large, tmp_path):
    write_report(large, tmp_path)
    texts = {path: path.read_text() for path in tmp_path.rglob("*.md")}
    report = texts[tmp_path / REPORT_FILE]
    assert len(report) < 100_000
    assert len(re.findall(r"^\| `zoo/net\d+` \|.*\| YES \|$", report, re.MULTILINE)) == 600
    assert all("".join(texts.values()).count(f"\nRow {row} differs.") == 1 for row in (0, 596))
    for path, text in texts.items():
        for file, anchor in set(re.findall(r"\]\(([^)#]*)#?(cause-\d+)?\)", text)):
            target = (path.parent / file).resolve() if file else path
            assert target.exists() or target.parent == tmp_path / "logs"
            assert not anchor or f'id="{anchor}"' in texts[target]

    (tmp_path / "details/mine.md").write_text("Mine.")
    write_report(run_of(cell()), tmp_path)
    assert [path.name for path in (tmp_path / "details").iterdir()] == ["mine.md"]


def test_a_users_template_gets_everything_in_one_file(large, tmp_path):
    write_report(large, tmp_path, template="{{ table }}\n\n{{ errors }}")
    report = (tmp_path / REPORT_FILE).read_text()
    assert ("Row 596 differs." in report, "(details/" in report) == (True, False)
    assert not (tmp_path / "details").exists()
