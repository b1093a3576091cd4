import json
import subprocess
import sys
import textwrap

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest
from ai_edge_litert.interpreter import Interpreter

import jaxcross
from jaxcross.converters.exporters.onnx import file
from tests import support
from tests.converters.programs import floats

W, IMAGES = floats(3, 40), floats(2, 4, 5, 3)


def classify(batch, scale):
    features = batch["image"] @ W * scale
    return {"logits": features.mean((1, 2)), "maps": (features,)}


INPUTS = [{"image": IMAGES}, np.float32(2)]


def tensors(path):
    graph = onnx.load(path, load_external_data=False).graph
    dims = lambda x: [d.dim_param or d.dim_value for d in x.type.tensor_type.shape.dim]  # noqa: E731
    return [(x.name, dims(x)) for x in (*graph.input, *graph.output)]


@pytest.mark.quick
def test_a_plain_script_exports_and_checks_with_no_tensorflow(tmp_path):
    support.write(tmp_path / "blocked" / "tensorflow.py", "raise ImportError('It is blocked.')")
    script = """
        import sys
        sys.path.insert(0, "blocked")
        import numpy as np, jaxcross

        def double(x):
            return 2 * x

        for path in ("model.onnx", "model.tflite"):
            print(jaxcross.export(double, [np.ones((2, 3), "f")], path, ["(batch, _)"]).status)
        try:
            jaxcross.export(double, [np.ones(3, "f")], "saved", format="tensorflow", check=False)
        except Exception as error:
            print(type(error).__name__)
    """
    command = [sys.executable, support.write(tmp_path / "ship.py", textwrap.dedent(script))]
    printed = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert printed.split() == ["pass", "pass", "UnavailableError"]
    assert tensors(tmp_path / "model.onnx") == [("x", ["batch", 3]), ("output", ["batch", 3])]
    serve = Interpreter(str(tmp_path / "model.tflite")).get_signature_runner()
    assert serve(x=np.ones((5, 3), "f"))["output"].sum() == 30


def test_tensors_have_the_models_names_and_channels_can_come_first(tmp_path):
    path = tmp_path / "new" / "Model.ONNX"
    cell = jaxcross.export(
        classify, INPUTS, path, ["(b, ...)", None], channels_first=True, opset=17
    )
    assert (cell.status, cell.converter, cell.artifact) == ("pass", "onnx", str(path))
    assert tensors(path) == [
        *[("batch.image", ["b", 3, 4, 5]), ("scale", [])],
        *[("logits", ["b", 40]), ("maps.0", ["b", 40, 4, 5])],
    ]
    feed = {"batch.image": IMAGES.transpose(0, 3, 1, 2), "scale": np.array(2, "f")}
    maps = onnxruntime.InferenceSession(path).run(["maps.0"], feed)[0]
    np.testing.assert_allclose(maps.transpose(0, 2, 3, 1), IMAGES @ W * 2, atol=1e-5)
    assert list(path.parent.iterdir()) == [path]


def test_a_no_raises_and_leaves_an_earlier_file_as_it_was(tmp_path):
    path = support.write(tmp_path / "model.tflite", "earlier")
    harness = jaxcross.ModelHarness(lambda w, x: x @ w, floats(40, 40), [W])
    with pytest.raises(jaxcross.ExportError, match="mismatch") as raised:
        jaxcross.export(harness, path=path, precision="int8", min_snr_db=90)
    assert raised.value.cell.converter == "litert+int8"
    assert (list(tmp_path.iterdir()), path.read_text().strip()) == ([path], "earlier")
    assert jaxcross.export(harness, path, precision="int8", check=False).status == "converted"
    assert path.read_bytes()[4:8] == b"TFL3"


def test_a_replaced_file_keeps_its_mode_and_a_link_leads_to_the_new_one(tmp_path):
    real, link = support.write(tmp_path / "store/v1.onnx", "earlier"), tmp_path / "model.onnx"
    real.chmod(0o600)
    link.symlink_to(real)
    jaxcross.export(classify, INPUTS, link, check=False)
    assert (link.is_symlink(), real.stat().st_mode & 0o777) == (True, 0o600)
    assert tensors(real)[1] == ("scale", [])
    assert list(real.parent.iterdir()) == [real]


