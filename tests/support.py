"""Running the real command, as a user does."""

import contextlib
import io
import json
import os
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from jaxcross.harness.main import main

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


def jaxcross(*args, cwd, env=None, new_process=False):
    """Runs the command in a folder. Nothing that it does may end in a traceback.

    It runs in this process, so that all tests share one fork server. Its workers are still new.
    Pass `new_process` where Python's start matters, as it does for PYTHONPATH and TMPDIR.
    """
    words, env = list(map(str, args)), {name: str(text) for name, text in (env or {}).items()}
    if new_process or env.keys() & {"PYTHONPATH", "TMPDIR"}:
        env = {**os.environ, **env}
        done = subprocess.run(
            [*COMMAND, *words], cwd=cwd, env=env, capture_output=True, text=True, timeout=900
        )
        finished = Finished(done.returncode, done.stdout, done.stderr, Path(cwd))
    else:
        with (
            contextlib.chdir(cwd),
            mock.patch.dict(os.environ, env),
            contextlib.redirect_stdout(io.StringIO()) as stdout,
            contextlib.redirect_stderr(io.StringIO()) as stderr,
        ):
            code = main(words)
        finished = Finished(code, stdout.getvalue(), stderr.getvalue(), Path(cwd))
    assert finished.returncode != 3, finished.stderr
    return finished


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
