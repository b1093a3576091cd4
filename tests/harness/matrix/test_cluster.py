"""A real Dask scheduler and real workers, on loopback."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from types import SimpleNamespace

import distributed
import pytest

from tests.harness.matrix.direct import HEADER
from tests.support import jaxcross, wait_for, write

SOURCE = """
import names, psutil

@jaxcross.converter("remote")
class Remote(Direct):
    def convert(self, program, artifact_dir):
        print("converted from", __file__)
        marker = pathlib.Path(os.environ["MARKER"])
        if program.name == "segfault":
            signal.raise_signal(signal.SIGSEGV)
        if program.name == "victim" and not marker.exists():
            dask = next(p for p in psutil.Process().parents() if "dask" in p.cmdline())
            marker.with_suffix(".new").write_text(str(dask.pid))
            marker.with_suffix(".new").rename(marker)
            time.sleep(1000)
        super().convert(program, artifact_dir)

for name in names.NAMES:
    add(name, lambda w, x: -x)
"""
NAMES = ["a", "segfault", "victim", "c"]


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("cluster")


@pytest.fixture(scope="module")
def cluster(home):
    """A scheduler's address, and a function that starts workers until two are alive."""
    env = {**os.environ, "MARKER": str(home / "marker"), "TMPDIR": str(home)}
    local = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
    local.append("--scheduler-file=scheduler.json")
    workers = []
    with contextlib.ExitStack() as stack:

        def start(*words):
            command = [sys.executable, "-m", "dask", *words, *local]
            process = stack.enter_context(subprocess.Popen(command, cwd=home, env=env))
            stack.callback(process.kill)
            return process

        def fill_up():
            workers[:] = [worker for worker in workers if worker.poll() is None]
            while len(workers) < 2:
                workers.append(start("worker", "--nthreads=1", "--no-nanny"))

        def address():
            with contextlib.suppress(OSError, ValueError):
                return json.loads((home / "scheduler.json").read_text())["address"]

        start("scheduler", "--port=0")
        yield SimpleNamespace(address=wait_for(address), fill_up=fill_up)


def kill_the_marked_worker(marker):
    wait_for(marker.exists)
    os.kill(int(marker.read_text()), signal.SIGKILL)


def test_workers_that_have_different_modules_make_no_whole_run(tmp_path, cluster):
    source = """
        import importlib, tempfile
        # Stands for a module that is not shipped, and that each machine has in its own version.
        path = pathlib.Path(tempfile.mkdtemp(dir=FOLDER), "site_layers.py")
        path.write_text(f"MACHINE = {os.getppid()}")
        sys.path.append(str(path.parent))
        importlib.import_module("site_layers")

        def after_the_other_starts(name):
            pathlib.Path(FOLDER, name).touch()
            while not all(pathlib.Path(FOLDER, each).exists() for each in "ab"):
                time.sleep(0.05)
            return jaxcross.ModelHarness(lambda _, x: -x, None, [X])

        jaxcross.example("a")(lambda: after_the_other_starts("a"))
        jaxcross.example("b")(lambda: after_the_other_starts("b"))
    """
    write(tmp_path / "client/models.py", HEADER, f"FOLDER = {str(tmp_path)!r}", source)
    cluster.fill_up()
    with distributed.Client(cluster.address, set_as_default=False) as client:
        client.wait_for_workers(2)
    flags = ["--harness_file=models.py", "--converters=stablehlo", "--fail_on_error"]
    done = jaxcross(*flags, f"--scheduler={cluster.address}", cwd=tmp_path / "client")
    assert done.returncode == 1
    assert "differ in the code of site_layers.py" in done.results["incomplete_reason"]


def test_no_cell_is_lost_or_doubled_when_a_worker_is_killed(tmp_path, home, cluster):
    client = tmp_path / "client"
    write(client / "models.py", HEADER, SOURCE)
    write(client / "names.py", f"NAMES = {NAMES}")
    flags = ["--harness_file=models.py", "--converters=remote", "--nocache", "--keep_artifacts"]
    cluster.fill_up()
    killer = threading.Thread(target=kill_the_marked_worker, args=[home / "marker"], daemon=True)
    killer.start()
    done = jaxcross(*flags, f"--scheduler={cluster.address}", cwd=client)
    assert (home / "marker").exists(), done.stderr
    cells = done.results["cells"]
    assert [(c["example"], c["status"]) for c in cells] == [
        (name, "crash" if name == "segfault" else "pass") for name in NAMES
    ]
    assert f"converted from {home}" in (done.output_dir / cells[0]["log"]).read_text()
    assert (done.output_dir / cells[0]["artifact"] / "model.bin").exists()
    assert done.results["complete"], done.results["incomplete_reason"]
    assert all(row["signature"]["outputs"] for row in done.results["examples"])


@pytest.mark.slow
def test_a_scheduler_that_does_not_answer_is_wrong_use(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        done = jaxcross("--examples=flax/cnn", f"--scheduler={address}", cwd=tmp_path)
    assert done.returncode == 2
    assert "Cannot reach a Dask scheduler" in done.stderr