def test_unsupported_input_is_the_one_error_with_its_lines(tmp_path):
    with pytest.raises(jaxcross.UnsupportedError, match=r"schur .* at .*test_export\.py:\d+"):
        jaxcross.export(lambda x: jax.scipy.linalg.schur(x)[0], [floats(3, 3)], tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"path": "model.bin"}, "does not tell the format"),
        ({"path": "."}, "does not tell the format"),
        ({"path": ".", "format": "onnx"}, "is a folder"),
        ({"path": ".", "format": "tfjs"}, "was not made by jaxcross"),
        ({"path": "taken/model.onnx"}, "Cannot write"),
        ({"path": "s3://bucket/model.onnx"}, "on this machine"),
        ({"precision": "int3"}, "no column 'onnx\\+int3'.* litert\\+int8"),
        ({"opset": 12}, "choose from 16, 17"),
        ({"opset": True}, "choose from 16, 17"),
        ({"precision": "int8", "min_snr_db": float("nan")}, "give a finite number"),
        ({"colour": 1}, "no option 'colour'. It has: channels_first, host, opset"),
        ({"polymorphic_shapes": "(b, ...)"}, "one entry for each of the 2"),
        (
            {"polymorphic_shapes": ["(n, ...)", None], "polymorphic_constraints": ["b >= 2"]},
            "b >= 2",
        ),
        ({"input_names": ["a", "a"]}, "distinct names"),
        ({"output_names": ["a"], "check": False}, "has 1 names, and the model has 2 output"),
        ({"channels_first": ["picture"], "check": False}, "choose from: batch.image, scale"),
    ],
)
def test_bad_arguments_are_named_and_nothing_is_written(arguments, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    support.write(tmp_path / "taken", "")
    with pytest.raises(ValueError, match=words):
        jaxcross.export(classify, INPUTS, **{"path": "model.onnx"} | arguments)
    assert [entry.name for entry in tmp_path.iterdir()] == ["taken"]


def test_data_that_fits_no_entry_point_is_refused_and_not_dropped(tmp_path):
    harness = jaxcross.StatefulHarness(None, W, {"step": jaxcross.EntryPoint(lambda _, s: (s, s))})
    with pytest.raises(jaxcross.UsageError, match="takes no inputs"):
        jaxcross.export(harness, tmp_path / "m.tflite", precision="int8", data=W, check=False)


def test_external_weights_follow_the_file_under_its_name(tmp_path, monkeypatch):
    monkeypatch.setattr(file, "PROTOBUF_LIMIT", 1000)
    large = floats(40, 40)
    jaxcross.export(lambda x: jnp.tanh(x @ large), [W], tmp_path / "big.onnx", check=False)
    assert sorted(entry.name for entry in tmp_path.iterdir()) == ["big.onnx", "big.onnx.data"]
    (found,) = onnxruntime.InferenceSession(tmp_path / "big.onnx").run(None, {"x": W})
    np.testing.assert_allclose(found, np.tanh(W @ large), atol=1e-5)


def test_the_command_writes_one_row_or_says_why_not(tmp_path):
    source = """
        import jax, jaxcross, numpy as np
        x = np.ones((2, 3), "f")
        jaxcross.example("good", polymorphic_shapes=[["(b, _)"]])(
            lambda: jaxcross.ModelHarness(lambda _, rows: {"sums": rows.sum(1)}, None, [x]))
        jaxcross.example("bad")(
            lambda: jaxcross.ModelHarness(lambda _, x: jax.pure_callback(np.sin, x, x), None, [x]))
    """
    flag = f"--harness_file={support.write(tmp_path / 'models.py', source)}"
    run = lambda *words: support.jaxcross("export", flag, *words, cwd=tmp_path)  # noqa: E731
    several = run("model.onnx")
    assert (several.returncode, "3 are selected" in several.stderr) == (2, True)
    refused = run("model.onnx", "--examples=bad")
    assert (refused.returncode, "pure_callback" in refused.stdout) == (1, True)
    assert not (tmp_path / "model.onnx").exists()
    assert run("web", "--format=tfjs", "--examples=good_*", "--nocheck").returncode == 0
    signature = json.loads((tmp_path / "web/model.json").read_text())["signature"]
    assert (list(signature["inputs"]), list(signature["outputs"])) == (["rows"], ["sums"])
