"""A harness file: small models, and a converter with a fault planted in each of a few primitives.

The converter interprets a jaxpr, as many real ones do. It runs the result op by op, which spares
each piece a compilation. Only a program with symbolic sizes goes through `jax.export`.
Tests find the lines at fault by the comments at their ends.
"""

import functools
import os
import signal
import time
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import jaxpr_as_fun

import jaxcross
from jaxcross.converters.columns.third_party.stablehlo import StableHlo
from jaxcross.converters.jax_compat import opened, scan_counts

X = np.random.default_rng(0).uniform(0.1, 1, (2, 4)).astype(np.float32)
W = np.random.default_rng(1).uniform(0.1, 1, (4, 4)).astype(np.float32)


def fault(name, params, operands, result, makers, around):
    """What the converter makes of one equation. `makers` are the primitives of its operands."""
    match name:
        case "tanh":
            return result + 0.1
        case "cummax" if not any(makers):
            time.sleep(1000)
        case "cumsum" | "cumprod" | "cummax":
            raise NotImplementedError(f"No rule for {name} of shape {operands[0].shape}")
        case "atan":
            os.kill(os.getpid(), signal.SIGSEGV)
        case "asinh":
            time.sleep(1000)
        case "sinh" if "scan" in around:
            return -result
        case "cosh" if around.count("jit") == 2:
            return -result
        case "log1p" if "expm1" in makers:
            return result * 2
        case "sqrt":
            return result * (1 + 6e-5)
        case "rev" if not isinstance(result.shape[0], int):
            return jnp.where(jnp.asarray(result.shape[0]) == 1, 0, result)
        case "pow":
            return jnp.where(operands[1] == 1.25, 0, result)
    return result


def interpret(closed, arguments, around=(), fault=fault):
    jaxpr, constants = opened(closed)
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))
    makers = {}

    def read(atoms):
        return [atom.val if hasattr(atom, "val") else values[atom] for atom in atoms]

    for equation in jaxpr.eqns:
        primitive, params, operands = equation.primitive, equation.params, read(equation.invars)
        inside = (*around, primitive.name)
        if primitive.name == "jit":
            results = interpret(params["jaxpr"], operands, inside, fault)
        elif primitive.name == "scan":
            results = interpret_scan(params, operands, inside, fault)
        else:
            results = primitive.bind(*operands, **primitive.get_bind_params(params))
            if not primitive.multiple_results:
                made_by = [makers.get(id(atom)) for atom in equation.invars]
                results = [fault(primitive.name, params, operands, results, made_by, around)]
        values.update(zip(equation.outvars, results, strict=True))
        makers.update(dict.fromkeys(map(id, equation.outvars), primitive.name))
    return read(jaxpr.outvars)


def interpret_scan(params, operands, around, fault):
    fixed, carried = scan_counts(params, len(operands))

    def step(carry, rows):
        results = interpret(params["jaxpr"], [*operands[:fixed], *carry, *rows], around, fault)
        return results[:carried], results[carried:]

    carry, rows = operands[fixed : fixed + carried], operands[fixed + carried :]
    carry, stacked = lax.scan(step, carry, rows, params["length"], params["reverse"])
    return [*carry, *stacked]


@jaxcross.converter("planted")
class Planted(StableHlo):
    run = None

    def convert(self, program, artifact_dir):
        if any(spec.dtype == np.int8 for spec in program.input_specs):
            raise TypeError("No inputs of eight bits")

        def apply(weights, *inputs):
            traced = jax.make_jaxpr(lambda: self.trace(program, weights, inputs))()
            return interpret(traced, [])

        faulty = jaxcross.Program(program.name, apply, program.weights, program.input_specs)
        if faulty.is_symbolic:
            super().convert(faulty, artifact_dir)
        else:
            self.run = jaxpr_as_fun(jax.make_jaxpr(faulty.fn)(*faulty.input_specs))

    def load(self, artifact_dir):
        if self.run is None:
            return super().load(artifact_dir)
        return lambda inputs: [np.asarray(y) for y in self.run(*inputs)]

    def trace(self, program, weights, inputs):
        """Patches functions while it traces, so that a replay of the jaxpr escapes the faults."""

        def refuse(x):
            raise LookupError("This layer has no patch")

        with (
            mock.patch.object(jnp, "square", lambda x: x + x),
            mock.patch.object(Layers, "squared", lambda x: x + x),
            mock.patch.object(Layers, "doubled", refuse),
        ):
            return program.apply(weights, *inputs)


class Layers:
    """Stands for a library of layers."""

    squared = staticmethod(lax.square)
    doubled = staticmethod(functools.partial(lax.mul, np.float32(2)))


