"""All that a package is written from. A plugin's template gets the `PackageSpec` as `spec`."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from jaxcross.converters.loaders.dtypes import Dtypes
from jaxcross.converters.loaders.layout import SIGNATURE, Layout
from jaxcross.converters.runtimes.hosts.host import PythonLoader, ScriptLoader
from jaxcross.harness.packaging.request import Language, PackageOptions
from jaxcross.reports.results import Accuracy, Caveat, CheckpointInfo, Tensor

if TYPE_CHECKING:
    from jaxcross.harness.packaging.call_checks import CallCheck
    from jaxcross.harness.verdicts.reference import Expectation


@dataclass(frozen=True)
class EntrySignature:
    """The arrays that an entry point's caller gives and gets, and what a call must meet.

    Attributes:
        parameters: What the model calls its arguments. Any others are `input_0` and so on.
        index_ranges: For each input that is used as an index, by its place: the valid values.
    """

    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    checks: Sequence[CallCheck] = ()
    parameters: Sequence[str] = ()
    index_ranges: Mapping[int, tuple[float, float]] = field(default_factory=dict)


@dataclass(frozen=True)
class PackageSpec:
    """A cell that passed.

    Attributes:
        template: The loader to ship, or the folder of a plugin's own template.
        artifact: The folder that the converter wrote.
        signatures: By entry point. A plain model has the one entry point `serving_default`.
        runs: The calls that were checked, with JAX's outputs and the tolerance of each. A run
            starts from the initial state, and a plain model's run is one call.
        has_state: Whether the package gives a session, and not `predict`.
        accuracy: The measured error. Its `min_snr_db`, if set, stands in for the tolerances.
        constraints: What the symbolic sizes must satisfy.
        versions: The libraries that converted and ran the model, by distribution.
        notes: The cell's notes.
        caveats: The cell's caveats.
        tokenizer_files: The texts of a language model's tokenizer, which ship in `files/`.
        options: The user's choices, such as the name and the version.
    """

    row: str
    converter: str
    template: PythonLoader | ScriptLoader | Path
    artifact: Path
    signatures: Mapping[str, EntrySignature]
    runs: Sequence[Sequence[Expectation]]
    has_state: bool = False
    accuracy: Accuracy = field(default_factory=Accuracy)
    constraints: Sequence[str] = ()
    checkpoint: CheckpointInfo | None = None
    versions: Mapping[str, str] = field(default_factory=dict)
    notes: Sequence[str] = ()
    caveats: Sequence[Caveat] = ()
    tokenizer_files: Mapping[str, str] = field(default_factory=dict)
    options: PackageOptions = field(default_factory=PackageOptions)

    @property
    def inputs(self) -> list[Tensor]:
        """The inputs of all entry points."""
        return [x for signature in self.signatures.values() for x in signature.inputs]

    @property
    def outputs(self) -> list[Tensor]:
        """The outputs of all entry points."""
        return [y for signature in self.signatures.values() for y in signature.outputs]

    @property
    def trials(self) -> list[Expectation]:
        """The calls of all runs."""
        return [call for run in self.runs for call in run]

    @property
    def has_file_tensors(self) -> bool:
        """Whether callers deal in the file's own tensors. A Python package converts them."""
        return isinstance(self.template, ScriptLoader) or self.options.language is Language.CPP

    @functools.cached_property
    def extra_files(self) -> dict[str, bytes]:
        """What `files/` holds, by name: any tokenizer, and the user's files."""
        given = {file.name: file.read_bytes() for file in self.options.extra_files}
        return {name: text.encode() for name, text in self.tokenizer_files.items()} | given

    def file_dtypes(self) -> dict[str, Dtypes]:
        """How each entry point's tensors differ from its arrays. A plugin's own files do not."""
        if isinstance(self.template, Path):
            return {SIGNATURE: Dtypes()}
        entries = Layout.read(self.artifact).entries
        return {name: Dtypes(**entry.dtypes) for name, entry in entries.items()}
