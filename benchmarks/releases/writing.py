"""Writes a row's files for many columns, and does no step twice for columns that share it.

The steps are those of `ColumnConverter.convert`: lowering, quantising and writing.
"""

from __future__ import annotations

import hashlib
import shutil
import tempfile
from collections.abc import Hashable
from dataclasses import dataclass, replace
from pathlib import Path

from jaxcross.converters.columns.adapter import ColumnConverter
from jaxcross.converters.columns.graphs import LoweredProgram, abilities_of, pipeline_of
from jaxcross.converters.columns.quantised import Quantisable
from jaxcross.converters.exporters.precisions import INTEGER_IO, MODE
from jaxcross.converters.ir.ops import OPS
from jaxcross.converters.quantising.abilities import kind_of
from jaxcross.converters.quantising.quantiser import Quantised
from jaxcross.converters.stateful import PLAIN, StatefulProgram


@dataclass(frozen=True)
class _Lowering:
    """What a column's float graph depends on: its kernels with their dtypes, and its passes."""

    kernels: frozenset[tuple[str, Hashable]]
    passes: Hashable

    @staticmethod
    def of(converter: ColumnConverter, has_state: bool) -> _Lowering:
        pipeline = pipeline_of(converter.column, converter.values, has_state)
        passes = *(each.name for each in (*pipeline.passes(), *pipeline.final)), pipeline.loses_nan
        return _Lowering(frozenset(pipeline.target.kernels.items()), passes)

    def stands_for(self, other: _Lowering, lowered: LoweredProgram) -> bool:
        """Whether `other` only lacks ops that this lowering did not use."""
        unused = OPS.keys() - set(map(kind_of, lowered.joined.block.walk()))
        lacking = {name for name, _ in self.kernels - other.kernels}
        return self.passes == other.passes and other.kernels <= self.kernels and lacking <= unused


class Writer:
    """Writes one row's files into `folder`, each under the digest of its contents."""

    def __init__(self, program: StatefulProgram, folder: Path) -> None:
        self.folder, self.has_state = folder, not program.is_plain
        self._name = program.name
        self._program = program if self.has_state else program.entries[PLAIN]
        self._lowered: dict[_Lowering, LoweredProgram] = {}
        self._quantised: dict[Hashable, Quantised] = {}
        self._digests: dict[Hashable, str] = {}

    def digest(self, converter: ColumnConverter) -> str:
        """The digest of a column's file, which is written if need be."""
        column, values = converter.column, converter.values
        lowering = self._lower(converter)
        lowered = replace(self._lowered[lowering], column=column, values=values)
        abilities = column.precision and abilities_of(column, values)
        graph = lowering, column.stem, abilities, values[MODE], values[INTEGER_IO]
        if column.precision and graph not in self._quantised:
            floats = Quantisable.of(lowered, column.precision)
            recipe = converter.recipe_for(floats)
            self._quantised[graph] = floats.quantiser.for_rounding(recipe.rounding).quantise(recipe)
        file = graph, *(values[option] for option in column.format.options)
        if file not in self._digests:
            self._digests[file] = self._write(lowered, self._quantised.get(graph))
        return self._digests[file]

    def _lower(self, converter: ColumnConverter) -> _Lowering:
        """Lowers the row for a column, unless an earlier lowering gave the same graph."""
        own = _Lowering.of(converter, self.has_state)
        found = next((x for x, graph in self._lowered.items() if x.stands_for(own, graph)), own)
        if found not in self._lowered:
            self._lowered[found] = converter.lower(self._program)
        return found

    def _write(self, lowered: LoweredProgram, quantised: Quantised | None) -> str:
        with tempfile.TemporaryDirectory() as scratch:
            if quantised:
                lowered.write(quantised.block, Path(scratch), quantised.inputs, quantised.outputs)
            else:
                lowered.write(lowered.joined.block, Path(scratch))
            contents = b"".join(file.read_bytes() for file in sorted(Path(scratch).iterdir()))
            digest = hashlib.sha256(self._name.encode() + contents).hexdigest()[:16]
            shutil.copytree(scratch, self.folder / digest, dirs_exist_ok=True)
        return digest
