"""Starting TensorFlow.js in Node, and the browser."""

from __future__ import annotations

import json
import os
import shutil
from pathlib import Path

from jaxcross.converters.backends import UnavailableError
from jaxcross.converters.runtimes.remote.npm import NpmPackages
from jaxcross.converters.runtimes.remote.server import Server, warm

FOLDER = Path(__file__).parent
NODE_PACKAGES = NpmPackages(FOLDER / "tfjs", "TensorFlow.js", "90 MB", 18)
BROWSER_PACKAGES = NpmPackages(FOLDER, "the browser's runtimes", "330 MB", 20)

CHROMIUM_VARIABLE = "JAXCROSS_CHROMIUM"
CHROMIUMS = (
    "chromium",
    "chromium-browser",
    "google-chrome",
    "google-chrome-stable",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
)


def chromium() -> str | None:
    """The browser's program, if there is one."""
    chosen = os.environ.get(CHROMIUM_VARIABLE, "").strip()
    names = [os.path.expanduser(chosen)] if chosen else CHROMIUMS
    return next((str(Path(path).absolute()) for path in map(shutil.which, names) if path), None)


def no_chromium() -> str | None:
    """Why there is no browser, with the remedy."""
    if chromium():
        return None
    if chosen := os.environ.get(CHROMIUM_VARIABLE, "").strip():
        return f"{CHROMIUM_VARIABLE} is {chosen}, which is no program. Give it Chromium's path."
    return (
        "Chromium is not on the PATH. Install it (apt install chromium), or set "
        f"{CHROMIUM_VARIABLE} to its path."
    )


def import_map(modules: str, *libraries: str) -> dict[str, dict[str, str]]:
    """Where a page finds the libraries under this address. Node's own modules are left empty."""
    listed = json.loads((FOLDER / "imports.json").read_text())
    files = {
        name: file for library in libraries or listed for name, file in listed[library].items()
    }
    empty = "data:text/javascript,export default {}"
    return {"imports": {name: modules + file if file else empty for name, file in files.items()}}


def node() -> Server:
    """The warm Node process."""
    script = FOLDER / "node_server.js"
    return warm(script, lambda: Server("Node", ["node", script, NODE_PACKAGES.installed()]))


def browser() -> Server:
    """The warm process that drives the browser."""

    def start() -> Server:
        if not program:
            raise UnavailableError(no_chromium())
        imports = json.dumps(import_map("../node_modules/"))
        command = ["node", script, BROWSER_PACKAGES.installed(), program, imports]
        return Server("The browser's driver", list(map(str, command)))

    script, program = FOLDER / "browser_server.js", chromium()
    return warm((script, program), start)
