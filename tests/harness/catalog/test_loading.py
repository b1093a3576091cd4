import pytest

from tests.harness.planted import HEADER
from tests.support import ROOT, jaxcross, write

EXAMPLE = "import jaxcross\n@jaxcross.example('my/a')\ndef a():\n    raise RuntimeError('built')\n"


@pytest.mark.parametrize(
    ("source", "argument", "words"),
    [
        (None, "models.py", "models.py does not exist"),
        (None, "https://example.com/models.py", "is a URL"),
        ("x = 1\ndef broken(:\n", "models.py", "models.py:2: SyntaxError"),
        ("\n\nimport no_such_module\n", "models.py", "models.py:3: ModuleNotFoundError"),
        ("import sys\nsys.exit(0)\n", "models.py", "models.py:2: SystemExit"),
        ("import os\nos.abort()\n", "models.py", "SIGABRT"),
        ("def build(): ...\n", "models.py:biuld", "has no function biuld. Did you mean build?"),
        ("def build(): ...\n", "models.py", "registers no example"),
        (EXAMPLE * 2, "models.py", "models.py:6: ValueError: The example name 'my/a' is taken"),
    ],
)
def test_a_file_that_cannot_be_loaded_gets_its_line_and_cause(tmp_path, source, argument, words):
    if source:
        write(tmp_path / "models.py", source)
    done = jaxcross(f"--harness_file={argument}", cwd=tmp_path)
    assert done.returncode == 2
    assert words in done.stderr
    assert "Traceback" not in done.stderr
    assert not done.output_dir.exists()


def test_listing_builds_nothing_and_reads_a_file_as_windows_saves_it(tmp_path):
    (tmp_path / "My Models.PY").write_bytes(EXAMPLE.replace("\n", "\r\n").encode("utf-8-sig"))
    done = jaxcross("list", "--harness_file=My Models.PY", cwd=tmp_path)
    assert done.stdout.startswith("Examples:\n  my/a\n\n")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["My Models.PY"]


def test_each_file_gets_its_own_neighbours(tmp_path):
    for team, width in (("one", 3), ("two", 5)):
        write(tmp_path / team / "sizes.py", f"WIDTH = {width}")
        write(
            tmp_path / team / f"{team}.py",
            """
            import numpy as np, jaxcross, sizes
            def build():
                import sizes as late
                weights = np.ones((sizes.WIDTH, late.WIDTH), np.float32)
                return jaxcross.ModelHarness(lambda w, x: w * x, weights, [2.0])
            """,
        )
    files = ["--harness_file=one/one.py:build", "--harness_file=two/two.py:build"]
    done = jaxcross(*files, "--converters=stablehlo", "--jobs=1", "--nocache", cwd=tmp_path)
    assert set(done.statuses.values()) == {"pass"}
    sizes = {row["name"]: row["weight_bytes"] for row in done.results["examples"]}
    assert sizes == {"one/build": 36, "two/build": 100}


def test_installed_plugins_are_found_and_a_broken_one_costs_only_itself(tmp_path):
    write(tmp_path / "site/good.py", HEADER, "add('theirs/model')")
    write(tmp_path / "site/bad.py", "raise OSError('no licence server')")
    write(tmp_path / "site/good-1.dist-info/METADATA", "Name: good\nVersion: 1\n")
    entry_points = "[jaxcross.plugins]\ntheirs = good:Exported\nbad = bad\n"
    write(tmp_path / "site/good-1.dist-info/entry_points.txt", entry_points)
    flags = ["--examples=theirs/*", "--converters=theirs", "--jobs=1", "--nocache"]
    path = f"{tmp_path / 'site'}:{ROOT}"
    done = jaxcross(*flags, cwd=tmp_path, env={"PYTHONPATH": path})
    assert done.statuses == {("theirs/model", "theirs"): "pass"}
    assert "no licence server" in done.stderr


def test_a_plugin_cannot_take_the_former_name_of_a_column(tmp_path):
    source = "jaxcross.converter('openvino')(type('Mine', (Exported,), {}))"
    write(tmp_path / "h.py", HEADER, source)
    done = jaxcross("list", "--harness_file=h.py", cwd=tmp_path)
    assert done.returncode == 2
    assert "'openvino' is the former name of onnx@openvino" in done.stderr
