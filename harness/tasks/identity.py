"""What a model and its rows are, in terms that can be compared between runs and machines."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcross.converters.stateful import StatefulProgram
from jaxcross.harness import storage
from jaxcross.harness.catalog import loading
from jaxcross.harness.catalog.code import DIGITS, used_code
from jaxcross.harness.digests import digest_of
from jaxcross.harness.models.entries import Model
from jaxcross.harness.models.fingerprint import digest_arrays, printed_program
from jaxcross.harness.tasks.specs import ModelIdentity, ModelSpec, RowIdentity, RowSpec
from jaxcross.reports.results import ModelInfo, Signature, Tensor

_CHUNK = 1 << 16


def identify_model(
    spec: ModelSpec, model: Model, weights_digest: str, traces: Sequence[Any] | None
) -> ModelIdentity:
    """Digests a model that has just been built. All of its rows have these in common."""
    program, constants = _at_the_example(traces)
    harness = model.harness
    info = ModelInfo(
        example=spec.example,
        program_digest=program and digest_of(program, harness.rtol, harness.atol)[:DIGITS],
        weights_digest=digest_of(weights_digest, digest_arrays(constants))[:DIGITS],
        weights_checksum=checksum([*model.weights, *constants]),
    )
    return ModelIdentity(info, _code(spec))


def identify_row(spec: RowSpec, signature: Signature, files: Iterable[str]) -> RowIdentity:
    """Describes a row by its signature and the user's `files` in its trace."""
    return RowIdentity(signature, _digest_of_inputs(spec.inputs), _code(spec.model, files))


def signature_of(
    model: Model,
    program: StatefulProgram,
    paths: Mapping[str, Sequence[str]],
    traces: Mapping[str, Any],
) -> Signature:
    """Lists each entry point's own inputs and outputs, and then the state on both sides.

    Args:
        paths: The paths of each entry point's own outputs.
    """
    inputs, outputs = list[Tensor](), list[Tensor]()
    for name, entry in program.entries.items():
        inputs += tensors(
            model.split(entry.input_paths)[0], model.split(entry.input_specs)[0], name
        )
        outputs += tensors(paths[name], model.split(traces[name].out_avals)[0], name)
    state = tensors(model.state_paths, model.state)
    return Signature((*inputs, *state), (*outputs, *state))


def tensors(paths: Sequence[str], specs: Sequence[Any], prefix: str = "") -> tuple[Tensor, ...]:
    """The records of anything with a shape and a dtype. `prefix` is an entry point's name."""
    paths = [f"{prefix}.{path}" if prefix else path for path in paths]
    return tuple(
        Tensor(path, tuple(d if isinstance(d, int) else str(d) for d in x.shape), x.dtype.name)
        for path, x in zip(paths, specs, strict=True)
    )


def checksum(arrays: Iterable[Any]) -> float:
    """A number that rounding barely moves, unlike a digest.

    Each array adds its size and its direction, so that a small bias counts as much as a kernel.
    """
    direction, total = np.cos(np.arange(_CHUNK) ** 2), 0.0
    for index, array in enumerate(arrays):
        if isinstance(array, jax.Array) and jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
            array = jax.random.key_data(array)
        flat, along, squares = np.asarray(array).reshape(-1), 0.0, 0.0
        if flat.dtype.kind == "c":
            flat = np.concatenate([flat.real, flat.imag])
        for start in range(0, flat.size if flat.dtype.itemsize else 0, _CHUNK):
            chunk = flat[start : start + _CHUNK].astype(np.float64)
            chunk[~(np.abs(chunk) < 1e100)] = 1.0
            along += float(chunk @ direction[: chunk.size]) * math.cos(start)
            squares += float(chunk @ chunk)
        if squares:
            total += (along / math.sqrt(squares) + math.log(squares) + 1) * (2 + math.cos(index))
    return total


def _at_the_example(traces: Sequence[Any] | None) -> tuple[str, list[Any]]:
    """The program at the example's shapes, and the arrays that it closes over."""
    if traces is None:
        return "", []  # The digest of jaxcross's own code covers a built-in model.
    try:
        text, constants = printed_program(traces)
        digest_arrays(constants)
    except Exception:  # A constant cannot be read.
        return "", []
    return text, constants


def _code(spec: ModelSpec, traced: Iterable[str] = ()) -> dict[str, str]:
    file = loading.load(spec.sources).files.get(spec.example)
    return used_code(file, spec.sources, traced) if file else {}


def _digest_of_inputs(location: str | None) -> str:
    if location is None:
        return ""
    with storage.local_copy(location) as path, path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:DIGITS]
