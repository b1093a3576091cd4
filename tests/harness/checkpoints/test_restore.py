import os
import pickle
import subprocess
import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest
import safetensors.numpy
from flax import nnx, serialization, traverse_util
from flax.training.train_state import TrainState

from jaxcross import ModelHarness
from jaxcross.harness.checkpoints.find import select_steps
from jaxcross.harness.checkpoints.restore import restore
from jaxcross.harness.errors import UsageError

X = np.linspace(-1, 1, 6, dtype=np.float32).reshape(2, 3)


def weights(seed, dtype=np.float32):
    rng = np.random.default_rng(seed)

    def draw(*shape):
        return rng.normal(size=shape).astype(dtype)

    layers = {0: {"kernel": draw(3, 2), "bias": draw(2)}, 10: {"kernel": draw(2, 2)}}
    return {"params": {"layers": layers}, "batch_stats": {"mean": draw(2)}}


def flat(tree, separator):
    paths = traverse_util.flatten_dict(serialization.to_state_dict(tree), sep=separator)
    return {path: np.asarray(leaf) for path, leaf in paths.items()}


def save_orbax(tree, path):
    ocp.PyTreeCheckpointer().save(path, tree)


def save_npz(tree, path):
    with path.open("wb") as file:
        np.savez(file, **flat(tree, "/"))


SAVERS = {
    "orbax": save_orbax,
    "msgpack": lambda tree, path: path.write_bytes(serialization.to_bytes(tree)),
    "safetensors": lambda tree, path: safetensors.numpy.save_file(flat(tree, "."), path),
    "npz": save_npz,
}


@pytest.fixture
def saved(tmp_path):
    def save(tree, how="msgpack"):
        SAVERS[how](tree, tmp_path / how)
        return tmp_path / how

    return save


def assert_same(actual, expected):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for got, wanted in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


def train_state(variables, **more):
    state = TrainState.create(apply_fn=None, params=variables["params"], tx=optax.adam(1e-3))
    fields = {"step": 7, "params": state.params, "opt_state": state.opt_state}
    return fields | {"batch_stats": variables["batch_stats"], **more}


@pytest.mark.quick
@pytest.mark.parametrize("dtype", [np.float32, jnp.bfloat16])
def test_every_format_gives_the_same_weights_and_digest(saved, dtype):
    results = [restore(weights(0, dtype), saved(weights(1, dtype), how)) for how in SAVERS]
    for result in results:
        assert_same(result.variables, weights(1, dtype))
        assert (result.digest, result.key, result.notes) == (results[0].digest, None, ())
    assert restore(weights(0, dtype), saved(weights(2, dtype))).digest != results[0].digest


def test_bfloat16_is_widened_with_a_note(saved):
    half = weights(1, jnp.bfloat16)
    result = restore(weights(0), saved(half, "safetensors"))
    assert_same(result.variables, jax.tree.map(lambda x: x.astype(np.float32), half))
    assert result.notes == ("Weights stored as bfloat16 are cast to the model's float32.",)


@pytest.mark.parametrize("how", SAVERS)
def test_weights_are_found_in_a_train_state(saved, how):
    result = restore(weights(0), saved(train_state(weights(1), best_loss=0.5), how))
    assert_same(result.variables, weights(1))
    assert result.notes == ("Not read from the checkpoint: best_loss, opt_state, step.",)


@pytest.mark.parametrize(
    ("own", "stored", "key"),
    [
        (lambda w: w["params"], train_state, "params"),
        (lambda w: {"params": w["params"]}, lambda w: w["params"], None),
        (lambda w: w, lambda w: {"model": train_state(w), "config": {"name": "x"}}, "model"),
        (lambda w: w, lambda w: train_state({"params": w, "batch_stats": {}}), "params"),
    ],
)
def test_weights_are_found_at_any_depth(saved, own, stored, key):
    result = restore(own(weights(0)), saved(stored(weights(1))))
    assert_same(result.variables, own(weights(1)))
    assert result.key == key


def test_two_sets_of_weights_need_a_key(saved):
    path = saved(train_state(weights(1), ema_params=weights(2)["params"]))
    with pytest.raises(
        UsageError, match=r"several places: params, ema_params\. .*--checkpoint_key"
    ):
        restore(weights(0), path)
    assert_same(restore(weights(0), path, "params").variables, weights(1))
    averaged = weights(1) | {"params": weights(2)["params"]}
    assert_same(restore(weights(0), path, "ema_params").variables, averaged)
    with pytest.raises(UsageError, match=r"nothing at --checkpoint_key=ema\. .*params, ema_params"):
        restore(weights(0), path, "ema")


