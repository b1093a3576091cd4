import json
import subprocess
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxcross.converters.lowering.errors import UnsupportedError
from jaxcross.converters.runtimes.web import servers
from jaxcross.harness.api.to_tfjs import to_tfjs
from tests.converters.programs import floats, started

PREDICT = """
const [tf, { loadGraphModel }] = ["core", "converter"].map((p) => require(`@tensorflow/tfjs-${p}`));
require("@tensorflow/tfjs-backend-cpu");
const json = require(process.argv[1]);
const shard = require("path").join(process.argv[1], "..", json.weightsManifest[0].paths[0]);
const weightData = new Uint8Array(require("fs").readFileSync(shard)).buffer;
const files = { ...json, weightSpecs: json.weightsManifest[0].weights, weightData };
loadGraphModel(tf.io.fromMemory(files)).then((model) => {
  const outputs = model.predict({ "batch.x": tf.tensor([[1], [2], [3]]), scale: tf.scalar(10) });
  const entries = Object.entries(outputs).map(([name, y]) => [name, y.arraySync()]);
  console.log(JSON.stringify(Object.fromEntries(entries)));
});
"""


class Extra(NamedTuple):
    up: jax.Array
    down: jax.Array


@pytest.fixture(autouse=True)
def _tfjs():
    started("tfjs")


@pytest.mark.quick
def test_predict_takes_and_returns_tensors_by_their_pytree_names(tmp_path):
    def model(batch, scale):
        x = batch["x"][:, 0]
        return {"scaled": x * scale, "extra": Extra(x + 1, x - 1), "pair": (2 * x, 3 * x)}

    batch = {"x": jax.ShapeDtypeStruct((2, 1), np.float32)}
    path = to_tfjs(model, [batch, 1.0], tmp_path / "model", ["(b, _)", None])
    printed = subprocess.check_output(
        ["node", "-e", PREDICT, path], cwd=servers.NODE_PACKAGES.folder
    )
    assert json.loads(printed) == {
        "scaled": [10, 20, 30],
        "extra.up": [2, 3, 4],
        "extra.down": [0, 1, 2],
        "pair.0": [2, 4, 6],
        "pair.1": [3, 6, 9],
    }


def test_a_typed_key_goes_in_as_its_bits(tmp_path):
    key = jax.random.key(5)
    path = to_tfjs(lambda key: jax.random.uniform(key, (3,)), [key], tmp_path)
    model = started("tfjs", backend="wasm").load(tmp_path)
    (found,) = model.step("serving_default", [np.asarray(jax.random.key_data(key)).view(np.int32)])
    model.close()
    np.testing.assert_array_equal(found, jax.random.uniform(key, (3,)))
    assert json.loads(path.read_text())["userDefinedMetadata"]["jaxcross"] == {
        "inputs": [{"name": "key", "dtype": "uint32", "carrier": "int32"}],
        "outputs": [{"name": "output", "dtype": "float32", "carrier": "float32"}],
    }


def test_symbolic_shapes_stand_for_specs_and_bring_their_constraints(tmp_path):
    def pairs(batch, scale):
        return batch["x"].reshape(-1, 2, 3)[2] * scale

    shape = jax.export.symbolic_shape("2*b, 3", constraints=["b >= 3"])
    own = to_tfjs(pairs, [{"x": jax.ShapeDtypeStruct(shape, np.float32)}, 1.0], tmp_path / "own")
    inputs, specs = [{"x": floats(6, 3)}, 1.0], ["(2*b, _)", None]
    assert own.read_text() == to_tfjs(pairs, inputs, tmp_path / "m", specs, ["b >= 3"]).read_text()


def test_replaces_only_its_own_folder_and_only_on_success(tmp_path):
    x = floats(2)
    first = to_tfjs(jnp.sin, [x], tmp_path / "model").read_text()
    with pytest.raises(UnsupportedError, match="pure_callback"):
        to_tfjs(lambda x: jax.pure_callback(np.sin, x, x), [x], tmp_path / "model")
    assert (tmp_path / "model/model.json").read_text() == first
    assert to_tfjs(jnp.tanh, [x], tmp_path / "model").read_text() != first
    with pytest.raises(FileExistsError, match="not made by jaxcross"):
        to_tfjs(jnp.sin, [x], tmp_path)


@pytest.mark.parametrize(
    ("fn", "inputs", "shapes", "message"),
    [
        (jnp.sin, floats(2), None, r"write \[x\]"),
        (jnp.sin, [floats(2)], "(b,)", "one entry for each of the 1 arguments"),
        (lambda x: None, [floats(2)], None, "returns no array"),
    ],
)
def test_wrong_use_names_the_remedy(fn, inputs, shapes, message, tmp_path):
    with pytest.raises((TypeError, ValueError), match=message):
        to_tfjs(fn, inputs, tmp_path / "model", shapes)
    assert not list(tmp_path.iterdir())
