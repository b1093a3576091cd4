"""Running the real command, as a user does."""

import json
import os
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parent.parent
COMMAND = [sys.executable, "-m", "jaxcross"]


@dataclass
class Finished:
    returncode: int
    stdout: str
    stderr: str
    cwd: Path

    @property
    def output_dir(self):
        return self.cwd / "jaxcross-report"

    @property
    def results(self):
        return json.loads((self.output_dir / "results.json").read_text())

    @property
    def cells(self):
        """By (example, converter)."""
        return {(cell["example"], cell["converter"]): cell for cell in self.results["cells"]}

    @property
    def statuses(self):
        return {place: cell["status"] for place, cell in self.cells.items()}


def jaxcross(*args, cwd, env=None):
    """Runs the command in a folder. Nothing that it does may end in a traceback."""
    done = subprocess.run(
        [*COMMAND, *map(str, args)],
        cwd=cwd,
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode != 3, done.stderr
    return Finished(done.returncode, done.stdout, done.stderr, Path(cwd))


def write(path, *parts):
    """Writes indented pieces of source to a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(textwrap.dedent(part) for part in parts))
    return path


def wait_for(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "The condition never held."
        time.sleep(0.05)
    return value
