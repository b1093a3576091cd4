"""A report as a colleague gets it: by a link, from a server that lists no folders, on a phone."""

import functools
import http.server
import threading
from dataclasses import replace
from urllib.parse import urljoin
from urllib.request import ProxyHandler, build_opener

import pytest

from jaxcross.reports.files import write_atomically
from jaxcross.reports.folder import Part, fill_folder
from jaxcross.reports.kept import KeptFiles
from jaxcross.reports.results import (
    Accuracy,
    Caveat,
    Culprit,
    Finding,
    LineTime,
    MetricResult,
    SlowCall,
)
from jaxcross.reports.store import HTML_FILE, REPORT_FILE, RESULTS_FILE
from tests.reports.samples import DOZEN, Page, cell, run_of

FILES = [
    "artifacts/net a/onnx/dtypes.json",
    "artifacts/net a/onnx/model.onnx",
    "artifacts/net a/tensorflow/saved_model.pb",
    "artifacts/net a/tensorflow/variables/variables #1.index",
    "logs/a.log",
    "repro/a/data.npz",
    "repro/a/repro.py",
]
LINE = "a_module_with_a_long_name.py:31 via flax/linen/normalization.py:287"


def exact(row, column, size, **more):
    return cell(row, column, artifact_bytes=size, accuracy=Accuracy(0, 0, 300), **more)


def lossy(column, size, snr, value):
    accuracy, metric = (
        Accuracy(1, 900, snr, min_snr_db=20),
        MetricResult("top-1", 0.9, value, 0.8, 99),
    )
    return cell("scored", column, artifact_bytes=size, accuracy=accuracy, metric=metric)


GATHER = Culprit("gather", "f32[128,256,64] i32[4096,1] -> f32[4096,256,64]", LINE, "Net/Block_0")
FINDINGS = Finding("It is refused.", (GATHER,), "repro/a/repro.py"), Finding("So is the sort.")
SLOW = {"slow": (SlowCall("", 0.1, 0.01),), "profile": (LineTime("net.py:7", 0.8, ("TopK",)),)}
RESULTS = run_of(
    exact("net a", "onnx", 4000, artifact="artifacts/net a/onnx", **SLOW),
    exact("net a", "onnx@openvino", 4000, artifact="artifacts/gone", log="logs/gone.log"),
    exact("net a", "tensorflow", 9000, artifact="artifacts/net a/tensorflow"),
    cell("net a", "litert+int8", artifact_bytes=1000, accuracy=Accuracy(1, 900, 38, min_snr_db=20)),
    cell("net a", "iree", "convert_error", message="No.", findings=FINDINGS, log="logs/a.log"),
    *(exact("wide", column, 5000) for column in DOZEN if column not in ("tfjs", "onnx")),
    exact("wide", "onnx", 5000, caveats=(Caveat("probe", "On zeros."), Caveat("branch", "Unrun."))),
    cell("wide", "tfjs", "crash", message="Boom."),
    lossy("litert+int8", 1000, 25, 0.85),
    lossy("litert+fp16", 2000, 60, 0.89),
)


class Bucket(http.server.SimpleHTTPRequestHandler):
    def list_directory(self, path):
        self.send_error(404)

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """The address of the folder of a report that was moved there from a run's own."""
    run, bucket = tmp_path_factory.mktemp("run"), tmp_path_factory.mktemp("bucket")
    for name in FILES:
        write_atomically(run / name, name)
    fill_folder(bucket / "report", RESULTS, [Part(run / RESULTS_FILE, RESULTS)])
    handler = functools.partial(Bucket, directory=bucket)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/report/"
        server.shutdown()


@pytest.fixture(scope="module")
def tab(browser):
    return browser.new_page()


@pytest.fixture
def page(tab, served):
    errors = []
    tab.on("pageerror", lambda error: errors.append(error))
    tab.set_viewport_size({"width": 1280, "height": 800})
    tab.goto("about:blank")
    tab.goto(f"{served}{HTML_FILE}?signature=1")
    yield tab
    assert not errors


