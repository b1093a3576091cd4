import os
import signal
import subprocess

import psutil
import pytest

from tests.harness.matrix.direct import HEADER
from tests.support import COMMAND, Finished, jaxcross, wait_for, write

SOURCE = """
import subprocess, tempfile

@jaxcross.converter("slow")
class Slow(Direct):
    def convert(self, program, artifact_dir):
        if program.name == "second" and not os.path.exists("hanging"):
            tempfile.mkstemp()
            helper = subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True)
            pathlib.Path("pids").write_text(f"{os.getpid()} {helper.pid}")
            os.rename("pids", "hanging")
            time.sleep(1000)
        super().convert(program, artifact_dir)

add("first", lambda w, x: -x)
add("second", lambda w, x: -x)
"""
FLAGS = ["--harness_file=models.py", "--converters=slow", "--jobs=1", "--cache_dir=cache"]


def stopped_by(number, folder):
    write(folder / "models.py", HEADER, SOURCE)
    (folder / "tmp").mkdir()
    env = {**os.environ, "TMPDIR": str(folder / "tmp")}
    with subprocess.Popen([*COMMAND, *FLAGS], cwd=folder, env=env) as process:
        try:
            wait_for((folder / "hanging").exists)
            family = psutil.Process(process.pid).children(recursive=True)
        finally:
            process.send_signal(number)
    assert {p.pid for p in family} >= set(map(int, (folder / "hanging").read_text().split()))
    wait_for(lambda: not any(map(running, family)), seconds=20)
    return Finished(process.returncode, "", "", folder)


def running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_writes_what_is_finished_and_leaves_nothing(tmp_path, number):
    done = stopped_by(number, tmp_path)
    assert done.returncode == 130
    assert done.statuses == {("first", "slow"): "pass"}
    assert done.results["complete"] is False
    assert "Interrupted" in (done.output_dir / "convert_models_results.md").read_text()
    assert not list((tmp_path / "tmp").iterdir())


def test_a_killed_run_resumes_and_its_files_are_swept_up(tmp_path):
    stopped_by(signal.SIGKILL, tmp_path)
    assert list((tmp_path / "tmp").iterdir())
    done = jaxcross(
        *FLAGS, "--nowrite_markdown", cwd=tmp_path, env={"TMPDIR": str(tmp_path / "tmp")}
    )
    assert [(c["status"], bool(c.get("cached"))) for c in done.results["cells"]] == [
        ("pass", True),
        ("pass", False),
    ]
    assert not list((tmp_path / "tmp").iterdir())