def test_an_optimisers_moments_never_stand_in_for_weights(saved):
    state = train_state(weights(1))
    del state["params"]
    with pytest.raises(UsageError, match="missing: params/layers/0/bias"):
        restore(weights(0), saved(state))


@pytest.mark.parametrize("how", SAVERS)
def test_every_bad_leaf_is_listed_at_once(saved, how):
    bad = weights(1)
    bad["params"]["layers"][0] = {"kernel": X, "scale": X[0]}
    bad["batch_stats"]["mean"] = np.arange(2, dtype=np.int32)
    with pytest.raises(UsageError) as caught:
        restore(weights(0), saved(train_state(bad), how))
    assert str(caught.value).splitlines()[1:-1] == [
        "  extra: params/layers/0/scale, float32[3]",
        "  missing: params/layers/0/bias, float32[2]",
        "  wrong dtype: batch_stats/mean is int32[2], and the model's is float32[2]",
        "  wrong shape: params/layers/0/kernel is float32[2, 3], and the model's is float32[3, 2]",
    ]


def test_statistics_are_neither_dropped_nor_left_as_they_were(saved):
    with pytest.raises(UsageError, match="extra: batch_stats/mean"):
        restore({"params": weights(0)["params"]}, saved(train_state(weights(1))))
    with pytest.raises(UsageError, match="missing: batch_stats/mean"):
        restore(weights(0), saved(weights(1)["params"]))


def test_values_that_do_not_fit_are_refused(saved):
    own = {"ids": np.zeros(1, np.int32), "w": np.zeros(1, np.float16)}
    with pytest.raises(UsageError, match=r"ids holds 4294967296.*\n.*w holds 1000000"):
        restore(own, saved({"ids": np.array([2**32]), "w": np.array([1e6])}))


def test_keys_and_python_numbers_are_restored(saved):
    own = {"rng": jax.random.key(0), "gain": 1.0, "depth": 2, "w": X}
    result = restore(own, saved({"rng": jax.random.key(5), "gain": 3.0, "w": X}, "orbax"))
    assert result.variables["rng"] == jax.random.key(5)
    assert (result.variables["gain"], result.variables["depth"]) == (3.0, 2)
    assert "depth" in result.notes[0]


def test_a_model_without_variables_is_refused(saved):
    with pytest.raises(UsageError, match="no variables"):
        restore(None, saved(weights(1)))


@pytest.mark.parametrize("how", SAVERS)
def test_a_cut_file_is_refused(saved, how):
    path = saved(weights(1), how)
    for file in [path] if path.is_file() else path.glob("**/d/*"):
        file.write_bytes(file.read_bytes()[:-9])
    with pytest.raises(UsageError, match="cut short"):
        restore(weights(0), path)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.npz", b"", "empty"),
        ("a.msgpack", b"<html>", "no format that jaxcross reads"),
        ("a.safetensors", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("a.weights.h5", b"\x89HDF\r\n", "load_weights"),
        ("model.ckpt-1.index", b"\0\0\6", "TensorFlow's own format"),
    ],
)
def test_a_foreign_file_is_named_for_what_it_is(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UsageError, match=message):
        restore(weights(0), tmp_path / name)


def test_float8_is_read_from_orbax_and_refused_from_safetensors(saved):
    tree = {"w": X.astype(jnp.float8_e4m3fn)}
    assert_same(restore(tree, saved(tree, "orbax")).variables, tree)
    with pytest.raises(UsageError, match="cannot read float8"):
        restore(tree, saved(tree, "safetensors"))


def test_nothing_is_unpickled(tmp_path):
    class LeavesATrace:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "trace"),)

    (tmp_path / "a.ckpt").write_bytes(pickle.dumps(LeavesATrace()))
    np.savez(tmp_path / "a.npz", w=np.array(LeavesATrace()))
    np.save(tmp_path / "a.npy", np.array(LeavesATrace()))
    for name in ("a.ckpt", "a.npz", "a.npy"):
        with pytest.raises(UsageError, match="pickle"):
            restore({"w": X}, tmp_path / name)
    assert not (tmp_path / "trace").exists()


