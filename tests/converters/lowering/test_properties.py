"""Seeded random cases of the primitives that have many parameters, compared with JAX.

Set JAXCROSS_TEST_SEEDS=N to try N seeds rather than one.
"""

import functools
import os

import jax
import numpy as np
import pytest
from jax import lax

from tests.converters.lowering.support import COLUMNS, assert_agree, case


def _ints(rng, low, high, count):
    return tuple(rng.integers(low, high + 1, count).tolist())


def _subset(rng, items, count=None):
    items = list(items)
    count = rng.integers(len(items) + 1) if count is None else count
    return tuple(sorted(items[i] for i in rng.permutation(len(items))[:count]))


def _shuffled(rng, items):
    return tuple(items[i] for i in rng.permutation(len(items)))


def _values(rng, shape, dtype=np.float32):
    """Small whole numbers: sums are exact in any order, and there are ties."""
    return rng.integers(-4, 5, shape).astype(dtype)


def _dtype(rng):
    return np.int32 if rng.random() < 0.25 else np.float32


def _windows(rng):
    """An operand, indices in and out of bounds, and the layout that gather and scatter share."""
    shape = _ints(rng, 1, 4, rng.integers(1, 5))
    axes = range(len(shape))
    batching = _subset(rng, axes, rng.integers(min(2, len(shape))))
    free = [axis for axis in axes if axis not in batching]
    indexed = _shuffled(rng, _subset(rng, free, rng.integers(1, len(free) + 1)))
    collapsed = _subset(rng, free)
    sizes = [1 if a in collapsed + batching else int(rng.integers(1, shape[a] + 1)) for a in axes]
    batch = list(_ints(rng, 1, 3, rng.integers(len(batching), 3)))
    partners = _subset(rng, range(len(batch)), len(batching))
    for axis, partner in zip(batching, partners, strict=True):
        batch[partner] = shape[axis]
    window = [sizes[axis] for axis in free if axis not in collapsed]
    places = _subset(rng, range(len(batch) + len(window)), len(window))
    supply = {True: iter(window), False: iter(batch)}
    result = [next(supply[place in places]) for place in range(len(batch) + len(window))]
    indices = rng.choice([-1, 0, 0, 0, 1, 1, 2, 4], (*batch, len(indexed))).astype(np.int32)
    numbers = places, collapsed, indexed, batching, partners
    return _values(rng, shape, _dtype(rng)), indices, numbers, sizes, result


def gather(rng):
    x, indices, numbers, sizes, _ = _windows(rng)
    numbers, mode = lax.GatherDimensionNumbers(*numbers), str(rng.choice(["clip", "fill"]))
    fn = functools.partial(lax.gather, dimension_numbers=numbers, slice_sizes=sizes, mode=mode)
    return fn, x, indices


def scatter(rng):
    x, indices, numbers, _, shape = _windows(rng)
    kind = rng.choice(
        [lax.scatter, lax.scatter_add, lax.scatter_mul, lax.scatter_min, lax.scatter_max]
    )
    numbers, mode = lax.ScatterDimensionNumbers(*numbers), str(rng.choice(["clip", "drop"]))
    # Which of several updates to one place `scatter` keeps is not defined, so they are alike.
    updates = np.full(shape, 9, x.dtype) if kind is lax.scatter else _values(rng, shape, x.dtype)
    return functools.partial(kind, dimension_numbers=numbers, mode=mode), x, indices, updates


def _sometimes(rng, count, high):
    return _ints(rng, 1, high if rng.random() < 0.4 else 1, count)


