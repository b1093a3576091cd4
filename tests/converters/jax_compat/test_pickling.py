import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxcross.converters import jax_compat
from jaxcross.harness.models import store
from jaxcross.harness.models.structure import digest_structure

pytestmark = pytest.mark.quick


@jax.custom_vjp
def doubled(x):
    return 2 * x


doubled.defvjp(lambda x: (2 * x, None), lambda _, g: (g,))


def model(x, key):
    with jax.threefry_partitionable(False), jax.named_scope("noise"):
        noise = jax.random.normal(key, x.shape[1:])
    body = jax.checkpoint(lambda carry, row: (carry + jax.nn.relu(row), doubled(carry)))
    _, rows = jax.lax.scan(body, noise, x)
    return jnp.sort(rows[-2:]).at[0].add(np.arange(3.0)) * x.shape[0]


def test_a_jaxpr_survives_with_its_sizes_settings_and_source_lines(tmp_path):
    shape = jax.export.symbolic_shape("t, 3", constraints=["t >= 2"])
    specs = jax.ShapeDtypeStruct(shape, jnp.float32), jax.random.key(0)
    traced = jax_compat.low_level(jax.make_jaxpr(model)(*specs))
    store.save(traced, tmp_path / "jaxpr.pickle", with_jaxprs=True)
    with jax_compat.dimensions_like([shape]):
        copy = store.load(tmp_path / "jaxpr.pickle")
    own, other = (jax.make_jaxpr(jax_compat.as_function(x))(*specs) for x in (traced, copy))
    assert digest_structure(own) == digest_structure(other)
    lines = [list(map(jax_compat.frames_outside_jax, x.eqns)) for x in (traced, copy)]
    assert lines[0] == lines[1]
    assert lines[1][-1][0][0] == __file__
