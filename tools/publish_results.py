"""Copies a report into docs/results/, with this machine's folders cut from its paths.

Usage: python tools/publish_results.py REPORT_FOLDER DESTINATION
"""

import re
import sys
from pathlib import Path

_TEXT = {".csv", ".json", ".log", ".md", ".py", ".svg"}
# The start of an absolute path, up to a library's folder, jaxcross's package or a run's scratch.
_FOLDERS = re.compile(
    r"(?:/[\w.+-]+)*/"
    r"(?:site-packages/|(?=python3\.\d+/)|(?=jaxcross/)|jaxcross-run-\w+/|(?=\.venv[\w-]*/bin/))"
)


def main(source: Path, destination: Path) -> None:
    for file in (path for path in source.rglob("*") if path.is_file()):
        target = destination / file.relative_to(source)
        target.parent.mkdir(parents=True, exist_ok=True)
        if file.suffix in _TEXT:
            target.write_text(_FOLDERS.sub("", file.read_text()))
        else:
            target.write_bytes(file.read_bytes())


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
