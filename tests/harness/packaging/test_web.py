"""Web packages in Chromium: their demo pages, and their READMEs' code in two bundlers."""

import contextlib
import os
import re
import signal
import subprocess

import numpy as np
import pytest

from jaxcross.converters.runtimes.web import servers
from tests.harness.packaging.samples import blocks, package, shell
from tests.support import write

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not servers.chromium(), reason="Chromium is not on the PATH."),
]
PATIENCE = 300_000  # In milliseconds.

# A language model whose likeliest token is the one after the last.
COUNTER = """
    import jax
    import jax.numpy as jnp
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    import jaxcross

    WORDS = ["one", "two", "three", "four", "five", "<eos>"]

    def apply(table, tokens):
        x = table[tokens][:, :, None]
        x = x + jax.nn.dot_product_attention(x, x, x, is_causal=True) / 4
        return jnp.roll(x[:, :, 0], 1, -1)

    @jaxcross.example("counter")
    def counter():
        ids = {word: number for number, word in enumerate(WORDS)}
        tokenizer = Tokenizer(models.WordPiece(ids, unk_token="one"))
        tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
        tokenizer.decoder = decoders.WordPiece()
        tokenizer.save("tokenizer.json")
        return jaxcross.LanguageModel(apply, jnp.eye(6), tokenizer="tokenizer.json", max_length=8)
"""
# Serves the application as Vite's dev server does, and as Vite and webpack build it.
BUNDLE = """
    import { promisify } from "node:util";
    import * as vite from "vite";
    import webpack from "webpack";

    const [names, host] = [process.argv.slice(2), "127.0.0.1"];
    await vite.build({ logLevel: "error", build: { rollupOptions: { input: names.map((x) => `${x}.html`) } } });
    const entry = Object.fromEntries(names.map((x) => [x, `./${x}.js`]));
    const output = { path: `${process.cwd()}/webpacked` };
    const stats = await promisify(webpack)({ mode: "production", optimization: { minimize: false }, performance: false, entry, output });
    if (stats.hasErrors() || stats.hasWarnings()) throw new Error(stats.toString("errors-warnings"));
    const servers = [await (await vite.createServer({ logLevel: "error", server: { host } })).listen()];
    for (const outDir of ["dist", "webpacked"]) servers.push(await vite.preview({ build: { outDir }, preview: { host, port: 0 } }));
    console.log(servers.map((server) => server.resolvedUrls.local[0]).join(" "));
"""  # noqa: E501


