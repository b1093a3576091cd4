"""Reading `polymorphic_shapes` and `polymorphic_constraints` before JAX parses them."""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection, Sequence
from typing import Any

SYMBOL = re.compile(r"\b[A-Za-z_]\w*\b(?!\s*\()")


def symbols_in(text: str) -> list[str]:
    """The symbols of shape specs or constraints, in order of first appearance."""
    return [name for name in dict.fromkeys(SYMBOL.findall(text)) if name != "_"]


def symbols_of(specs: Any) -> set[str]:
    """The symbols in a pytree of shape specs. A `None` within a spec does not count."""
    import jax

    return set(symbols_in(", ".join(map(str, jax.tree.leaves(specs))))) - {"None"}


def spec_per_leaf(specs: Any, arguments: Any) -> list[str | None]:
    """Broadcasts `specs`, a prefix of the arguments' pytree, to a spec or None for each array."""
    import jax

    found: list[str | None] = []
    jax.tree.map(
        lambda spec, subtree: found.extend([spec] * len(jax.tree.leaves(subtree))),
        type(arguments)(specs) if isinstance(specs, list | tuple) else specs,
        arguments,
        is_leaf=lambda spec: spec is None,
    )
    return found


def with_unknowns_named(specs: Sequence[str | None]) -> list[str | None]:
    """Gives each `None` within the specs a symbol of its own: `unknown1`, `unknown2` and so on.

    JAX would read them all as one symbol named None, and so take those sizes as equal.
    """
    taken = symbols_of(list(specs))
    names = (name for n in itertools.count(1) if (name := f"unknown{n}") not in taken)
    return [spec and re.sub(r"\bNone\b", lambda _: next(names), spec) for spec in specs]


def check_constraints(constraints: Sequence[str], variants: Sequence[Collection[str]]) -> None:
    """Raises a `ValueError` for a constraint whose symbols are not all in one variant."""
    for constraint in constraints:
        symbols = symbols_in(constraint)
        if any(set(symbols) <= set(variant) for variant in variants):
            continue
        known = sorted({symbol for variant in variants for symbol in variant})
        if unknown := [symbol for symbol in symbols if symbol not in known]:
            fault = f"names {', '.join(unknown)}, which no shape has"
        else:
            fault = "names symbols that no one variant has together"
        have = f"The symbols of the shapes are: {', '.join(known)}" if known else "No shape has any"
        raise ValueError(
            f'The constraint "{constraint}" {fault}. {have}. Use the same symbols in '
            "`polymorphic_shapes` and `polymorphic_constraints`, or leave the constraint out."
        )
