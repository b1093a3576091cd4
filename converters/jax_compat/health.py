"""Tries each feature that depends on JAX's private API, for `jaxcross doctor`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
from jax.extend import random
from packaging.version import Version

from jaxcross.converters import jax_compat
from jaxcross.converters.backends import LostFeatureError
from jaxcross.converters.jax_compat.features import NEWEST_TESTED, Feature, needed_for
from jaxcross.converters.jax_compat.plain_values import lowering_of_high_level


def problems() -> list[str]:
    """A sentence for a JAX that is newer than any tested, and one for each lost feature."""
    found = []
    if Version(jax.__version__) > Version(NEWEST_TESTED):
        found.append(
            f"JAX {jax.__version__} is newer than any that this jaxcross was tested with (up to "
            f"{NEWEST_TESTED}). If it misbehaves: pip install 'jax<={NEWEST_TESTED}'"
        )
    for feature, use in _USES.items():
        try:
            with needed_for(feature):
                use()
        except LostFeatureError as error:
            found.append(str(error))
    return found


def _last_equation(function: Callable[[Any], Any], argument: Any = 1.0) -> Any:
    return jax.make_jaxpr(function)(argument).eqns[-1]


def _symbolic_sizes() -> None:
    shape = jax.export.symbolic_shape("2 * b")
    jax_compat.solve_dimensions([shape])
    jax_compat.dimension_terms(shape[0])


def _scans() -> None:
    scan = _last_equation(lambda x: jax.lax.scan(lambda c, _: (c * x, c), x, length=2))
    jax_compat.scan_counts(scan.params, len(scan.invars))


def _references() -> None:
    outside = jax.new_ref(1.0)
    jax_compat.prepared(jax.make_jaxpr(lambda: outside[...])())


def _pallas() -> None:
    from jax.experimental import pallas

    def copy(source: Any, target: Any) -> None:
        target[...] = source[...]

    array = jax_compat.spec((1,), "float32")
    call = _last_equation(pallas.pallas_call(copy, array), array)
    jax_compat.interpreted_kernel(call.params, [array])


def _definitions() -> None:
    if jax_compat.definition(jax.lax.igamma_p) is None:
        raise LookupError("its lowering rules have another form")


def _custom_keys() -> None:
    known = random.threefry_prng_impl
    parts = {name: getattr(known, name) for name in ("seed", "split", "random_bits", "fold_in")}
    custom = random.define_prng_impl(key_shape=known.key_shape, name="custom", **parts)
    jax_compat.key_generator(jax.random.key_dtype(custom))


def _random_bits() -> None:
    key = jax.eval_shape(jax.random.key, 0)
    draw = _last_equation(jax.random.bits, key)
    jax_compat.threefry_partitionable(draw)
    if "bits" in draw.primitive.name:
        jax_compat.bit_source(key.dtype, draw.primitive.name, draw.params)


def _sent_traces() -> None:
    equation = _last_equation(jax.lax.sin)
    size: Any = jax.export.symbolic_shape("n")[0]
    parts = equation, equation.ctx, size, size.scope
    for rebuild, arguments, *_ in map(jax_compat.reduce_part, parts):
        rebuild(*arguments)


def _executables() -> None:
    with jax_compat.compiling_into(None):
        pass


_USES: dict[Feature, Callable[[], object]] = {
    Feature.SYMBOLIC_SIZES: _symbolic_sizes,
    Feature.SCANS: _scans,
    Feature.REFERENCES: _references,
    Feature.HIGH_LEVEL: lowering_of_high_level,
    Feature.PALLAS: _pallas,
    Feature.DEFINITIONS: _definitions,
    Feature.CUSTOM_KEYS: _custom_keys,
    Feature.RANDOM_BITS: _random_bits,
    Feature.SAMPLERS: lambda: jax_compat.sampler("random_gamma"),
    Feature.SOURCE_LINES: lambda: jax_compat.call_stack(_last_equation(jax.lax.sin)),
    Feature.LOCAL_PYTREES: lambda: jax_compat.pytree_node(jax.tree_util.Partial),
    Feature.SENT_TRACES: _sent_traces,
    Feature.EXECUTABLES: _executables,
}
