"""Element-wise semantics at the edges, and the dtypes that are carried in others."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.converters.lowering.support import COLUMNS, assert_agree, case, exact, floats

INF, NAN = np.inf, np.nan
EDGES = [0, 1e-30, 1e-6, 0.01, 0.3, 0.49999997, 0.5, 0.999, 1, 1.001, 1.5, 2, 2.5, 3.3, 7.2, 20.5]
EDGES += [88, 300.25, 8388609, 3e9, 1e30, INF]
REALS = np.array([*EDGES, *(-np.array(EDGES)), NAN], np.float32)
MODERATE = REALS[~(np.isfinite(REALS) & (abs(REALS) > 100))]
INTS = np.array(
    [0, 1, -1, 2, 7, -7, 31, 32, 2**24 + 1, 1234567891, -987654321, 2**31 - 1, -(2**31)]
)
INTS = INTS.astype(np.int32)


def pairs(values):
    return tuple(np.array(side) for side in zip(*itertools.product(values, values), strict=True))


def named(names, *args, rtol=0, atol=0, suffix=""):
    return [case(n + suffix, getattr(lax, n), *args, rtol=rtol, atol=atol) for n in names.split()]


def to(dtype):
    return functools.partial(lax.convert_element_type, new_dtype=dtype)


def bitcast(dtype):
    return functools.partial(lax.bitcast_convert_type, new_dtype=dtype)


FEW = pairs(np.array([0, 1, -1, 2.5, -3, 0.5, 7, INF, -INF, NAN], np.float32))
UNARY = "exp expm1 log log1p sqrt rsqrt cbrt asin acos atan sinh cosh tanh asinh acosh atanh"
FLOATS = [
    *named("abs neg sign floor ceil round is_finite", REALS),
    exact("round to even", jnp.round, REALS),
    *named(UNARY + " erf erfc erf_inv bessel_i0e bessel_i1e", REALS, rtol=2e-5, atol=1e-37),
    *named("sin cos tan logistic lgamma digamma exp2", MODERATE, rtol=2e-5, atol=2e-6),
    *named("max min eq ne lt le gt ge rem", *FEW),
    *named("add sub mul div pow atan2", *FEW, rtol=1e-6),
    exact("nextafter", lambda x: lax.nextafter(x + 0.25, x * 0 + 1), REALS),
    case("integer powers", lambda x: [x**n for n in (0, 1, 2, 5, -3)], MODERATE),
    case("integer exponent", lambda x, n: jnp.power(x, n % 4), floats(13), INTS),
    exact("constant bounds", lambda x: [jnp.clip(x, -1, 2), jnp.minimum(x, 3)], REALS),
    exact("to integers", lambda x: [to(d)(x) for d in ("int32", "uint32", "uint8", bool)], REALS),
    exact("float bits", lambda x: [bitcast(np.int32)(x), jnp.signbit(x)], REALS),
    exact("from bits", bitcast(np.float32), REALS.view(np.int32)),
    exact("reduce_precision", lambda x: lax.reduce_precision(x, 5, 7), REALS),
]

BINARY = "add sub mul div rem max min lt ge eq bitwise_and bitwise_or bitwise_xor"
SHIFTS = "shift_left shift_right_logical shift_right_arithmetic"
INTEGERS = [
    *named(f"{BINARY} {SHIFTS}", *pairs(INTS)),
    *named("neg abs sign bitwise_not population_count clz", INTS),
    exact("constants", lambda x: [x // 7, x % -5, x >> 31, x << 9, x & 255, x * 3, x**3], INTS),
    exact("to float", to(np.float32), INTS),
    *named("max min lt eq ne bitwise_xor", *pairs([False, True]), suffix=" bool"),
]


def _narrow_integers(dtype, names):
    return named(names, *pairs(INTS.astype(dtype)), suffix=f" {dtype}")


def _complex(fn):
    def on_parts(a, b):
        z = fn(lax.complex(a, b))
        return z.real, z.imag

    return on_parts


def _bfloat16_layer(x):
    h = x.astype(jnp.bfloat16)
    h = jax.nn.gelu(jax.nn.silu(h @ h) + h)
    return jax.nn.softmax(h).astype(np.float32), h.mean(0).astype(np.float32)


# Every other value lies halfway between two of a narrower dtype.
TIES = np.concatenate([(np.arange(2048, 4096, 1) / 2048), REALS, [65519, 65520, 3.39e38, 3e-8]])
TIES = TIES.astype(np.float32)
CARRIED = [
    *_narrow_integers("uint32", "mul div rem max lt shift_right_logical"),
    *_narrow_integers("uint8", "sub mul div shift_right_arithmetic"),
    *_narrow_integers("int8", "add shift_right_logical"),
    exact(
        "uint32", lambda x: [to("float32")(x), x.max(), x.argmin(), x.sum()], INTS.view("uint32")
    ),
    exact("bytes", lambda x: bitcast("int32")(bitcast("uint8")(x)[:, ::-1]), INTS),
    *[exact(f"round to {d}", to(d), TIES) for d in ("bfloat16", "float16", "float8_e4m3fn")],
    exact("bfloat16 in and out", lambda x: x * x, floats(9).astype(jnp.bfloat16)),
    case("bfloat16 layer", _bfloat16_layer, floats(4, 4)),
    exact("float16 bits", bitcast("uint16"), MODERATE.astype(np.float16)),
    *[
        case(f"complex {fn.__name__}", _complex(fn), floats(9), floats(9, seed=1))
        for fn in (jnp.abs, jnp.exp, jnp.log, jnp.sqrt, jnp.tanh, jnp.sin, jnp.cumprod, jnp.sort)
    ],
    case(
        "complex algebra", _complex(lambda z: z @ z.mT / z[0, 0] ** 1.5), floats(3, 4), floats(3, 4)
    ),
]


def _draws(words):
    first, second = jax.random.split(jax.random.wrap_key_data(words))
    return jax.random.bits(first, (5,)), jax.random.uniform(jax.random.fold_in(second, 7), (2, 3))


RANDOM = [exact("threefry", _draws, np.array([0xDEADBEEF, 0x12345678], np.uint32))]


@pytest.mark.parametrize("target", COLUMNS)
def test_floats_and_integers_at_the_edges(target):
    assert_agree(target, FLOATS + INTEGERS)


@pytest.mark.parametrize("target", COLUMNS)
def test_carried_dtypes(target):
    assert_agree(target, CARRIED)


@pytest.mark.parametrize(
    "target", ["tensorflow", pytest.param("tfjs", marks=pytest.mark.quick), "litert"]
)
def test_random_numbers_are_the_same_bits(target):
    assert_agree(target, RANDOM)
