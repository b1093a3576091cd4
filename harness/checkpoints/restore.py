"""Replaces a model's weights by a checkpoint's: all of them, or none."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from jaxcross.harness import storage
from jaxcross.harness.checkpoints.dtypes import cast
from jaxcross.harness.checkpoints.formats.detect import read_checkpoint
from jaxcross.harness.checkpoints.formats.stored import LeafType, Stored, by_name, named_leaves
from jaxcross.harness.checkpoints.matching import Match, Matcher
from jaxcross.harness.checkpoints.names import Name, show, unboxed
from jaxcross.harness.checkpoints.reading import reading
from jaxcross.harness.errors import UsageError

_ARRAY = jax.Array | np.ndarray | np.generic | jax.ShapeDtypeStruct
_NUMBER = bool | int | float | complex


@dataclass(frozen=True)
class Restored:
    """Trained weights.

    Attributes:
        variables: The model's pytree, with the checkpoint's values in the model's dtypes.
        digest: 16 hex digits of a SHA-256 of those values. It does not depend on the format.
        key: Where in the checkpoint the weights were found. None for its top level.
        notes: What the user should know, such as a change of dtype.
    """

    variables: Any
    digest: str
    key: str | None
    notes: tuple[str, ...] = ()


def restore(variables: Any, location: storage.Location, key: str | None = None) -> Restored:
    """Reads one step, local or remote.

    Args:
        variables: The model's variables, or their shapes. They are not changed.
        location: A file or a step folder.
        key: Where in the checkpoint the weights stand, such as `state/ema_params`.

    Raises:
        UsageError: The checkpoint cannot be read, or does not fit. Every bad leaf is listed.
    """
    leaves, structure = jax.tree.flatten(variables)
    names = unboxed(name for name, _ in named_leaves(variables))
    own = _restorable(names, leaves)
    with storage.local_copy(location) as path, reading(f"the checkpoint {location}"):
        stored = read_checkpoint(path, list(own))
        originals = by_name(zip(unboxed(stored.leaves), stored.leaves, strict=True))
        found = {name: stored.leaves[original] for name, original in originals.items()}
        expected = {name: _expected(leaf) for name, leaf in own.items()}
        numbers = {name for name, leaf in own.items() if not isinstance(leaf, _ARRAY)}
        match = Matcher(expected, numbers, found).find(key or None)
        _refuse(location, match.key, match.problems)
        targets = {originals[source]: name for name, source in match.sources.items()}
        values, digest, overflows = _load(stored, targets, own)
        _refuse(location, match.key, overflows)
    restored = [values.get(name, leaf) for name, leaf in zip(names, leaves, strict=True)]
    return Restored(
        jax.tree.unflatten(structure, restored),
        digest,
        show(match.key) if match.key else None,
        _notes(match, own, found),
    )


def _restorable(names: list[Name], leaves: list[Any]) -> dict[Name, Any]:
    pairs = [
        pair for pair in zip(names, leaves, strict=True) if isinstance(pair[1], _ARRAY | _NUMBER)
    ]
    if not any(isinstance(leaf, _ARRAY) for _, leaf in pairs):
        raise UsageError(
            "The model has no variables, so a checkpoint has nowhere to go. Give its weights to "
            "ModelHarness as `variables`, and not inside `apply`."
        )
    try:
        return by_name(pairs)
    except ValueError as error:
        raise UsageError(f"Among the model's variables, {error}. Rename one.") from error


def _is_key(leaf: Any) -> bool:
    return isinstance(leaf, _ARRAY) and jax.numpy.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _expected(leaf: Any) -> LeafType:
    if _is_key(leaf):
        leaf = jax.eval_shape(jax.random.key_data, leaf)
    if not isinstance(leaf, _ARRAY):
        return LeafType((), np.asarray(leaf).dtype)
    return LeafType(leaf.shape, np.dtype(jax.dtypes.canonicalize_dtype(leaf.dtype)))


def _load(
    stored: Stored, targets: Mapping[Name, Name], own: Mapping[Name, Any]
) -> tuple[dict[Name, Any], str, list[str]]:
    """Moves the leaves to JAX one by one, so that only one is held twice at a time."""
    values: dict[Name, Any] = {}
    digests, overflows = [], []
    for source, array in stored.load(list(targets)):
        name = targets[source]
        expected = _expected(own[name])
        try:
            array = cast(array, expected.dtype)
        except OverflowError as error:
            overflows.append(f"too large: {show(name)} {error}")
            continue
        if not isinstance(own[name], _ARRAY):
            # Equinox saves its training mode as a leaf. The harness has chosen the mode.
            values[name] = own[name] if name[-1:] == ("inference",) else array.item()
            continue
        content = hashlib.sha256(np.ravel(array).view(np.uint8).data).hexdigest()
        digests.append(f"{show(name)} {expected} {content}")
        values[name] = jax.device_put(array)
        if _is_key(own[name]):
            values[name] = jax.random.wrap_key_data(values[name], dtype=own[name].dtype)
    return values, hashlib.sha256("\n".join(sorted(digests)).encode()).hexdigest()[:16], overflows


def _refuse(location: storage.Location, key: Name, problems: list[str]) -> None:
    if problems:
        where = f" (at {show(key)})" if key else ""
        listed = "".join(f"\n  {problem}" for problem in problems)
        raise UsageError(
            f"The checkpoint {location}{where} does not fit the model:{listed}\n"
            "Build the model as it was trained, or say where its weights are with --checkpoint_key."
        )


def _notes(
    match: Match, own: Mapping[Name, Any], found: Mapping[Name, LeafType]
) -> tuple[str, ...]:
    casts = {
        f"Weights stored as {found[source].dtype} are cast to the model's {dtype}."
        for name, source in match.sources.items()
        if isinstance(own[name], _ARRAY)
        and (dtype := _expected(own[name]).dtype) != found[source].dtype
    }
    notes = sorted(casts)
    if kept := [show(name) for name in own if name not in match.sources]:
        notes.append(
            f"Python numbers that the checkpoint lacks keep their value: {', '.join(kept)}."
        )
    used = {source[:end] for source in match.sources.values() for end in range(len(source) + 1)}
    unused = {
        next(name[:end] for end in range(len(name) + 1) if name[:end] not in used)
        for name in found
        if name not in used
    }
    if unused:
        notes.append(f"Not read from the checkpoint: {', '.join(sorted(map(show, unused)))}.")
    return tuple(notes)