def convolution(rng):
    rank = int(rng.choice([1, 2, 2, 2, 3]))
    groups, by_batch = int(rng.choice([1, 1, 2, 3])), rng.random() < 0.25
    batch, ins, outs = _ints(rng, 1, 2, 3)
    space = "XYZ"[:rank]
    layouts = ["".join(_shuffled(rng, letters + space)) for letters in ("NC", "IO", "NC")]
    sizes = {"N": batch * (groups if by_batch else 1), "C": ins * (1 if by_batch else groups)}
    sizes |= dict(zip(space, _ints(rng, 5, 7, rank), strict=True))
    taps = {"I": ins, "O": outs * groups} | dict(zip(space, _ints(rng, 1, 3, rank), strict=True))
    spread = _sometimes(rng, rank, 3)
    explicit = max(spread) > 1 or rng.random() < 0.5
    fn = functools.partial(
        lax.conv_general_dilated,
        window_strides=_sometimes(rng, rank, 3),
        padding=[(int(rng.integers(-1, 3)), int(rng.integers(1, 4))) for _ in space]
        if explicit
        else "SAME",
        lhs_dilation=spread,
        rhs_dilation=_sometimes(rng, rank, 2),
        dimension_numbers=tuple(layouts),
        **{"batch_group_count" if by_batch else "feature_group_count": groups},
    )
    x, kernel = [sizes[axis] for axis in layouts[0]], [taps[axis] for axis in layouts[1]]
    return fn, _values(rng, x), _values(rng, kernel)


def window(rng):
    rank = rng.integers(1, 5)
    moving = _subset(rng, range(rank), rng.integers(1, 4))

    def on_moving(values, rest=1):
        return tuple(value if axis in moving else rest for axis, value in enumerate(values))

    initial, combine = [(0.0, lax.add), (-np.inf, lax.max), (np.inf, lax.min)][rng.integers(3)]
    differentiated = rng.random() < 0.4
    pool = functools.partial(
        lax.reduce_window,
        init_value=initial,
        computation=combine,
        window_dimensions=on_moving(_ints(rng, 1, 2 if differentiated else 3, rank)),
        window_strides=on_moving(_ints(rng, 1, 3, rank)),
        padding=on_moving([_ints(rng, 0, 1, 2) for _ in range(rank)], (0, 0))
        if rng.random() < 0.5
        else "SAME",
        base_dilation=on_moving(_sometimes(rng, rank, 1 if differentiated else 2)),
        window_dilation=on_moving(_sometimes(rng, rank, 1 if differentiated else 2)),
    )
    fn = functools.partial(_pulled_back, pool) if differentiated else pool
    return fn, _values(rng, on_moving(_ints(rng, 5, 6, rank), 2))


def _pulled_back(fn, x):
    y, pull_back = jax.vjp(fn, x)
    return pull_back(y.clip(-9, 9))


def dot(rng):
    batch, summed, left, right = ([(kind, i) for i in range(rng.integers(3))] for kind in "bslr")
    sizes = {axis: int(rng.integers(1, 4)) for axis in batch + summed + left + right}
    sides = _shuffled(rng, batch + summed + left), _shuffled(rng, batch + summed + right)
    numbers = [[[side.index(a) for a in axes] for side in sides] for axes in (summed, batch)]
    dtype = _dtype(rng)
    operands = (_values(rng, [sizes[axis] for axis in side], dtype) for side in sides)
    return functools.partial(lax.dot_general, dimension_numbers=numbers), *operands


def pad(rng):
    shape, dtype = _ints(rng, 2, 4, rng.integers(1, 6)), _dtype(rng)
    config = [(*_ints(rng, -1, 2, 2), int(rng.choice([0, 0, 1, 2]))) for _ in shape]
    return functools.partial(lax.pad, padding_config=config), _values(rng, shape, dtype), dtype(7)


@functools.cache
def cases(seed):
    made = []
    for number, family in enumerate([gather, scatter, convolution, window, dot, pad]):
        rng = np.random.default_rng([seed, number])
        for _ in range(8):
            fn, *args = family(rng)
            made.append(case(f"{family.__name__} {[x.shape for x in args]} {fn}", fn, *args))
    return made


@pytest.mark.parametrize("seed", range(int(os.environ.get("JAXCROSS_TEST_SEEDS", "1"))))
@pytest.mark.parametrize("target", COLUMNS)
def test_random_parameters(target, seed):
    assert_agree(target, cases(seed))
