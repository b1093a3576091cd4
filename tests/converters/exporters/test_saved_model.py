import jax
import jax.numpy as jnp
import numpy as np
import tensorflow as tf

import jaxcross
from tests.converters.programs import floats

W, X = floats(200, 200) / 15, floats(2, 200)


def looped(x):
    def step(carry, _):
        return jax.lax.cond(carry.sum() > 0, jnp.sin, lambda y: jnp.tanh(y @ W), carry), None

    return jax.lax.scan(step, x, None, length=20)[0]


def test_a_saved_model_has_the_same_bytes_each_time_and_no_thread_settings(tmp_path):
    written = []
    for folder in (tmp_path / "first", tmp_path / "second"):
        jaxcross.export(looped, [X], folder, ["(b, _)"], format="tensorflow", check=False)
        files = (file for file in folder.rglob("*") if file.is_file())
        written.append({file.relative_to(folder): file.read_bytes() for file in files})
    assert written[0] == written[1]
    assert b"\x03CPU" not in (folder / "saved_model.pb").read_bytes()
    serve = tf.saved_model.load(str(folder)).signatures["serving_default"]
    np.testing.assert_allclose(serve(x=X)["output"], looped(X), atol=1e-4)
