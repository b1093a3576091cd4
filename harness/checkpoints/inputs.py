"""Reads a user's real batches, from npz or npy, as trials."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from jaxcross.converters.base import Arrays
from jaxcross.converters.program import input_name
from jaxcross.harness import storage
from jaxcross.harness.checkpoints.dtypes import cast, kind
from jaxcross.harness.checkpoints.formats import numpy_files
from jaxcross.harness.checkpoints.names import Name, show, split_name
from jaxcross.harness.checkpoints.reading import WrongFormatError, reading
from jaxcross.harness.errors import UsageError

Specs = Sequence[jax.ShapeDtypeStruct]


def read_inputs(
    location: storage.Location, input_paths: Sequence[str], input_specs: Specs
) -> list[Arrays]:
    """The trials in a file, each a list of flat inputs that fit the specs.

    Raises:
        UsageError: The file cannot be read, or a name, shape or dtype is wrong.
    """
    aliases = _aliases(input_paths)

    def refuse(problems: Sequence[str]) -> None:
        if problems:
            lines = [f"The inputs in {location} do not fit the model:"]
            lines += [f"  {problem}" for problem in problems]
            lines.append("The model takes:" if input_paths else "The model takes no inputs.")
            for path, spec, names in zip(input_paths, input_specs, aliases, strict=True):
                lines.append(f"  {path}: {_shown(spec)}, saved as {show(names[0])}")
            raise UsageError("\n".join(lines))

    arrays, problems = _assign(_read(location), input_paths, aliases)
    for index, array in arrays.items():
        path, spec = input_paths[index], input_specs[index]
        if not _has_shape(array, spec):
            problems.append(f"wrong shape: {path} is {_shown(array)}")
        elif not _has_dtype(array, spec):
            problems.append(f"wrong dtype: {path} is {_shown(array)}")
        else:
            try:
                arrays[index] = cast(array, spec.dtype)
            except OverflowError as error:
                problems.append(f"too large: {path} {error}")
    refuse(problems)
    ordered = [arrays[index] for index in range(len(input_specs))]
    try:
        trials = _batches(ordered, input_specs)
        _check_symbols(trials[0], input_specs)
    except ValueError as error:
        shapes = ", ".join(str(list(array.shape)) for array in ordered)
        refuse([f"wrong shape: {shapes}. {error}"])
    return trials


def _read(location: storage.Location) -> dict[Name, NDArray[Any]]:
    with storage.local_copy(location) as path, reading(f"the inputs {location}"):
        head = b""
        if path.is_file():
            with path.open("rb") as file:
                head = file.read(len(numpy_files.NPY_MAGIC))
        if head.startswith(numpy_files.ZIP_MAGIC):
            stored = numpy_files.read_npz(path)
            return dict(stored.load(list(stored.leaves)))
        if head == numpy_files.NPY_MAGIC:
            return {(str(i),): x for i, x in enumerate(numpy_files.read_npy_sequence(path))}
        raise WrongFormatError("it is neither npz nor npy. Save the arrays with numpy.savez")


def _aliases(input_paths: Sequence[str]) -> list[list[Name]]:
    """For each input, the names that can mean it and no other. The handiest comes first."""
    candidates = []
    for index, path in enumerate(input_paths):
        name = split_name(path)
        endings = [name[cut:] for cut in reversed(range(1, len(name)))]
        worded = [ending for ending in endings if not all(map(str.isdecimal, ending))]
        candidates.append([*worded, (input_name(index),), (str(index),), name])
    return [
        [name for name in names if sum(name in other for other in candidates) == 1] or names[-1:]
        for names in candidates
    ]


def _assign(
    found: Mapping[Name, NDArray[Any]], input_paths: Sequence[str], aliases: list[list[Name]]
) -> tuple[dict[int, NDArray[Any]], list[str]]:
    if list(input_paths) == ["inputs[0]"] and len(found) == 1:
        return dict(enumerate(found.values())), []  # It has no name that could be got wrong.
    indices = {name: index for index, names in enumerate(aliases) for name in names}
    arrays, problems = {}, []
    for name, array in found.items():
        if name not in indices:
            problems.append(f"unknown name: {show(name)}, {_shown(array)}")
        elif indices[name] in arrays:
            problems.append(f"given twice: {input_paths[indices[name]]}")
        else:
            arrays[indices[name]] = array
    problems += [f"missing: {path}" for i, path in enumerate(input_paths) if i not in arrays]
    return arrays, problems


def _has_shape(array: NDArray[Any], spec: jax.ShapeDtypeStruct) -> bool:
    return array.ndim == spec.ndim and all(
        not isinstance(dim, int) or size == dim or (axis == 0 and size > dim > 0)
        for axis, (size, dim) in enumerate(zip(array.shape, spec.shape, strict=True))
    )


def _has_dtype(array: NDArray[Any], spec: jax.ShapeDtypeStruct) -> bool:
    is_wide = array.dtype in (np.float64, np.int64, np.uint64, np.complex128)
    # NumPy has no bfloat16 of its own, so such inputs are mostly saved as float32.
    stands_in = array.dtype == np.float32 and spec.dtype == jax.numpy.bfloat16
    return (
        array.dtype == spec.dtype
        or stands_in
        or (is_wide and kind(array.dtype) == kind(spec.dtype))
    )


def _batches(arrays: Arrays, specs: Specs) -> list[Arrays]:
    """Cuts the arrays that have more rows than a static batch. The rest go into every trial."""
    sizes = {
        index: (len(array), spec.shape[0])
        for index, (array, spec) in enumerate(zip(arrays, specs, strict=True))
        if spec.shape and isinstance(spec.shape[0], int)
    }
    longer = [(rows, batch) for rows, batch in sizes.values() if rows > batch]
    if not longer:
        return [arrays]
    rows, batch = longer[0]
    cut = [index for index, size in sizes.items() if size[1] == batch or size in longer]
    if any(sizes[index] != (rows, batch) for index in cut):
        raise ValueError("To be cut into batches, the inputs need the same number of rows.")
    # The last batch reaches back into the one before, so that no row goes unchecked.
    starts = [min(start, rows - batch) for start in range(0, rows, batch)]
    return [
        [x[start : start + batch] if index in cut else x for index, x in enumerate(arrays)]
        for start in starts
    ]


def _check_symbols(trial: Arrays, specs: Specs) -> None:
    """Lets JAX judge whether the sizes solve the specs: `b` equal to `b`, `4*b`, constraints."""
    if all(isinstance(dim, int) for spec in specs for dim in spec.shape):
        return
    exported = jax.export.export(jax.jit(lambda *_: 0))(*specs)
    try:
        jax.eval_shape(exported.call, *trial)
    except ValueError as error:
        reason = str(error).partition(" Using the following")[0]
        raise ValueError(reason.replace("args[", "flat inputs[")) from error


def _shown(value: Any) -> str:
    return f"{value.dtype}[{', '.join(map(str, value.shape))}]"