def fetched(served, links):
    """What each link gives. One that is broken raises."""
    opener, files = build_opener(ProxyHandler({})), {link for link in links if link[0] != "#"}
    return {opener.open(urljoin(served, link)).read().decode() for link in files}


def view(page):
    """What the controls say, and what the page shows."""
    return page.evaluate(
        """() => ({
          controls: [...document.querySelectorAll("form [name]")].map((each) => each.value),
          texts: ["#matrix", "#count", "#to-do", "#chart", "dialog[open]", "#cause:not([hidden])"]
            .map((part) => document.querySelector(part)?.textContent),
        })"""
    )


def choose(page, place):
    return page.locator(f'#matrix [aria-label^="{place}:"]')


def test_the_markdown_links_each_file_and_nothing_that_is_missing(served):
    (text,) = fetched(served, [REPORT_FILE])
    shown = Page(text)
    assert set(FILES) <= fetched(served, shown.attributes("a", "href"))
    assert {"model.onnx", "variables/variables #1.index", "data.npz"} <= set(shown.texts("a"))
    assert shown.rows("Example", "Converter", "Source line")[0]["Share of a call"] == "80%"
    assert "with the reproducer. The cell has 1 further cause." in shown.text
    assert "(1 of 2 causes)" in shown.text


def test_an_old_run_that_lists_no_files_still_links_its_logs():
    assert KeptFiles(RESULTS).under("logs/a.log") == [("a.log", "logs/a.log")]
    assert not KeptFiles(replace(RESULTS, written_files=())).under("logs/a.log")


@pytest.mark.slow
def test_every_link_of_every_cell_leads_to_a_file(page, served):
    links = page.evaluate(
        """() => [...document.querySelectorAll("#matrix td button")].flatMap((button) => {
          button.click();
          return [...document.querySelectorAll("a")].map((a) => a.getAttribute("href"));
        })"""
    )
    assert set(FILES) <= fetched(served, links)
    page.keyboard.press("Escape")
    choose(page, "net a with iree").click()
    with page.expect_download() as download:
        page.click("text=data.npz")
    assert download.value.suggested_filename == "data.npz"


@pytest.mark.slow
def test_a_link_reload_and_back_keep_the_view(page):
    steps = [
        lambda: page.locator("[name=text]").press_sequentially("ne"),
        lambda: page.select_option("[name=kind]", "yes"),
        lambda: page.select_option("[name=measure]", "size"),
        lambda: page.click("thead >> text=Model"),
        lambda: page.click("thead >> text=Model"),
        lambda: choose(page, "net a with onnx").click(),
    ]
    seen = [view(page)]
    for step in steps:
        step()
        seen.append(view(page))
    address = page.url
    assert "?signature=1#" in address
    assert "net.py:7" in seen[-1]["texts"][4]
    page.reload()
    assert view(page) == seen[-1]
    page.click("text=model.onnx", trial=True)
    page.goto("about:blank")
    for earlier in reversed(seen):
        page.go_back()
        assert view(page) == earlier
    page.goto("about:blank")
    page.goto(address)
    assert view(page) == seen[-1]
    page.keyboard.press("Escape")
    page.click("header >> text=Plots")
    page.reload()
    assert view(page) == seen[-2]
    page.goto(address.partition("#")[0] + "#kind=x&cause=99&sort=x&against=x&rows=x&model=x&plot=x")
    assert view(page) == seen[0]


@pytest.mark.slow
def test_the_best_file_the_advice_and_find_follow_the_filter(page):
    smallest = page.locator("tr", has_text="net a").locator(".lead")
    assert smallest.text_content() == "1 kB litert+int8, lossy"
    page.select_option("[name=format]", "ONNX")
    assert smallest.text_content() == "4 kB onnx"
    assert page.locator(".causes samp").all_text_contents() == ["On zeros.", "Unrun."]
    page.locator("li", has_text="Unrun.").get_by_role("button").click()
    assert page.text_content("#cause") == "Cause: onnx has a caveat on wide ✕"
    assert page.text_content("#count") == "1 cell in 1 model"
    page.click("#cause")
    assert page.input_value("[name=format]") == "ONNX"
    assert not page.is_visible("#cause")
    page.click("text=Clear")
    counts = {"NO": 2, "yes?": 1, "lossy": 3, "slow": 1, "cannot convert": 1, "Rewrite": 1}
    for words, count in (counts | {"convert error": 1, "TopK": 1, "Where the time": 1}).items():
        page.fill("[name=text]", words)
        assert page.text_content("#count").startswith(f"{count} cell"), words
    page.fill("[name=text]", "lossy")
    choose(page, "net a with litert+int8").click()
    assert "of 38 dB reaches the floor of 20 dB" in page.inner_text("dialog")