@jaxcross.converter("coarse")
class Coarse(StableHlo):
    """Lossy: it rounds the result of each sine to a few bits, and needs calibration inputs."""

    min_snr_db = 30.0

    def convert(self, program, artifact_dir):
        batches = list(program.calibration())
        assert [x.shape for x in batches[0]] == [spec.shape for spec in program.input_specs]

        def rounded(name, params, operands, result, makers, around):
            return lax.reduce_precision(result, 8, 1 if name == "sin" else 10)

        def apply(weights, *inputs):
            return interpret(jax.make_jaxpr(lambda: program.fn(*inputs))(), [], fault=rounded)

        super().convert(
            jaxcross.Program(program.name, apply, [], program.input_specs), artifact_dir
        )


def example(name, inputs=(X,), rtol=1e-4, **options):
    """An `rtol` spares each piece the second opinion, which `wrong` and `builds_up` do get."""

    def register(apply):
        build = functools.partial(jaxcross.ModelHarness, apply, W, list(inputs), rtol=rtol)
        jaxcross.example(name, **options)(build)

    return register


@jaxcross.example("wrong")
def wrong():
    import flax.linen as nn  # Here, since every worker that starts loads this file.

    class Block(nn.Module):
        squashes: bool

        @nn.compact
        def __call__(self, x):
            x = nn.relu(nn.Dense(4)(x))
            if self.squashes:
                x = jnp.tanh(x)  # wrong
            return x + 1

    class Stack(nn.Module):
        @nn.compact
        def __call__(self, x):
            return Block(False)(Block(True)(Block(False)(x)))

    def apply(variables, x):
        return Stack().apply(variables, x)

    shapes = jax.eval_shape(Stack().init, jax.random.key(0), X)
    variables = jax.tree.map(lambda leaf: W if leaf.ndim == 2 else W[0], shapes)
    return jaxcross.ModelHarness(apply, variables, [X / 100])


@jaxcross.example("nnx")
def gated():
    from flax import nnx

    class Gate(nnx.Module):
        def __call__(self, x):
            return jnp.cumprod(x, axis=1)  # nnx

    class Net(nnx.Module):
        def __init__(self):
            self.gate = Gate()

        def __call__(self, x):
            return self.gate(x * 2) + 1

    return jaxcross.ModelHarness.from_nnx(Net(), [X])


@example("two")
def _(w, x):
    y = jnp.tanh(x @ w)  # hidden
    y = jnp.cumsum(y + 1, axis=1)  # refused
    return jnp.tanh(y / 9) * 3  # hidden again


@example("crash")
def _(w, x):
    return jnp.arctan(x @ w)  # crash


@example("hang")
def _(w, x):
    return lax.asinh(x @ w)  # hang


@example("stalls")
def _(w, x):
    return lax.cummax(x * 2) + 1  # Refused here, and on its own it hangs.


@example("loop")
def _(w, x):
    def step(carry, row):
        carry = lax.tanh(carry @ w + row)  # loop
        return carry * 2, carry

    return lax.scan(step, x[0], x)[1] + 1


@example("loop_only")
def _(w, x):
    def step(carry, row):
        carry = lax.sinh(carry * row)  # loop only
        return carry + 1, carry

    return lax.scan(step, lax.sinh(x[0]), x)[1] @ w


@example("nested")
def _(w, x):
    @jax.jit
    def inner(y):
        return lax.cosh(y / 2) + 1  # nested

    return jax.jit(lambda y: inner(y @ w) * 2)(lax.cosh(x))


@example("fusion")
def _(w, x):
    y = lax.log1p(x @ w)
    y = lax.expm1(y)  # fusion first
    z = lax.expm1(x) * 2 - 1
    return lax.log1p(y) + z  # fusion second


@jaxcross.example("builds_up")
def builds_up():
    def apply(w, x):
        for _ in range(8):
            x = lax.sqrt(x * x)
        return x

    return jaxcross.ModelHarness(apply, W, [X])


@example("sized", polymorphic_shapes=[["(b, _)"]])
def _(w, x):
    y = jnp.concatenate([x, x]).reshape(-1, 8)[:, :4] @ w
    return lax.rev(y, (1,)).sum(0) + jnp.arange(x.shape[0]).sum()  # sized


@jaxcross.example("real_weights")
def real_weights():
    def apply(w, x):
        return lax.pow(x + 1, w)  # real weights

    return jaxcross.ModelHarness(apply, np.where(X > 0.5, np.float32(1.25), X), [X], rtol=1e-4)


@example("signature", inputs=[np.ones((2, 4), np.int8)])
def _(w, x):
    return x.astype(jnp.float32) @ w


@example("patched")
def _(w, x):
    y = jnp.exp(x @ w)
    y = Layers.squared(y)  # patched
    return y / 2 + 1


@example("patched_api")
def _(w, x):
    def step(carry, row):
        return jnp.square(carry + row), None  # patched api

    return lax.scan(step, jnp.zeros(jnp.shape(x)[1:]), jnp.exp(x @ w))[0]


@example("patch_raises")
def _(w, x):
    y = x @ w
    return Layers.doubled(y)  # patch raises


@example("lossy", rtol=None)
def _(w, x):
    y = jnp.exp(x @ w)
    return lax.sin(y) * 2  # lossy