@pytest.fixture(scope="module")
def packages(tmp_path_factory):
    options = ("channels_first", "integer_io")
    flags = [f"--converter_option=onnx+int8@wasm.{name}=true" for name in options]
    columns = "onnx+int8@wasm,litert@webgpu,tfjs"
    found = package(tmp_path_factory.mktemp("vision"), "vision", columns, *flags)
    for column in ("onnx+int8@wasm", "litert@webgpu"):  # For their demos, with no second install.
        modules = servers.BROWSER_PACKAGES.folder / "node_modules"
        (found[column] / "node_modules").symlink_to(modules)
    return found


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    flags = ["--enable-gpu", "--enable-unsafe-webgpu", "--disable-background-networking"]
    flags.append("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    with api.sync_playwright() as playwright:
        started = playwright.chromium.launch(executable_path=servers.chromium(), args=flags)
        yield started
        started.close()


@pytest.fixture
def page(browser):
    with browser.new_page() as opened:
        opened.set_default_timeout(PATIENCE)
        yield opened


@contextlib.contextmanager
def serving(command, folder):
    """Runs a server, and yields the addresses in the first line that has any."""
    with subprocess.Popen(
        command, cwd=folder, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as server:
        try:
            yield next(filter(None, (re.findall(r"http://\S+", line) for line in server.stdout)))
        finally:
            os.killpg(server.pid, signal.SIGKILL)


@contextlib.contextmanager
def demo(folder, page):
    """Opens a package's demo page, which must agree with JAX."""
    with serving(["node", "serve.js"], folder) as (address,):
        page.goto(address)
        assert page.text_content("[data-done]") == "It agrees with JAX."
        assert re.match(
            r"Loaded in [\d.]+ ms\. Warm median.*: [\d.]+ ms", page.text_content("#times")
        )
        yield


def press(page, button):
    """Presses a button, and returns the error that the page then shows, or else the outputs."""
    page.get_by_role("button", name=button).click()
    page.wait_for_selector("#reset:enabled")
    rows = [row.locator("td").all_text_contents() for row in page.locator("tbody tr:visible").all()]
    return page.text_content("[role=alert]") or {name.split()[0]: rest for name, *rest in rows}


def red_image():
    """A BMP file of one red pixel."""
    header = np.array([58, 0, 54, 40, 1, 1, 24 << 16 | 1, 0, 4, 0, 0, 0, 0], "<u4")
    return {
        "name": "a.bmp",
        "mimeType": "image/bmp",
        "buffer": b"BM" + header.tobytes() + b"\0\0\xff\0",
    }


@pytest.mark.parametrize("column", ["onnx+int8@wasm", "litert@webgpu"])
def test_the_demo_takes_numbers_and_an_image(column, packages, page):
    with demo(packages[column], page):
        assert "Largest difference" in press(page, "Run")["output.logits"][1]
        page.locator("[type=file]").first.set_input_files(red_image())
        ours, theirs = press(page, "Run")["output.mean"]
        red, green, blue = map(float, ours.split()[:3])
        assert (red > 0.5, green, blue) == (True, 0, 0)  # int8 clips red to its calibrated range.
        assert theirs == "JAX was not run on this input."
        page.locator("textarea").last.fill("1 2")
        assert press(page, "Run") == "options.gain: The shape () needs 1 numbers, not 2."
        page.locator("textarea").last.fill("0")
        assert abs(np.float32(press(page, "Run")["output.logits"][0].split()[:12])).max() < 0.5
        assert press(page, "Reset") == {}


def test_the_demo_of_a_language_model_takes_text_and_its_test_can_fail(tmp_path, page):
    (folder,) = package(tmp_path, "counter", "onnx@wasm", models=COUNTER).values()
    shell(blocks(folder, "sh")[1].partition("npm test")[0], folder)
    with demo(folder, page):
        for _ in range(2):
            assert "Largest difference" in press(page, "Run")["output.logits"][1]
        page.fill("#text textarea", "one two")
        press(page, "Generate")
        assert page.text_content("output") == "three four five"
        assert press(page, "Run")["output.logits"][1] == "JAX was not run on this input and state."
        page.fill("#text textarea", "one " * 7)
        assert "past the end of a cache of 8" in press(page, "Generate")
    (folder / "trials/1-output_0.bin").write_bytes(b"")
    assert "It failed: 1-output_0.bin has 0 of its 24 bytes" in shell("! npm test", folder)


RETRY = """async () => {
    const { load, predict } = await import("./index.js");
    const image = { shape: [2, 3, 8, 8], data: new Uint8Array(384) };
    const gain = { shape: [], data: new Uint8Array([9]) };
    const mean = () => predict(image, { gain }).then((y) => y.mean.data[0], (error) => error.message);
    const failed = await mean();
    const calls = [mean(), (image.data.fill(100), mean()), load("gone/").catch((error) => error.message)];
    return [failed, ...(await Promise.all(calls)), await mean()];
}"""  # noqa: E501


def test_a_failed_download_is_named_and_does_not_stick(packages, page):
    folder = packages["onnx+int8@wasm"]
    with serving(["node", "serve.js"], folder) as (address,):
        page.route("**/demo/page.js", lambda route: route.abort())
        page.route("**/*.wasm", lambda route: route.fulfill(status=503), times=1)
        page.goto(address)
        failed, first, second, gone, last = page.evaluate(RETRY)
    assert failed.endswith(f"from {address}runtime/ort-wasm-simd-threaded.wasm: status 503.")
    assert gone == f"Cannot read model.onnx from {address}gone/model.onnx: status 404."
    assert first < second == last


def test_the_readmes_code_runs_as_pasted_in_vite_and_webpack(packages, tmp_path, page):
    app = write(tmp_path / "app/package.json", '{"type": "module"}').parent
    write(app / "bundle.js", BUNDLE)
    (linked, *packed), names = reversed(packages.values()), []
    tarballs = [shell(f"npm pack --silent '{folder}'", app).strip() for folder in packed]
    install = blocks(linked, "sh")[0].replace("FOLDER", f"'{linked}'").strip()
    shell(f"{install} {' '.join(tarballs)} vite@8 webpack@5 --no-audit", app)
    for folder in packages.values():
        (snippet,) = blocks(folder, "js")
        names.append(re.search(r'from "(.*)"', snippet)[1])
        write(app / f"{names[-1]}.js", snippet)
        for place in (app, app / "webpacked"):
            write(
                place / f"{names[-1]}.html", f'<script type="module" src="{names[-1]}.js"></script>'
            )
    errors, fetched = [], set()
    page.on("pageerror", errors.append)
    page.on("request", lambda request: fetched.add(request.url.rpartition("/")[2]))
    with serving(["node", "bundle.js", *names], app) as addresses:
        for url in (f"{address}{name}.html" for address in addresses for name in names):
            with page.expect_console_message(
                lambda said: bool(errors) or "output.mean" in said.text
            ):
                page.goto(url)
            assert not errors
    for build in ("dist", "webpacked"):
        shipped = {file.name for file in (app / build).rglob("*.wasm")}
        assert len(shipped) == len(packages)
        assert shipped <= fetched
