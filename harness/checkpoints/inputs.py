"""Reads a user's real batches, from npz or npy, as trials."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from jaxcross.converters.base import Arrays
from jaxcross.converters.program import input_name
from jaxcross.harness import storage
from jaxcross.harness.checkpoints import magic
from jaxcross.harness.checkpoints.dtypes import cast, kind
from jaxcross.harness.checkpoints.formats import mapped, numpy_files
from jaxcross.harness.checkpoints.names import Name, show, split_name
from jaxcross.harness.checkpoints.reading import WrongFormatError, reading
from jaxcross.harness.checkpoints.shuffling import reordered, shuffled_order
from jaxcross.harness.errors import UsageError

Specs = Sequence[jax.ShapeDtypeStruct]

_LABEL_NAMES = (
    *("labels", "label", "targets", "target", "y", "ys", "y_true", "y_test", "y_val", "y_train"),
    *("classes", "class", "class_ids", "label_ids", "ground_truth", "truth", "gt"),
)
# A symbolic batch is cut into about eight, so that some can calibrate and others judge.
_PARTS, _MOST_ROWS = 8, 32


def read_inputs(
    location: storage.Location,
    input_paths: Sequence[str],
    input_specs: Specs,
    scratch: Path | None = None,
    example_rows: int = 0,
    file_names: Sequence[str] = (),
    rows_are_samples: Callable[[Arrays, Sequence[int]], bool] | None = None,
) -> list[tuple[Arrays, NDArray[Any] | None, bool]]:
    """The batches in a file: flat inputs that fit the specs, labels, and whether they overlap.

    Args:
        scratch: A folder from which large arrays are mapped.
        example_rows: A symbolic batch is cut into multiples of this, unless it is 0.
        file_names: What an exported file calls each input, such as `batch.tokens`.
        rows_are_samples: If given, the data is shuffled. It gets a batch and the places of the
            arrays that were cut, and tells whether the model treats each row on its own. If it
            does not, as when the rows are steps in time, only whole batches change places.

    Raises:
        UsageError: The file cannot be read, or a name, shape or dtype is wrong.
    """
    found, exported = _read(location, scratch), list(map(split_name, file_names))
    aliases = _with_exported(_aliases(input_paths), exported, found)

    def refuse(problems: Sequence[str]) -> None:
        if problems:
            lines = [f"The inputs in {location} do not fit the model:"]
            lines += [f"  {problem}" for problem in problems]
            lines.append("The model takes:" if input_paths else "The model takes no inputs.")
            for path, spec, names in zip(input_paths, input_specs, aliases, strict=True):
                lines.append(f"  {path}: {_shown(spec)}, saved as {show(names[0])}")
            if any(problem.startswith("unknown name") for problem in problems):
                lines.append("Labels for a metric are saved as labels. Leave out any other array.")
            raise UsageError("\n".join(lines))

    labels = _take_labels(found, aliases, input_paths)
    arrays, problems = _assign(found, input_paths, aliases)
    for index, array in arrays.items():
        path, spec = input_paths[index], input_specs[index]
        if not _has_shape(array, spec):
            problems.append(f"wrong shape: {path} is {_shown(array)}")
        elif not _has_dtype(array, spec):
            problems.append(f"wrong dtype: {path} is {_shown(array)}")
        else:
            try:
                arrays[index] = _cast(array, spec.dtype, scratch)
            except OverflowError as error:
                problems.append(f"too large: {path} {error}")
    refuse(problems)
    ordered = [arrays[index] for index in range(len(input_specs))]
    try:
        cut, spans = _cuts(ordered, input_specs, example_rows)
        trials = [_batch(ordered, cut, span) for span in spans]
        _check_symbols(trials[0], input_specs)
    except ValueError as error:
        shapes = ", ".join(str(list(array.shape)) for array in ordered)
        refuse([f"wrong shape: {shapes}. {error}"])
    rows = [len(x) for index, x in enumerate(ordered) if x.ndim and (index in cut or not cut)]
    if labels is not None and rows and (not labels.ndim or len(labels) not in rows):
        raise UsageError(
            f"The labels in {location} are {_shown(labels)}, and the inputs have {rows[0]} rows. "
            "Give one for each row."
        )
    overlaps = [False, *(b.start < a.stop for a, b in itertools.pairwise(spans))]
    if rows_are_samples and len(spans) > 1:
        if spans[0].stop == 1 or rows_are_samples(trials[0], cut):
            order = shuffled_order([ordered[index] for index in cut], labels)
            ordered = [
                reordered(x, order, scratch) if i in cut else x for i, x in enumerate(ordered)
            ]
            labels = None if labels is None else reordered(labels, order, scratch)
        else:  # The last two stay together if they overlap, so that they serve one purpose.
            free = len(spans) - 2 * overlaps[-1]
            spans[:free] = [spans[index] for index in np.random.default_rng(0).permutation(free)]
        trials = [_batch(ordered, cut, span) for span in spans]
    parts = [labels[span] if labels is not None and cut else labels for span in spans]
    return list(zip(trials, parts, overlaps, strict=True))


def _batch(arrays: Arrays, cut: Sequence[int], rows: slice) -> Arrays:
    return [x[rows] if index in cut else x for index, x in enumerate(arrays)]


def _take_labels(
    found: dict[Name, NDArray[Any]], aliases: list[list[Name]], input_paths: Sequence[str]
) -> NDArray[Any] | None:
    """Removes the labels from `found`. A second such array stays, and is then an unknown name."""
    taken = {name for names in aliases for name in names}
    spelled = {show(name).strip().lower(): name for name in found if name not in taken}
    usual = [word for word in _LABEL_NAMES if word in spelled]
    if list(input_paths) == ["inputs[0]"] and len(found) == 1 and usual != ["labels"]:
        return None  # A model's only input may have any name, such as `y`.
    return found.pop(spelled[usual[0]]) if usual else None


def _cast(array: NDArray[Any], dtype: Any, scratch: Path | None) -> NDArray[Any]:
    if scratch is None or array.dtype == dtype or array.nbytes <= mapped.LARGE_BYTES:
        return cast(array, dtype)
    large = mapped.empty_in(scratch, array.shape, dtype)
    for rows in mapped.pieces_of(array):
        large[rows] = cast(array[rows], dtype)
    return large


def _read(location: storage.Location, scratch: Path | None) -> dict[Name, NDArray[Any]]:
    with storage.local_copy(location) as path, reading(f"the inputs {location}"):
        head = b""
        if path.is_file():
            with path.open("rb") as file:
                head = file.read(len(magic.NPY))
        if head.startswith(magic.ZIP):
            stored = numpy_files.read_npz(path, scratch, only_numbers=False)
            return dict(stored.load(list(stored.leaves)))
        if head == magic.NPY:
            return {
                (str(i),): x for i, x in enumerate(numpy_files.read_npy_sequence(path, scratch))
            }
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


def _with_exported(
    aliases: list[list[Name]], exported: Sequence[Name], found: Mapping[Name, Any]
) -> list[list[Name]]:
    """Adds the name that an exported file has for each input.

    Such a name may also be another input's alias, or the usual name of labels. So it decides only
    if the data has all of those names, or has no other name for its input.
    """
    if len(exported) != len(aliases) or len(set(exported)) < len(exported):
        return aliases
    if all(name in found for name in exported):
        return [
            [own, *(name for name in names if name not in exported)]
            for own, names in zip(exported, aliases, strict=True)
        ]
    taken = {name for names in aliases for name in names}
    return [
        names if own in taken or any(name in found for name in names) else [own, *names]
        for own, names in zip(exported, aliases, strict=True)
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


def _cuts(arrays: Arrays, specs: Specs, example_rows: int) -> tuple[list[int], list[slice]]:
    """The arrays that have more rows than a batch, and each batch's rows. The rest go into all."""
    sizes = {
        index: (len(array), spec.shape[0])
        for index, (array, spec) in enumerate(zip(arrays, specs, strict=True))
        if spec.shape
    }
    static = {index: size for index, size in sizes.items() if isinstance(size[1], int)}
    if longer := [(rows, batch) for rows, batch in static.values() if rows > batch]:
        rows, batch = longer[0]
        cut = [index for index, size in static.items() if size[1] == batch or size in longer]
        if any(sizes[index] != (rows, batch) for index in cut):
            raise ValueError("To be cut into batches, the inputs need the same number of rows.")
    elif example_rows and (cut := _symbolic_batch(arrays, specs)):
        rows = len(arrays[cut[0]])
        batch = example_rows * max(1, min(rows // _PARTS, _MOST_ROWS) // example_rows)
        if rows < max(_PARTS, 2 * batch):
            return [], [slice(0, rows)]
    else:
        return [], [slice(None)]
    # The last batch reaches back into the one before, so that no row goes unchecked.
    starts = [min(start, rows - batch) for start in range(0, rows, batch)]
    return cut, [slice(start, start + batch) for start in starts]


def _symbolic_batch(arrays: Arrays, specs: Specs) -> list[int]:
    """The arrays with axes, if all have one symbol along the first and nowhere else."""
    shaped = [index for index, spec in enumerate(specs) if spec.shape]
    firsts = {(str(specs[index].shape[0]), len(arrays[index])) for index in shaped}
    if len(firsts) != 1 or not (symbol := firsts.pop()[0]).isidentifier():
        return []
    others = (word for spec in specs for word in re.findall(r"\w+", str(spec.shape[1:])))
    return [] if symbol in others else shaped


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
