"""The HTML page, as a file and in Chromium."""

import re
from dataclasses import replace

import pytest

from jaxcross.reports.html.page import render
from jaxcross.reports.results import (
    Accuracy,
    Caveat,
    Change,
    ChangeKind,
    Culprit,
    Element,
    Fallback,
    Finding,
    Gate,
    Placement,
    Results,
)
from tests.reports.samples import cell, run_of, timing

MARKUP = "</script><!--<img src=x onerror=\"document.title='ran'\"> & {{ 1 }} 模型"


def measured(row, column, size, seconds, **more):
    figures = {"artifact_bytes": size, "timing": timing(seconds), "accuracy": Accuracy(0, 0.1, 90)}
    return cell(row, column, **figures | more)


GPU = Placement("SwiftShader", True, True, 0.9, (Fallback("GATHER", 2, "net.py:9"),), "litert 2.3")
RESULTS = run_of(
    measured("alpha", "onnx", 9000, 1e-3),
    measured("alpha", "litert@gpu", 8000, 1e-6, placement=GPU, caveats=(Caveat("new", "Warm."),)),
    measured("alpha", "onnx+int8", 2000, 2e-3),
    measured("beta", "onnx", 1000, 3e-3),
    cell("beta", "litert@gpu", "crash", message="Boom."),
    cell(
        "beta",
        "onnx+int8",
        "mismatch",
        message="It differs.",
        findings=(Finding("The gather is wrong.", (Culprit("gather", source="net.py:31"),)),),
        worst_elements=(Element("output", (2, 3), "0.5", "nan"),),
    ),
    measured("gamma", "onnx", 50000, 5e-3),
    gate=Gate(
        False, "b.toml", (Change(ChangeKind.NEW_FAILURE, "beta", "litert@gpu", "So.", True),)
    ),
)


def hostile():
    more = {
        "message": MARKUP,
        "traceback": MARKUP,
        "notes": (MARKUP,),
        "log": "javascript:alert(1)",
        "artifact": "//host/x",
        "findings": (Finding(MARKUP, (Culprit(*[MARKUP] * 4),), "data:text/html,x"),),
        "artifact_bytes": 5,
        "accuracy": Accuracy(float("nan"), float("inf"), -1e308),
    }
    gate = Gate(
        False, MARKUP, (Change(ChangeKind.NEW_FAILURE, *[MARKUP] * 3, True),), (), (MARKUP,)
    )
    results = run_of(cell(MARKUP, MARKUP, "run_error", **more), libraries={MARKUP: MARKUP})
    return replace(results, gate=gate, complete=False, incomplete_reason=MARKUP)


@pytest.mark.quick
def test_the_file_names_no_host_and_no_text_can_leave_its_element():
    assert not re.search(r"https?:|src=|url\(|@import", render(RESULTS))
    text = render(hostile())
    assert (text.count("</script>"), text.count("<!--"), text.count("<img")) == (2, 1, 0)


@pytest.fixture
def opened(browser, tmp_path):
    """Opens a run's page. It must raise nothing, break no policy, and fetch nothing but itself."""
    page, path, events = browser.new_page(), tmp_path / "page.html", []
    page.on("request", lambda request: events.append(request.url))
    for name in ("console", "pageerror"):
        page.on(name, events.append)

    def open_page(results):
        path.write_text(render(results), "utf-8")
        page.goto(path.as_uri())
        return page

    yield open_page
    page.close()
    assert events == [path.as_uri()]


def models(page):
    return page.locator("#matrix tbody th").all_text_contents()


def points(page):
    return sorted(page.locator("#chart [role] title").all_text_contents())


def focused(page):
    return page.locator(":focus").evaluate("node => node.ariaLabel ?? node.textContent")


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


