"""The usual quantised files keep to ONNX's specification, and are right in another reader."""

import onnx
import pytest

from tests.converters.programs import floats, started
from tests.converters.quantising.support import Case, drawn, snr_db, weights
from tests.converters.quantising.test_precisions import mlp, resnet, tokens


def square():
    """Has as many rows as inputs, so that the rows' scales would also fit the columns."""
    sizes = abs(floats(64, 1)) * 9
    return Case(
        lambda w, x: x @ w,
        [weights(64, 32)],
        lambda seed: [sizes * drawn(64, 64)(seed)[0]],
        ["b, _"],
    )


def tied():
    return Case(lambda w, ids: w[ids] @ w.T, [weights(64, 500).T.copy()], tokens, ["b, t"])


@pytest.mark.parametrize(
    ("case", "name", "options"),
    [
        (resnet, "onnx+int8", {}),
        (mlp, "onnx+int8", {"integer_io": True}),
        (square, "onnx+int8", {}),
        (mlp, "onnx+int4", {}),
        (tied, "onnx+int4", {}),
    ],
)
def test_openvino_is_as_near_to_jax_as_onnx_runtime(case, name, options, tmp_path):
    case = case()
    usual = case.run(name, tmp_path, **options)
    (found,) = started(f"{name}@openvino").load(tmp_path)(case.inputs)
    assert snr_db(case.expected, found) > usual - 2 > 15


def test_static_layers_are_in_qdq_form_with_a_zero_point_for_each_scale(tmp_path):
    resnet().run("onnx+int8", tmp_path)
    graph = onnx.load(tmp_path / "model.onnx").graph
    shapes = {x.name: list(x.dims) for x in graph.initializer}
    makers = {y: node for node in graph.node for y in node.output}
    layers = [node for node in graph.node if node.op_type in ("Conv", "MaxPool")]
    assert len(layers) == 5
    for conversion in (makers[x] for node in layers for x in node.input):
        assert conversion.op_type == "DequantizeLinear"
        assert all(shapes[x] == shapes[conversion.input[1]] for x in conversion.input[2:])
