"""Pallas kernels lower through JAX's interpreter, whether or not they ask for it."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

from jaxcross.converters.exporters.litert.target import TARGET
from jaxcross.converters.lowering.errors import UnsupportedError
from jaxcross.converters.lowering.tracing import lower_jaxpr
from tests.converters.lowering.support import floats, run_converted
from tests.support import jaxcross, write

pytestmark = pytest.mark.quick


def tiled(x):
    """The last block overhangs the array."""

    def kernel(block, out):
        out[...] = jnp.tanh(block[...]) + pl.program_id(0)

    rows = pl.BlockSpec((4, 8), lambda i: (i, 0))
    out = jax.ShapeDtypeStruct(x.shape, x.dtype)
    return pl.pallas_call(kernel, out, grid=(3,), in_specs=[rows], out_specs=rows)(x)


def accumulated(x):
    """`x.T @ x`, summed over blocks of rows in scratch memory."""

    def kernel(block, out, total):
        @pl.when(pl.program_id(0) == 0)
        def _():
            total[...] = jnp.zeros_like(total)

        total[...] += block[...].T @ block[...]
        out[...] = total[...]

    return pl.pallas_call(
        kernel,
        jax.ShapeDtypeStruct((8, 8), x.dtype),
        grid=(2,),
        in_specs=[pl.BlockSpec((5, 8), lambda i: (i, 0))],
        out_specs=pl.BlockSpec((8, 8), lambda i: (0, 0)),
        scratch_shapes=[pltpu.VMEM((8, 8), x.dtype)],
    )(x)


def looped(x):
    """A running sum of rows, through a scoped buffer and computed slices."""

    def kernel(rows, out):
        def scoped(total):
            total[...] = jnp.zeros_like(total)

            @pl.loop(0, 5)
            def _(i):
                at = pl.ds(pl.multiple_of(2 * i, 2), 2)
                total[...] += rows[at]
                out[at] = total[...]

        pl.run_scoped(scoped, pltpu.VMEM((2, 8), x.dtype))

    return pl.pallas_call(kernel, jax.ShapeDtypeStruct(x.shape, x.dtype))(x)


def assert_close(column, fn, inputs, expected, specs=None):
    specs = specs or [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in inputs]
    for _, (found,) in run_converted(column, fn, specs, [inputs]):
        for y, reference in zip(found, expected, strict=True):
            np.testing.assert_allclose(y, reference, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("column", ["onnx", "litert"])
def test_kernels_give_the_numbers_of_plain_numpy(column):
    x = floats(10, 8)
    expected = [
        np.tanh(x) + np.arange(10)[:, None] // 4,
        x.T @ x,
        x.reshape(5, 2, 8).cumsum(0).reshape(10, 8),
    ]
    assert_close(column, lambda x: [tiled(x), accumulated(x), looped(x)], [x], expected)


def test_a_kernel_maps_over_a_symbolic_batch():
    x = floats(3, 10, 8)
    spec = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 10, 8"), x.dtype)
    assert_close("onnx", lambda x: [jax.vmap(accumulated)(x)], [x], [x.mT @ x], [spec])


def flash_for_tpu(q, k, v):
    from jax.experimental.pallas.ops.tpu.flash_attention import flash_attention

    return flash_attention(q[None], k[None], v[None], causal=True)[0]


def flash_for_gpu(q, k, v):
    mha = pytest.importorskip("jax.experimental.pallas.ops.gpu.attention").mha  # Not in JAX 0.12.
    heads_second = (x.swapaxes(0, 1)[None] for x in (q, k, v))
    return mha(*heads_second, None, causal=True)[0].swapaxes(0, 1)


def splash(q, k, v):
    from jax.experimental.pallas.ops.tpu import splash_attention

    mask = splash_attention.MultiHeadMask([splash_attention.CausalMask((256, 256))] * 2)
    return splash_attention.make_splash_mha_single_device(mask)(q, k, v)


@pytest.mark.parametrize("column", ["onnx", "litert"])
@pytest.mark.parametrize(
    "attend",
    [splash, *(pytest.param(f, marks=pytest.mark.slow) for f in (flash_for_tpu, flash_for_gpu))],
)
def test_jaxs_attention_kernels_give_causal_attention(column, attend):
    q, k, v = (floats(2, 256, 128, seed=seed) / 3 for seed in range(3))
    weights = np.exp(q @ k.mT) * np.tri(256)
    expected = weights / weights.sum(-1, keepdims=True) @ v
    assert_close(column, lambda *xs: [attend(*xs)], [q, k, v], [expected])


def test_what_only_an_accelerator_can_do_is_refused_with_its_line():
    def kernel(out):
        pltpu.prng_seed(1)
        out[...] = pltpu.prng_random_bits(out.shape)

    def noise(x):
        return [x + pl.pallas_call(kernel, jax.ShapeDtypeStruct((8,), np.int32))()]

    with pytest.raises(UnsupportedError, match=r"prng_random_bits .*test_pallas\.py"):
        assert_close("onnx", noise, [floats(8)], [])


@pytest.mark.parametrize(("shift", "is_dropped"), [(0, True), (1, False)])
def test_only_a_slice_that_goes_back_to_its_place_is_not_written(shift, is_dropped):
    def write_back(x, i):
        rows = jax.lax.dynamic_slice_in_dim(x, i, 2)
        return jax.lax.dynamic_update_slice_in_dim(x, rows, i + 1 if shift else i, 0)

    block = lower_jaxpr(jax.make_jaxpr(write_back)(floats(6, 3), 1), TARGET).block
    assert (block.results[0] is block.params[0]) == is_dropped


@pytest.mark.slow
def test_a_kernel_for_an_accelerator_is_checked_on_the_cpu(tmp_path):
    write(
        tmp_path / "models.py",
        """
        import jax, jaxcross, numpy as np
        from jax.experimental import pallas as pl

        def kernel(x, out):
            out[...] = jax.numpy.tanh(x[...])

        @jaxcross.example("kernel")
        def model():
            x = np.linspace(-2, 2, 8, dtype=np.float32)
            call = pl.pallas_call(kernel, jax.ShapeDtypeStruct(x.shape, x.dtype))
            return jaxcross.ModelHarness.from_function(call, [x])
        """,
    )
    done = jaxcross("--harness_file=models.py", "--converters=onnx", "--nocache", cwd=tmp_path)
    (cell,) = done.cells.values()
    assert (cell["status"], cell["caveats"]) == ("pass", [])
