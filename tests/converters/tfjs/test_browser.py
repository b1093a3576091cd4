"""examples/browser/, in a real browser."""

import functools
import http.server
import os
import queue
import runpy
import shutil
import subprocess
import threading

import psutil
import pytest

from jaxcross.converters.runtimes.web import servers
from tests.converters.programs import started
from tests.support import ROOT

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--no-proxy-server"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
]
# Frames the example's page, and posts what its status line comes to say.
WATCHER = """<iframe src="index.html"></iframe><script>
const timer = setInterval(() => {
  const line = frames[0].document.querySelector("#status[data-state]");
  if (line) clearInterval(timer), fetch("/", { method: "POST", body: line.textContent });
}, 100);
</script>"""


def status_in_browser(folder, profile):
    said = queue.Queue()

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_POST(self):
            said.put(self.rfile.read(int(self.headers["Content-Length"])).decode())
            self.send_response(204)
            self.end_headers()

    handler = functools.partial(Handler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/watcher.html"
        browser = subprocess.Popen([CHROMIUM, *FLAGS, f"--user-data-dir={profile}", url])
        try:
            return said.get(timeout=180)
        finally:
            helpers = psutil.Process(browser.pid).children(recursive=True)
            browser.terminate()
            browser.wait()
            psutil.wait_procs(helpers, timeout=10)
            server.shutdown()


@pytest.mark.slow
@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on the PATH.")
def test_the_page_agrees_with_jax_and_would_say_if_it_did_not(tmp_path):
    started("tfjs")
    ignored = shutil.ignore_patterns("node_modules", "model")
    site = shutil.copytree(ROOT / "examples/browser", tmp_path / "site", ignore=ignored)
    (site / "node_modules").symlink_to(servers.NODE_PACKAGES.folder / "node_modules")
    (site / "watcher.html").write_text(WATCHER)
    runpy.run_path(str(site / "export.py"), run_name="__main__")
    assert status_in_browser(site, tmp_path / "profile").startswith("Agrees with JAX")

    text = (site / "model/model.json").read_text()
    assert '"op":"Tanh"' in text
    (site / "model/model.json").write_text(text.replace('"op":"Tanh"', '"op":"Sin"'))
    assert status_in_browser(site, tmp_path / "other").startswith("Differs from JAX")
