"""Running a program with each rounding disturbed, to see how far rounding alone moves a result.

An operation that is exact, such as a comparison or a gather, stays exact. A disturbance is a hash
of what is rounded, as rounding itself is a function of it: equal values stay equal, and one that
many elements share moves them all together.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcross.converters.base import Arrays
from jaxcross.converters.jax_compat import is_literal
from jaxcross.harness.models.jaxprs.compiling import jit_for
from jaxcross.harness.models.jaxprs.interpreter import Interpreter, bind
from jaxcross.harness.models.jaxprs.structure import Site, bodies
from jaxcross.harness.verdicts.rounding import (
    GENTLE_RUNS,
    GENTLE_STRENGTHS,
    ROUGH_RUNS,
    ROUGH_STRENGTH,
    RUNS,
    STRENGTH,
    DisturbedRuns,
    NoSecondOpinionError,
)
from jaxcross.harness.verdicts.tolerance import is_float

# Rounded once, as IEEE 754 asks. The first four are exact on small whole numbers.
_RING = {"add", "add_any", "sub", "mul"}
_ROUNDED = {*_RING, "div", "sqrt", "square", "integer_pow"}
# Sums of many terms, in an order that is the runtime's choice.
_PRODUCTS = {"dot_general", "conv_general_dilated"}
_SUMS = {*_PRODUCTS, "reduce_sum", "cumsum", "reduce_window_sum", "scatter-add", "scatter_add"}
# Approximated to a few units in the last place of their result, however small that is.
_FUNCTIONS = set(
    """
    logistic tanh erf erfc sin cos
    exp exp2 expm1 log log2 log1p pow rsqrt cbrt tan asin acos atan atan2 sinh cosh asinh acosh
    atanh erf_inv lgamma digamma polygamma zeta igamma igammac regularized_incomplete_beta
    bessel_i0e bessel_i1e reduce_prod cumprod cumlogsumexp
    """.split()  # noqa: SIM905
)
# Operations whose error is relative to a whole row of their result.
_ALGORITHMS = set(
    """
    fft cholesky lu qr geqrf householder_product eig eigh svd schur triangular_solve
    tridiagonal_solve custom_linear_solve pallas_call shard_map
    """.split()  # noqa: SIM905
)
# In epsilons. Once the disturbed value is rounded in its turn, this moves it a little more than
# two honest roundings differ.
_ROUNDING = 0.6
_APPROXIMATION = 3.0
# Many arguments give one result, and an approximation need not keep those results equal.
_SATURATING = ("logistic", "tanh", "erf", "erfc", "sin", "cos")
_VANISHING = ("exp", "exp2", "logistic")
_STAND_INS = (0.75, -1e4)
_LARGE = 2**18  # Elements of weights, inputs and outputs.
# A loop that runs until nothing changes would never end while it is disturbed. So each may take
# some times the steps of the longest undisturbed loop, which is itself cut short at last.
_STEPS_FACTOR, _SPARE_STEPS, _MOST_STEPS = 10, 200, 1_000_000


def disturbed_runs(
    function: Callable[..., Sequence[Any]],
) -> Callable[..., DisturbedRuns]:
    """Wraps a function of flat arrays, so that it returns its results in every disturbed run.

    The wrapper also takes `tails`: for each run in turn, further arrays of its own.
    """

    @functools.cache
    def compiled(*types: Any) -> Any:
        traced = jax.make_jaxpr(lambda *flat: function(*flat))(*types)

        def disturbed(arrays: Any, *settings: jax.Array) -> tuple[list[Any], jax.Array]:
            disturber = _Disturber(*settings)
            return disturber.run(traced, arrays), disturber.state[1]

        return jit_for(traced, disturbed)

    def runs(arrays: Sequence[Any], tails: Sequence[Sequence[Any]] = ((),)) -> DisturbedRuns:
        own, most_steps = itertools.cycle(tails), _MOST_STEPS

        def once(seed: int, strength: float, stand_in: float = 0.0) -> Arrays:
            settings = np.uint32(seed), np.float32(strength), np.float32(stand_in)
            outputs, _ = run([*arrays, *next(own)], *settings, np.int32(most_steps))
            return list(map(np.asarray, outputs))

        try:
            run = compiled(*map(jax.typeof, (*arrays, *tails[0])))
            plain = np.uint32(0), np.float32(0), np.float32(0), np.int32(most_steps)
            outputs, longest = run([*arrays, *tails[0]], *plain)
            most_steps = _STEPS_FACTOR * int(longest) + _SPARE_STEPS
            is_large = sum(map(np.size, (*arrays, *tails[0], *outputs))) > _LARGE
            count = GENTLE_RUNS // 8 if is_large else GENTLE_RUNS
            if len(tails) > 1:  # Each run goes on from its own state, so they stay as many.
                count = len(tails) - RUNS - ROUGH_RUNS - 1 - len(_STAND_INS)
            gentle = zip(range(RUNS, RUNS + count), itertools.cycle(GENTLE_STRENGTHS))
            return DisturbedRuns(
                [once(seed, STRENGTH) for seed in range(RUNS)],
                [once(seed, ROUGH_STRENGTH) for seed in range(ROUGH_RUNS)],
                [once(0, 0, stand_in) for stand_in in (0.0, *_STAND_INS)],
                [once(seed, strength) for seed, strength in gentle],
            )
        except Exception as error:
            reason = str(error).strip().partition("\n")[0][:200]
            raise NoSecondOpinionError(f"{type(error).__name__}: {reason}") from error

    return runs


class _Disturber(Interpreter):
    """Runs a jaxpr disturbed. `state` counts the steps of the innermost and the longest loop.

    Args:
        stand_in: Unless it is zero, takes the place of each overflow and each invalid result.
            Its sign says in which order underflows are ranked.
        most_steps: Where each while loop is cut short.
    """

    def __init__(
        self, seed: jax.Array, strength: jax.Array, stand_in: jax.Array, most_steps: jax.Array
    ) -> None:
        self._seed, self._strength, self._stand_in = _mix(seed + 1), strength, stand_in
        self._most_steps, self._loops = most_steps, set[Site]()
        self.state = jnp.int32(0), jnp.int32(0)

    def step(self, site: Site, equation: Any, operands: list[Any]) -> Sequence[Any]:
        name = equation.primitive.name
        if name == "while":
            self._loops.add((*site, 0))
            outer, self.state = self.state[0], (jnp.int32(0), self.state[1])
            last = super().step(site, equation, operands)
            self.state = outer, jnp.maximum(*self.state)
            return last
        if bodies(equation) or not any(map(_can_round, equation.outvars)):
            return super().step(site, equation, operands)
        operands = [
            x if isinstance(x, jax.core.Tracer) else _constant(x, atom)
            for x, atom in zip(operands, equation.invars, strict=True)
        ]
        if name == "convert_element_type":
            results = [self._cast(*operands, *bind(equation, operands))]
        elif name in _ROUNDED:
            results = [self._arithmetic(equation, operands)]
        elif name in _SUMS:
            results = [self._sum(equation, operands, hash(site))]
        elif name in _FUNCTIONS or name in _ALGORITHMS:
            results = self._approximated(equation, operands, hash(site))
        else:
            return bind(equation, operands)
        if name in _VANISHING:
            results = [_unless_underflowed(results[0], operands[0], self._stand_in)]
        return [_unless_overflowed(y, operands, self._stand_in) for y in results]

    def goes_on(self, wanted: jax.Array) -> jax.Array:
        return jnp.logical_and(wanted, self.state[0] < self._most_steps)

    def entered(self, site: Site) -> None:
        self.state = self.state[0] + (site in self._loops), self.state[1]

    def _cast(self, x: jax.Array, y: jax.Array) -> jax.Array:
        if not is_float(x.dtype) or _epsilon(y.dtype) <= _epsilon(x.dtype):
            return y
        # Compared with `y` itself, XLA may leave the rounding out.
        return self._rounded(y, _bits(x), ~_fits(x, y.dtype))

    def _arithmetic(self, equation: Any, operands: list[jax.Array]) -> jax.Array:
        name, (y,) = equation.primitive.name, bind(equation, operands)
        scales = equation.invars if name == "mul" else equation.invars[1:] if name == "div" else ()
        if any(is_literal(atom) and abs(np.frexp(abs(atom.val))[0]) == 0.5 for atom in scales):
            return jnp.asarray(y)
        exact = jnp.bool_(False)
        if name in _RING:
            a, b = operands
            neutral = 1 if name == "mul" else 0
            exact = (abs(a) == neutral) | (abs(b) == neutral) | _whole(a) & _whole(b) & _small(y)
        if name == "div" and y.shape:  # Runtimes multiply by the reciprocal.
            a, b = operands
            (y,) = bind(equation, [a, self._rounded(b, _bits(b), abs(b) != 1)])
        return self._rounded(y, sum(_mix(_bits(x)) for x in operands), ~exact)

    def _sum(self, equation: Any, operands: list[jax.Array], salt: int) -> jax.Array:
        name = equation.primitive.name
        if (epsilon := _operand_epsilon(equation)) is not None:
            operands = [self._moved(x, epsilon * abs(x), self._noise(_bits(x))) for x in operands]
        (y,) = bind(equation, operands)
        wide = {"precision": None, "preferred_element_type": None} if name in _PRODUCTS else {}
        if not name.startswith("scatter"):
            squares = [jnp.square(abs(x).astype(_real(y.dtype))) for x in operands]
            norm = jnp.sqrt(bind(equation, squares, **wide)[0])
        else:
            base, indices, updates = operands
            base, updates = (jnp.square(abs(x).astype(_real(y.dtype))) for x in (base, updates))
            numbers = equation.params["dimension_numbers"]
            norm = jnp.sqrt(
                lax.scatter_add(base, indices, updates, numbers, mode=equation.params["mode"])
            )
        terms = (_whole(x).all() for x in operands if is_float(x.dtype))
        inexact = ~functools.reduce(jnp.logical_and, terms, _small(y))
        size = jnp.where(inexact, jnp.maximum(abs(y), jnp.nan_to_num(norm, posinf=0)), 0)
        # Kernels round the rows at a tile's edge in another way, so equal rows need not stay so.
        place = lax.iota(jnp.uint32, y.size).reshape(y.shape) + np.uint32(salt % 2**32)
        own = (self._noise(_bits(y)) + self._noise(place)) * 0.8
        steps = _epsilon(_real(y.dtype)) * math.sqrt(_terms(equation)) / 4
        amount = _step(y) * inexact * own
        return self._moved(y, 1, amount + steps * size * (own + self._noise(salt)))

    def _approximated(self, equation: Any, operands: list[jax.Array], salt: int) -> list[Any]:
        name = equation.primitive.name

        def argument(x: Any) -> Any:
            if not _can_round(x):
                return x
            size = _epsilon(_real(x.dtype)) * abs(x) * ~_whole(x)  # A pole or an edge stays one.
            return self._moved(x, size, self._noise(_bits(x)))

        def result(y: Any) -> Any:
            if not _can_round(y):
                return y
            size = abs(y).astype(_real(y.dtype))
            if name in _ALGORITHMS and y.ndim and y.size:
                size = size.max(-1, keepdims=True) * ((size > 0) | (name == "fft"))
            bits = _bits(operands[0] if name in _SATURATING else y)
            noise = self._noise(bits + 1) + self._noise(salt)
            size = _APPROXIMATION * _epsilon(size.dtype) * size
            return self._rounded(self._moved(y, size, noise), bits, y != 0)

        return [result(y) for y in bind(equation, [argument(x) for x in operands])]

    def _rounded(self, y: jax.Array, bits: Any, where: Any) -> jax.Array:
        return self._moved(y, _step(y) * where, self._noise(bits))

    def _moved(self, y: jax.Array, size: Any, noise: jax.Array) -> jax.Array:
        moved: jax.Array = _move(y, size * noise * (_ROUNDING * self._strength))
        return moved

    def _noise(self, bits: Any) -> jax.Array:
        noise: jax.Array = _noise(
            np.uint32(bits % 2**32) if isinstance(bits, int) else bits, self._seed
        )
        return noise


# The helpers under `jit` are traced once for each shape, which makes tracing several times quicker.
@jax.jit
def _mix(bits: jax.Array) -> jax.Array:
    for factor in (0x9E3779B1, 0x7FEB352D):
        bits = (bits ^ (bits >> 16)) * np.uint32(factor)
    return bits ^ (bits >> 15)


@jax.jit
def _noise(bits: jax.Array, seed: jax.Array) -> jax.Array:
    """Evenly from -1 to 1."""
    return lax.bitcast_convert_type(_mix(bits ^ seed), jnp.int32).astype(jnp.float32) / 2.0**31


@jax.jit
def _bits(x: jax.Array) -> jax.Array:
    """Hashes floats to 32 bits. A number and its negative round alike, and get the same."""
    size = abs(x).astype(_real(x.dtype))
    words = lax.bitcast_convert_type(size, jnp.uint32)
    return words if words.ndim == x.ndim else words[..., 0] ^ words[..., 1]


@jax.jit
def _move(y: jax.Array, by: jax.Array) -> jax.Array:
    if y.dtype.kind == "c":
        return lax.complex(_move(y.real, by), _move(y.imag, -by))
    wide = y.astype(_real(y.dtype))
    moved = (wide + jnp.where(wide < 0, -by, by)).astype(y.dtype)
    return jnp.where(jnp.isfinite(moved) & (by != 0), moved, y)


def _unless_overflowed(y: Any, operands: Iterable[Any], stand_in: jax.Array) -> Any:
    if not _can_round(y):
        return y
    given = (jnp.isfinite(x) for x in operands if _can_round(x) and x.shape in (y.shape, ()))
    fresh = functools.reduce(jnp.logical_and, given, ~jnp.isfinite(y) & (stand_in != 0))
    return jnp.where(fresh, stand_in.astype(y.dtype), y)


def _unless_underflowed(y: jax.Array, x: jax.Array, stand_in: jax.Array) -> jax.Array:
    """XLA flushes to zero what other runtimes keep as subnormal numbers, and can still rank."""
    if y.dtype != _real(y.dtype):
        return y
    tiny = float(jnp.finfo(y.dtype).tiny)
    vanished = (y < 1e3 * tiny) & (abs(x) < -2 * math.log(tiny)) & (stand_in != 0)
    return jnp.where(vanished, 1e8 * tiny * abs(x) ** -jnp.sign(stand_in), y)


def _constant(value: Any, atom: Any) -> Any:
    """A literal may be a Python number, also where a call has passed it on."""
    return value if isinstance(value, jax.Ref) else jnp.asarray(value, atom.aval.dtype)


def _step(y: jax.Array) -> jax.Array:
    """About a unit in the last place, which shrinks no further among subnormal numbers."""
    size = abs(y).astype(_real(y.dtype))
    return _epsilon(y.dtype) * jnp.maximum(size, float(jnp.finfo(y.dtype).tiny)) * (size > 0)


def _whole(x: jax.Array) -> jax.Array:
    return jnp.floor(x.real) == x


def _small(y: jax.Array) -> jax.Array:
    """Whether every whole number up to this one is exact in its dtype."""
    return abs(y) <= 1 / _epsilon(y.dtype)


def _fits(x: jax.Array, dtype: Any) -> jax.Array:
    info = jnp.finfo(dtype)
    return lax.reduce_precision(x.real, info.nexp, info.nmant) == x


def _can_round(value: Any) -> bool:
    """Types of 8 bits and fewer are left out: a cast to one is a quantiser, and must be kept."""
    dtype = getattr(getattr(value, "aval", value), "dtype", None)
    return isinstance(dtype, np.dtype) and is_float(dtype) and dtype.itemsize > 1


def _epsilon(dtype: Any) -> float:
    return float(jnp.finfo(dtype).eps)


def _real(dtype: Any) -> Any:
    """The real type in which runtimes compute with this one."""
    return jnp.float64 if is_float(dtype) and jnp.finfo(dtype).bits == 64 else jnp.float32


def _operand_epsilon(equation: Any) -> float | None:
    """The rounding unit of the narrow type to which a named dot algorithm rounds its operands."""
    algorithm = equation.params.get("precision")
    if isinstance(algorithm, lax.DotAlgorithm):
        narrow, passes = algorithm.lhs_precision_type, algorithm.num_primitive_operations
        return _epsilon(narrow) ** min(passes, 2)
    if not isinstance(algorithm, lax.DotAlgorithmPreset):
        return None
    epsilon = {"BF16": 2.0**-7, "F16": 2.0**-10, "TF32": 2.0**-10}.get(algorithm.name.split("_")[0])
    in_passes = "_X" in algorithm.name
    return epsilon**2 if epsilon and in_passes else epsilon


def _terms(equation: Any) -> Any:
    """How many terms each element of a sum has."""
    name, params = equation.primitive.name, equation.params
    shapes = [atom.aval.shape for atom in equation.invars]
    if name == "dot_general":
        return math.prod(shapes[0][axis] for axis in params["dimension_numbers"][0][0])
    if name == "conv_general_dilated":
        return math.prod(shapes[1]) / max(shapes[1][params["dimension_numbers"].rhs_spec[0]], 1)
    if name == "cumsum":
        return shapes[0][params["axis"]]
    if name == "reduce_window_sum":
        return math.prod(params["window_dimensions"])
    return max(math.prod(shapes[-1]) / max(equation.outvars[0].aval.size, 1), 1)
