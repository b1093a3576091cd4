import json
import subprocess
import sys

import pytest

from jaxcross.harness.cli import package
from tests.reports.samples import doubted
from tests.support import jaxcross, write

HARNESS = """
    from pathlib import Path
    import jaxcross, numpy as np
    from layers import scale

    @jaxcross.example("../my $(net)", polymorphic_shapes=[["(b,)"]])
    def net():
        weight = np.float32(Path(__file__).with_name("weight.txt").read_text())
        inputs = [{"x": np.arange(3, dtype=np.float32)}]
        return jaxcross.ModelHarness(scale, weight, inputs, rtol=1e-4)

    @jaxcross.converter("scaler")
    class Scaler(jaxcross.Converter):
        package_template = Path(__file__).with_name("template")

        def convert(self, program, artifact_dir):
            # Right in the static row only.
            np.save(artifact_dir / "w.npy", program.weights[0] + program.is_symbolic)

        def load(self, artifact_dir):
            return lambda inputs: [inputs[0] * np.load(artifact_dir / "w.npy")]
"""
RUNTIME = """
    import numpy as np
    def load(folder):
        return lambda inputs: [inputs[0] * np.load(folder / "w.npy")]
"""


def test_packages_what_passes_refuses_the_rest_and_ships_the_check(tmp_path):
    code = tmp_path / "code"
    write(code / "h.py", HARNESS)
    write(code / "layers.py", "def scale(w, batch): return {'y': w * batch['x']}  # draft")
    write(code / "test_layers.py", "import layers")
    write(code / "weight.txt", "2.5")
    write(code / "template/runtime.py", RUNTIME)
    flags = ["--harness_file=code/h.py", "--converters=scaler", "--jobs=1", "--trials=2"]
    extras = ["--with_source", "--include=code/weight.txt", "--replace=draft=final"]
    done = jaxcross("package", *flags, *extras, cwd=tmp_path)
    assert done.returncode == 1
    assert "Refused ../my $(net)_[(b)] with scaler: mismatch." in done.stdout
    package, source = sorted((tmp_path / "jaxcross-packages").iterdir())
    assert len(json.loads((package / "trials/trials.json").read_text())) == 2
    subprocess.run([sys.executable, "-m", "unittest", "test_replay"], cwd=package, check=True)

    assert sorted(path.name for path in source.glob("*.py")) == [
        "h.py",
        "layers.py",
        "test_check.py",
    ]
    assert (source / "layers.py").read_text().endswith("# final")
    assert [cell[2] for cell in json.loads((source / "expected.json").read_text())] == [
        "pass",
        "mismatch",
    ]
    code.rename(tmp_path / "gone")
    moved = source.rename(tmp_path / "else where")
    subprocess.run([sys.executable, "-m", "unittest", "test_check"], cwd=moved, check=True)


def test_a_cell_with_a_caveat_is_refused_on_request(tmp_path, capsys):
    assert not package._package(None, doubted(), None, tmp_path / "p", fail_on_caveat=True)
    assert capsys.readouterr().out.splitlines() == [
        "Refused m with c: it has a caveat.",
        "  Caveat, probe: It differs on zeros.",
    ]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--replace=a=b"], "Add --with_source"),
        (["--name=My Model"], "must start with a letter"),
        (["--name=json"], "Try json-model"),
        (["--version=1"], "such as 1.2.0"),
        (["--license=ours"], "use --license_file"),
        (["--extra_file=gone.txt"], "is not a file"),
        (["--with_source"], "was not made by jaxcross"),
        (["--output_dir=jaxcross-packages/source/notes.txt"], "Cannot write"),
    ],
)
def test_wrong_use_is_refused_before_any_cell_runs(flags, message, tmp_path):
    notes = write(tmp_path / "jaxcross-packages/source/notes.txt", "mine")
    done = jaxcross(
        "package", "--examples=flax/cnn", "--converters=stablehlo", *flags, cwd=tmp_path
    )
    assert (done.returncode, notes.read_text()) == (2, "mine")
    assert message in done.stderr
    assert "Checking" not in done.stderr


@pytest.mark.slow
def test_packages_of_named_files_with_channels_first_and_complex_numbers_replay(tmp_path):
    source = """
        import jaxcross, numpy as np
        x = np.random.default_rng(0).normal(size=(2, 3, 4, 5)).astype("f")

        def model(_, batch, z):
            return {"maps": (batch["image"] * 2,), "a": z * z}

        jaxcross.example("m")(
            lambda: jaxcross.ModelHarness(model, None, [{"image": x}, x[0, 0] + 1j * x[1, 1]]))
    """
    columns = ["onnx", "onnx@openvino", "litert", "tensorflow"]
    first = [f"--converter_option={name}.channels_first=true" for name in columns[:3]]
    given = (
        f"--harness_file={write(tmp_path / 'h.py', source)}",
        f"--converters={','.join(columns)}",
    )
    assert jaxcross("package", *given, *first, cwd=tmp_path).returncode == 0
    folders = list((tmp_path / "jaxcross-packages").iterdir())
    assert len(folders) == len(columns)
    for folder in folders:
        subprocess.run([sys.executable, "-m", "unittest"], cwd=folder, check=True)
