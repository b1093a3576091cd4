# With iree, this part of flax/wmt_[(b _) (b _)] does not convert.
#
# IREE: failed to legalize 'stablehlo.dynamic_reshape' with a symbolic shape.
#
# Seen with Python 3.11.7 on Linux x86_64, jax 0.10.2, jaxlib 0.10.2, numpy 2.4.6, iree-base-
# compiler 3.14.0, iree-base-runtime 3.14.0.
#
# To run it, with data.npz beside it: python repro.py

from pathlib import Path

import jax
import numpy as np
from jax import lax
from iree import compiler, runtime

jax.config.update("jax_platforms", "cpu")

data = dict(np.load(Path(__file__).with_name("data.npz")))
weights = [data["w0"]]
inputs = [data["x0"]]
shapes = ["(b, 6, 32)"]
constraints = []


def model(weights, x0):
    [w0] = weights
    # harness/zoo/linen/layers/transformer.py:36
    v0 = lax.dot_general(x0, w0, dimension_numbers=(((2,), (0,)), ((), ())))
    return [v0]


def fn(*inputs):
    return model(weights, *inputs)


expected = jax.device_get(jax.jit(fn)(*inputs))

specs = jax.export.symbolic_args_specs(inputs, shapes, constraints=constraints)
exported = jax.export.export(jax.jit(fn, keep_unused=True))(*specs)
compiled = compiler.compile_str(
    exported.mlir_module(),
    input_type="stablehlo",
    target_backends=["llvm-cpu"],
    extra_args=["--iree-llvmcpu-target-cpu=host"],
)
config = runtime.Config("local-sync")
module = runtime.load_vm_module(runtime.VmModule.copy_buffer(config.vm_instance, compiled), config)
results = module.main(*inputs)
found = [y.to_host().copy() for y in (results if isinstance(results, list | tuple) else [results])]
del results  # IREE's buffers must go before its device does.

assert len(found) == len(expected), "The number of outputs differs from JAX's."
tolerances = [(0.0001, 0.00025)]
for ours, theirs, (rtol, atol) in zip(map(np.asarray, found), expected, tolerances):
    types = [(y.dtype, y.shape) for y in (ours, theirs)]
    assert types[0] == types[1], f"An output's type differs from JAX's: {types}"
    np.testing.assert_allclose(ours, theirs, rtol, atol, err_msg="An output differs from JAX's.")
print("The converted model agrees with JAX.")
