"""Pieces of harness files for the tests that run the command."""

# `Exported` is an honest converter, in which tests plant their faults.
HEADER = """
import os, pathlib, signal, sys, time
import jax, jax.numpy as jnp, numpy as np
import jaxcross

X = np.random.default_rng(0).normal(size=(2, 4)).astype(np.float32)
W = np.random.default_rng(1).normal(size=(4, 4)).astype(np.float32)

def layer(w, x):
    return {"first": jnp.tanh(x @ w), "second": jnp.sin(x @ w)}

def add(name, apply=layer, shapes=None, inputs=(X,), **options):
    build = lambda: jaxcross.ModelHarness(apply, W, list(inputs), **options)
    jaxcross.example(name, polymorphic_shapes=shapes)(build)

class Exported(jaxcross.Converter):
    def convert(self, program, artifact_dir):
        self.name = program.name
        exported = jax.export.export(jax.jit(program.fn))(*program.input_specs)
        (artifact_dir / "model.bin").write_bytes(exported.serialize())

    def load(self, artifact_dir):
        exported = jax.export.deserialize(bytearray((artifact_dir / "model.bin").read_bytes()))
        return lambda inputs: self.alter([np.asarray(y) for y in exported.call(*inputs)], inputs)

    def alter(self, outputs, inputs):
        return outputs
"""