@pytest.mark.slow
def test_each_point_can_be_chosen_and_none_is_dropped_unsaid(page):
    assert page.locator("circle").count() == 17
    assert "19 cells (" in page.text_content("#unplotted")
    page.select_option("#plotted", "wide")
    covered = page.locator("circle, #chart [role] text").evaluate_all(
        """(parts) => parts.filter((part) => {
          part.scrollIntoView();
          const { x, y, width, height } = part.getBoundingClientRect();
          return document.elementFromPoint(x + width / 2, y + height / 2) !== part;
        }).length"""
    )
    assert (covered, page.locator("circle").count()) == (0, 11)
    page.locator("#chart [role]:has(.caveat)").press("Enter")
    page.wait_for_selector("dialog >> text=wide with onnx")
    page.click("#close")
    page.click("circle.caveat")
    page.click("#close")
    page.fill("[name=text]", "scored")
    ticks = page.locator("#chart svg > g > text").all_text_contents()
    assert {"top-1", "limit", "0.86", "2 kB"} <= set(ticks)
    assert "5 kB" not in ticks


@pytest.mark.slow
def test_only_a_plain_click_on_the_backdrop_closes_a_cell(page):
    choose(page, "wide with iree").dblclick()
    assert page.is_visible("dialog")
    page.hover("#cell-title")
    page.mouse.down()
    page.mouse.move(3, 3)
    page.mouse.up()
    page.dblclick("#cell-title")
    assert page.is_visible("dialog")
    page.mouse.click(3, 3)
    assert not page.is_visible("dialog")


_LEAST_CONTRAST = """() => {
  const channels = (colour) => colour.match(/[\\d.]+/g).map(Number);
  const linear = (c) => ((c /= 255) <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4);
  const light = ([r, g, b]) => 0.2126 * linear(r) + 0.7152 * linear(g) + 0.0722 * linear(b) + 0.05;
  const style = getComputedStyle;
  const above = (node) => (node ? [node, ...above(node.parentElement)] : []);
  const hasText = (node) => [...node.childNodes].some((c) => c.nodeType === 3 && c.data.trim());
  const texts = [...document.querySelectorAll("body *")].filter((n) => n.checkVisibility());
  return Math.min(...texts.filter(hasText).map((node) => {
    if (above(node).some((each) => style(each).opacity < 1)) return 0;
    const back = above(node).map((n) => channels(style(n).backgroundColor)).find((c) => !(3 in c));
    const ink = channels(style(node)[node.ownerSVGElement ? "fill" : "color"]);
    const [a, b] = [light(back), light(ink)];
    return Math.max(a / b, b / a);
  }));
}"""


@pytest.mark.slow
def test_on_a_phone_nothing_lies_to_the_side_and_dimmed_text_can_be_read(page):
    page.set_viewport_size({"width": 390, "height": 800})
    page.select_option("[name=kind]", "yes")
    assert page.locator(".unmatched").count()
    for scheme in ("dark", "light"):
        page.emulate_media(color_scheme=scheme)
        assert page.evaluate(_LEAST_CONTRAST) >= 4.5
    page.click("text=Clear")
    choose(page, "net a with iree").click()
    assert page.locator("dialog td", has_text=LINE).is_visible()
    rightmost = "(all) => Math.max(...all.map((each) => each.getBoundingClientRect().right))"
    assert page.locator("body *").evaluate_all(rightmost) <= 390
