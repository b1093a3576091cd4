"""JAX's own primitive cases, and what it means for a result to agree with JAX's."""

from __future__ import annotations

import zlib
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from benchmarks.primitives_page import RMS_FACTOR, WORST_FACTOR
from jaxcross.converters.jax_compat import primitive_cases

RTOL, ATOL = 1e-4, 1e-5
Arrays = Sequence[NDArray[Any]]


@dataclass(frozen=True)
class Case:
    """One of JAX's cases, with seeded inputs."""

    name: str
    harness: Any

    @property
    def group(self) -> str:
        """JAX's name for the family of cases: mostly the primitive's."""
        return str(self.harness.group_name)

    def inputs(self) -> list[NDArray[Any]]:
        """The same on every run."""
        made = self.harness.dyn_args_maker(np.random.RandomState(zlib.crc32(self.name.encode())))
        return [np.asarray(jax.numpy.asarray(x)) for x in jax.tree.leaves(made)]

    def function(self) -> Callable[..., list[jax.Array]]:
        """From flat inputs to flat outputs."""
        tree = jax.tree.structure(self.harness.dyn_args_maker(np.random.RandomState(0)))
        return lambda *xs: jax.tree.leaves(self.harness.dyn_fun(*tree.unflatten(xs)))

    def disagreement(self, inputs: Arrays, expected: Arrays, found: Arrays) -> str | None:
        """How a result differs from JAX's, if it does."""
        types = [[(y.shape, y.dtype.name) for y in ys] for ys in (expected, found)]
        if types[0] != types[1]:
            return f"expected {types[0]}, found {types[1]}"
        judge = _PROPERTIES.get(self.group)
        pairs = (
            judge(self, inputs[0], expected, found) if judge else zip(expected, found, strict=True)
        )
        return next(filter(None, (_difference(*pair) for pair in pairs)), None)

    def is_rounding(self, inputs: Arrays, expected: Arrays, found: Arrays) -> bool:
        """Whether a result is about as near float64's as JAX's is."""
        if self.group in _PROPERTIES or any(y.dtype != np.float32 for y in (*expected, *found)):
            return False
        wide = [x.astype(np.float64) if x.dtype == np.float32 else x for x in inputs]
        try:
            with jax.enable_x64(True):
                precise = [np.asarray(y) for y in jax.jit(self.function())(*wide)]
        except (TypeError, ValueError):
            return False
        errors = [
            (abs(ours - truth), abs(own - truth))
            for ours, own, truth in zip(found, expected, precise, strict=True)
            if ours.shape == truth.shape
        ]
        return len(errors) == len(found) and all(
            ours.max() <= WORST_FACTOR * own.max()
            and np.linalg.norm(ours) <= RMS_FACTOR * np.linalg.norm(own)
            for ours, own in errors
        )


def all_cases() -> list[Case]:
    """The float32, int32 and bool cases that JAX runs on the CPU."""
    seen: Counter[str] = Counter()
    cases = []
    for harness in primitive_cases():
        if any(harness.dtype == d for d in (np.float32, np.int32, np.bool_)) and harness.filter(
            "cpu"
        ):
            seen[harness.fullname] += 1
            cases.append(Case(f"{harness.fullname}#{seen[harness.fullname]}", harness))
    return cases


def _difference(expected: NDArray[Any], found: NDArray[Any]) -> str | None:
    if expected.dtype.kind in "biu":
        wrong = expected != found
    else:
        wrong = ~np.isclose(found, expected, RTOL, ATOL, equal_nan=True)
    if not wrong.any():
        return None
    return f"{wrong.sum()} of {wrong.size} differ: {found[wrong][0]} for {expected[wrong][0]}"


# A factorisation has several right answers. Each function below gives pairs of arrays that are
# equal for all of them. Matrices are scaled to norm 1, since that bounds the rounding of any entry.
Pairs = list[tuple[NDArray[Any], NDArray[Any]]]


def _adjoint(x: NDArray[Any]) -> NDArray[Any]:
    return x.mT.conj()


def _scaled(matrix: NDArray[Any], pairs: Pairs) -> Pairs:
    norm = np.linalg.norm(matrix, 2, axis=(-2, -1)).max() if matrix.size else 1
    return [(expected / norm, found / norm) for expected, found in pairs]


def _orthonormal(columns: NDArray[Any]) -> Pairs:
    gram = _adjoint(columns) @ columns
    return [(np.broadcast_to(np.eye(gram.shape[-1]), gram.shape), gram)]


def _eigh(case: Case, a: NDArray[Any], expected: Arrays, found: Arrays) -> Pairs:
    vectors, values = found
    a = (a + _adjoint(a)) / 2  # As the case does.
    pairs = [(expected[1], values), (a @ vectors, vectors * values[..., None, :])]
    return _scaled(a, pairs) + _orthonormal(vectors)


def _svd(case: Case, a: NDArray[Any], expected: Arrays, found: Arrays) -> Pairs:
    if len(found) == 1:
        return _scaled(a, [(expected[0], found[0])])
    values, u, vh = found
    count = values.shape[-1]
    product = (u[..., :count] * values[..., None, :]) @ vh[..., :count, :]
    pairs = _scaled(a, [(expected[0], values), (a, product)])
    return pairs + _orthonormal(u) + _orthonormal(_adjoint(vh))


def _eig(case: Case, a: NDArray[Any], expected: Arrays, found: Arrays) -> Pairs:
    values, *vectors = found
    if not a.size:
        return []
    gaps = abs(expected[0][..., :, None] - values[..., None, :])  # Their order is free.
    pairs = [(np.zeros(values.shape), gaps.min(axis)) for axis in (-1, -2)]
    if case.harness.params["compute_left_eigenvectors"]:
        pairs.append((_adjoint(a) @ vectors[0], vectors[0] * values.conj()[..., None, :]))
    if case.harness.params["compute_right_eigenvectors"]:
        pairs.append((a @ vectors[-1], vectors[-1] * values[..., None, :]))
    lengths = [(np.ones(values.shape), np.linalg.norm(v, axis=-2)) for v in vectors]
    return _scaled(a, pairs) + lengths


def _sort(case: Case, a: NDArray[Any], expected: Arrays, found: Arrays) -> Pairs:
    """An unstable sort must order the keys and keep each record whole. Ties are free."""
    params = case.harness.params
    if params["is_stable"] or params["num_keys"] == len(found):
        return list(zip(expected, found, strict=True))

    def records(arrays: Arrays) -> Arrays:
        order = np.lexsort(arrays[::-1], params["dimension"])
        return [np.take_along_axis(x, order, params["dimension"]) for x in arrays]

    keys = list(zip(expected, found, strict=True))[: params["num_keys"]]
    return keys + list(zip(records(expected), records(found), strict=True))


_PROPERTIES: dict[str, Callable[[Case, NDArray[Any], Arrays, Arrays], Pairs]] = {
    "eig": _eig,
    "eigh": _eigh,
    "sort": _sort,
    "svd": _svd,
}