@pytest.mark.slow
def test_it_filters_and_sorts(opened):
    page = opened(RESULTS)
    heads = page.locator("#matrix thead th").all_text_contents()
    assert heads[:5] == ["ONNX", "LiteRT", "float", "int8", "float"]
    assert models(page) == ["beta", "alpha", "gamma"]
    for kind, rows in (("no", ["beta"]), ("caveat", ["alpha"]), ("changed", ["beta"])):
        page.select_option("[name=kind]", kind)
        assert models(page) == rows
    page.click("text=Clear")
    page.wait_for_selector("text=9 cells in 3 models")
    page.fill("[name=text]", "NET.py:31 gather")
    assert page.text_content("#count") == "1 cell in 1 model"
    page.fill("[name=text]", "")
    page.select_option("[name=format]", "LiteRT")
    assert page.locator("#matrix th[scope=col]").all_text_contents()[4:] == ["litert@gpu"]
    page.select_option("[name=format]", "")

    page.select_option("[name=measure]", "size")
    for rows in (["beta", "alpha", "gamma"], ["gamma", "alpha", "beta"]):
        page.get_by_role("button", name=re.compile(r"^onnx\W*$")).click()
        assert models(page) == rows
    assert page.get_by_label("gamma with onnx: YES").text_content() == "50 kB"
    page.locator("li", has_text="Boom.").get_by_role("button").click()
    assert (models(page), focused(page)) == (["beta"], "beta with litert@gpu: NO, changed")


@pytest.mark.slow
def test_by_keyboard_alone(opened):
    page = opened(RESULTS)
    press(page, "/", *["Tab"] * 5, "Enter")
    assert (focused(page), models(page)) == ("Model", ["alpha", "beta", "gamma"])
    press(page, "PageDown", "ArrowUp", "End", "ArrowLeft")
    assert focused(page) == "beta with onnx+int8: NO"
    press(page, "Enter")
    shown = page.inner_text("dialog")
    command = "jaxcross --examples=beta --converters=onnx+int8"
    for fact in ("It differs.", "net.py:31", "[2, 3]\t0.5\tnan", command):
        assert fact in shown
    press(page, "Tab", "Enter")
    assert page.evaluate("getSelection().toString()").strip() == command
    press(page, "Escape")
    assert (page.is_visible("dialog"), focused(page)) == (False, "beta with onnx+int8: NO")
    press(page, "Tab")
    assert focused(page) == "Show 1 cell"
    press(page, "Shift+Tab", "Home", "Enter")
    assert page.locator("#plotted:focus option:checked").text_content() == "beta"


@pytest.mark.slow
def test_the_plots_and_a_software_adapter(opened):
    page = opened(RESULTS)
    page.select_option("#plotted", label="alpha")
    assert points(page) == [
        "alpha with litert@gpu: 8 kB, 90 dB",
        "alpha with onnx+int8: 2 kB, 90 dB",
        "alpha with onnx: 9 kB, 90 dB",
    ]
    page.select_option("[name=against]", "latency")
    assert points(page) == ["alpha with onnx+int8: 2 kB, 2 ms", "alpha with onnx: 9 kB, 1 ms"]
    assert "1 cell (alpha with litert@gpu)" in page.text_content("#unplotted")
    slow, fast = (each.bounding_box() for each in page.locator("circle").all())
    assert slow["x"] < fast["x"]
    assert slow["y"] < fast["y"]
    assert page.locator("tr", has_text="alpha").locator(".lead").last.text_content() == "1 ms onnx"
    page.click("td.caveat button")
    shown = page.inner_text("dialog")
    for fact in ("Caveat: new", "Warm.", "SwiftShader", "90%", "GATHER\t2\tnet.py:9", "litert 2.3"):
        assert fact in shown
    assert "Latency" not in shown


@pytest.mark.slow
def test_text_stays_text(opened):
    page = opened(hostile())
    assert models(page) == [MARKUP]
    page.click("td.no button")
    assert page.locator("dialog pre").first.text_content() == MARKUP
    assert (page.locator("img").count(), page.title() == "ran") == (0, False)
    targets = page.locator("a").evaluate_all("links => links.map(a => a.protocol + a.host)")
    assert set(targets) == {"file:"}


@pytest.mark.slow
def test_a_run_without_cells(opened):
    assert opened(Results()).text_content("#count") == "0 cells in 0 models"


@pytest.mark.slow
def test_many_models_come_by_the_page_and_all_are_searched(opened):
    page = opened(run_of(*(cell(f"net{row}") for row in range(450))))
    assert len(models(page)) == 100
    page.fill("[name=text]", "net449")
    assert models(page) == ["net449"]
    page.fill("[name=text]", "")
    page.click("#more")
    assert (len(models(page)), focused(page), page.is_visible("#more")) == (450, "net100", False)
