"""Reads a user's real batches, from npz or npy, as trials."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from jaxcross.converters.base import Arrays
from jaxcross.converters.signature import input_name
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
    """Reads a file and cuts it into batches.

    Args:
        scratch: A folder from which large arrays are mapped.
        example_rows: A symbolic batch is cut into multiples of this, unless it is 0.
        file_names: What an exported file calls each input, such as `batch.tokens`.
        rows_are_samples: If given, the data is shuffled. It gets a batch and the indices of the
            arrays that were cut, and tells whether the model treats each row on its own. If it
            does not, as when the rows are steps in time, only whole batches change places.

    Returns:
        For each batch: its flat inputs, its labels, and whether it overlaps the batch before.

    Raises:
        UsageError: The file cannot be read, or a name, shape or dtype is wrong.
    """
    found, exported = _read(location, scratch), list(map(split_name, file_names))
    aliases = _with_exported(_aliases(input_paths), exported, found)
    labels = _take_labels(found, aliases, input_paths)
    wanted = _WantedInputs(location, input_paths, input_specs, aliases)
    arrays = wanted.arrays_from(found, scratch)
    try:
        batches = _Batches(arrays, labels, *_cuts(arrays, input_specs, example_rows))
        _check_symbols(batches.inputs(batches.spans[0]), input_specs)
    except ValueError as error:
        shapes = ", ".join(str(list(array.shape)) for array in arrays)
        raise wanted.misfit([f"wrong shape: {shapes}. {error}"]) from None
    batches.check_labels(location)
    overlaps = [False, *(b.start < a.stop for a, b in itertools.pairwise(batches.spans))]
    if rows_are_samples and len(batches.spans) > 1:
        first = batches.spans[0]
        if first.stop == 1 or rows_are_samples(batches.inputs(first), batches.cut):
            batches.shuffle_rows(scratch)
        else:
            batches.shuffle_batches(last_overlaps=overlaps[-1])
    pairs = zip(batches.spans, overlaps, strict=True)
    return [(batches.inputs(span), batches.labels_of(span), overlap) for span, overlap in pairs]


@dataclass(frozen=True)
class _WantedInputs:
    """The flat inputs of a model, each with the names that it may have in the file."""

    location: storage.Location
    paths: Sequence[str]
    specs: Specs
    aliases: list[list[Name]]

    def arrays_from(self, found: Mapping[Name, NDArray[Any]], scratch: Path | None) -> Arrays:
        """An array for each input, in the model's dtype. Raises one error for all that misfit."""
        arrays, problems, unknown = self._assign(found)
        for index, array in arrays.items():
            path, spec = self.paths[index], self.specs[index]
            if not _has_shape(array, spec):
                problems.append(f"wrong shape: {path} is {_shown(array)}")
            elif not _has_dtype(array, spec):
                problems.append(f"wrong dtype: {path} is {_shown(array)}")
            else:
                try:
                    arrays[index] = _cast(array, spec.dtype, scratch)
                except OverflowError as error:
                    problems.append(f"too large: {path} {error}")
        if problems:
            raise self.misfit(problems, unknown)
        return [arrays[index] for index in range(len(self.specs))]

    def _assign(
        self, found: Mapping[Name, NDArray[Any]]
    ) -> tuple[dict[int, NDArray[Any]], list[str], bool]:
        """The arrays by their input's index, the problems, and whether any name is unknown."""
        if list(self.paths) == ["inputs[0]"] and len(found) == 1:
            return dict(enumerate(found.values())), [], False  # A lone array may have any name.
        indices = {name: index for index, names in enumerate(self.aliases) for name in names}
        arrays, problems = {}, []
        for name, array in found.items():
            if name not in indices:
                problems.append(f"unknown name: {show(name)}, {_shown(array)}")
            elif indices[name] in arrays:
                problems.append(f"given twice: {self.paths[indices[name]]}")
            else:
                arrays[indices[name]] = array
        problems += [f"missing: {path}" for i, path in enumerate(self.paths) if i not in arrays]
        return arrays, problems, not found.keys() <= indices.keys()

    def misfit(self, problems: Sequence[str], has_unknown_name: bool = False) -> UsageError:
        """The error that lists these problems, and what the model takes."""
        lines = [f"The inputs in {self.location} do not fit the model:"]
        lines += [f"  {problem}" for problem in problems]
        lines.append("The model takes:" if self.paths else "The model takes no inputs.")
        for path, spec, names in zip(self.paths, self.specs, self.aliases, strict=True):
            lines.append(f"  {path}: {_shown(spec)}, saved as {show(names[0])}")
        if has_unknown_name:
            lines.append("Labels for a metric are saved as labels. Leave out any other array.")
        return UsageError("\n".join(lines))


@dataclass
class _Batches:
    """A file's arrays, and how they are cut into batches.

    Attributes:
        cut: The indices of the arrays that are cut. The others go whole into every batch.
        spans: The rows of each batch.
    """

    arrays: Arrays
    labels: NDArray[Any] | None
    cut: list[int]
    spans: list[slice]

    def inputs(self, span: slice) -> Arrays:
        return [x[span] if index in self.cut else x for index, x in enumerate(self.arrays)]

    def labels_of(self, span: slice) -> NDArray[Any] | None:
        return self.labels[span] if self.labels is not None and self.cut else self.labels

    def check_labels(self, location: storage.Location) -> None:
        """Raises `UsageError` if there are labels, but not one for each row."""
        labels, arrays = self.labels, [self.arrays[index] for index in self.cut] or self.arrays
        rows = [len(x) for x in arrays if x.ndim]
        if labels is not None and rows and (not labels.ndim or len(labels) not in rows):
            raise UsageError(
                f"The labels in {location} are {_shown(labels)}, and the inputs have {rows[0]} "
                "rows. Give one for each row."
            )

    def shuffle_rows(self, scratch: Path | None) -> None:
        order = shuffled_order([self.arrays[index] for index in self.cut], self.labels)
        self.arrays = [
            reordered(x, order, scratch) if i in self.cut else x for i, x in enumerate(self.arrays)
        ]
        self.labels = None if self.labels is None else reordered(self.labels, order, scratch)

    def shuffle_batches(self, last_overlaps: bool) -> None:
        """Reorders whole batches. Two that share rows stay last, to calibrate or judge together."""
        free = len(self.spans) - 2 if last_overlaps else len(self.spans)
        self.spans[:free] = [self.spans[i] for i in np.random.default_rng(0).permutation(free)]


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
    """The indices of the arrays to cut into batches, and each batch's rows."""
    if cut := _static_batch(arrays, specs):
        rows, batch = len(arrays[cut[0]]), specs[cut[0]].shape[0]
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


def _static_batch(arrays: Arrays, specs: Specs) -> list[int]:
    """The indices of the arrays with a fixed batch size, if any has more rows than that."""
    sizes = {
        index: (len(array), spec.shape[0])
        for index, (array, spec) in enumerate(zip(arrays, specs, strict=True))
        if spec.shape and isinstance(spec.shape[0], int)
    }
    if not (longer := [(rows, batch) for rows, batch in sizes.values() if rows > batch]):
        return []
    cut = [index for index, size in sizes.items() if size[1] == longer[0][1] or size in longer]
    if any(sizes[index] != longer[0] for index in cut):
        raise ValueError("To be cut into batches, the inputs need the same number of rows.")
    return cut


def _symbolic_batch(arrays: Arrays, specs: Specs) -> list[int]:
    """The indices of all arrays with axes, if they share a first symbol that no other axis has."""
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