def test_the_shards_of_a_safetensors_folder_are_joined(tmp_path):
    for index, name in enumerate("ab", 1):
        path = tmp_path / f"model-0000{index}-of-00002.safetensors"
        safetensors.numpy.save_file({name: X * index}, path)
    assert_same(restore({"a": X, "b": X}, tmp_path).variables, {"a": X, "b": 2 * X})


@pytest.mark.quick
def test_a_run_sharded_over_absent_devices_is_restored(tmp_path):
    code = """
import sys, jax, numpy as np, orbax.checkpoint as ocp
jax.config.update("jax_num_cpu_devices", 4)
mesh = jax.sharding.Mesh(np.array(jax.devices()), "x")
w = jax.device_put(np.arange(8, dtype="float32"), jax.NamedSharding(mesh, jax.P("x")))
with ocp.CheckpointManager(sys.argv[1]) as manager:
    state = ocp.args.StandardSave({"params": {"w": w}, "step": 3})
    manager.save(3, args=ocp.args.Composite(state=state, config=ocp.args.JsonSave({"a": 1})))
"""
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True)
    [step] = select_steps(tmp_path, "latest")
    result = restore({"params": {"w": jax.ShapeDtypeStruct((8,), np.float32)}}, step.location)
    assert_same(result.variables, {"params": {"w": np.arange(8, dtype=np.float32)}})


def nnx_net(seed):
    rngs = nnx.Rngs(seed)
    norm = nnx.BatchNorm(2, rngs=rngs)
    norm.mean[...] += seed
    return nnx.Sequential(nnx.Linear(3, 2, rngs=rngs), norm, nnx.Dropout(0.5, rngs=rngs))


def nnx_with_optimizer(net):
    optimizer = nnx.Optimizer(net, optax.adam(1e-3), wrt=nnx.Param)
    return {"model": nnx.state(net), "optimizer": nnx.state(optimizer)}


def nnx_in_groups(net):
    groups = nnx.state(net, nnx.Param, nnx.BatchStat, ...)
    return dict(zip(("params", "batch_stats", "rest"), groups, strict=True))


@pytest.mark.quick
@pytest.mark.parametrize(
    ("how", "state_of"),
    [
        ("orbax", nnx.state),
        ("orbax", nnx_with_optimizer),
        ("orbax", nnx_in_groups),
        ("msgpack", lambda net: nnx.to_pure_dict(nnx.state(net, (nnx.Param, nnx.BatchStat)))),
    ],
)
def test_nnx_checkpoints(saved, how, state_of):
    trained = nnx_net(1)
    model = ModelHarness.from_nnx(nnx_net(0), [X])
    variables = restore(model.variables, saved(state_of(trained), how)).variables
    trained.eval()
    np.testing.assert_array_equal(model.apply(variables, X), trained(X))


@pytest.mark.quick
def test_equinox_checkpoints(saved, tmp_path):
    def make(seed, depth=1):
        mlp = eqx.nn.MLP(3, 2, 4, depth, key=jax.random.key(seed))
        return eqx.nn.Sequential([mlp, eqx.nn.Dropout(0.5)])

    trained = make(1)
    eqx.tree_serialise_leaves(tmp_path / "net.eqx", trained)
    model = ModelHarness.from_equinox(make(0), [X[0]])
    for path in (tmp_path / "net.eqx", saved(eqx.filter(trained, eqx.is_array), "orbax")):
        variables = restore(model.variables, path).variables
        np.testing.assert_array_equal(model.apply(variables, X[0]), trained.layers[0](X[0]))
    with pytest.raises(UsageError, match="6 unnamed leaves, and the model 8"):
        restore(make(0, depth=2), tmp_path / "net.eqx")


def test_keras_checkpoints(tmp_path):
    import keras

    def make():
        layers = [keras.layers.Dense(2, name="dense"), keras.layers.BatchNormalization(name="norm")]
        return keras.Sequential([keras.Input((3,)), *layers], name="net")

    trained = make()
    trained.compile("adam", "mse")
    trained.fit(X, X[:, :2], verbose=0, callbacks=[keras.callbacks.OrbaxCheckpoint(tmp_path)])
    model = ModelHarness.from_keras(make(), [X])
    [step] = select_steps(tmp_path, "latest")
    variables = restore(model.variables, step.location).variables
    np.testing.assert_array_equal(model.apply(variables, X), trained(X))
