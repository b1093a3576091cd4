"""All that a package is written from."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxcross.converters.loaders.layout import SIGNATURE
from jaxcross.converters.signature import Names
from jaxcross.reports.results import Accuracy, Caveat, CheckpointInfo
from jaxcross.reports.results import Tensor as Tensor

if TYPE_CHECKING:
    from jaxcross.harness.packaging.size_checks import SizeCheck
    from jaxcross.harness.verdicts.reference import Expectation


@dataclass(frozen=True)
class PackageSpec:
    """A cell that passed.

    Attributes:
        template: The converter's `package_template`.
        artifact: The folder that the converter wrote.
        trials: The inputs that were checked, with JAX's outputs and the tolerance of each.
        accuracy: The measured error. Its `min_snr_db`, if set, stands in for the tolerances.
        constraints: What the symbolic sizes must satisfy.
        versions: The libraries that converted and ran it, by distribution.
        notes: The cell's notes. `caveats` likewise.
        names: What the artifact calls its tensors.
        entries: For a stateful model, the paths of each entry point's inputs and outputs. The
            trials are then the calls of one run.
        requirements: For an old runtime, what stands in the place of the template's.
        settings: For a browser, how its runtime was started. `files` is what that opened.
        is_remote: Whether it was checked in a runtime in another process.
        size_checks: What the inputs' sizes must meet, by entry point. A model with no state has
            the one entry point `serving_default`.
    """

    row: str
    converter: str
    template: str | Path
    artifact: Path
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    trials: Sequence[Expectation]
    accuracy: Accuracy = field(default_factory=Accuracy)
    constraints: Sequence[str] = ()
    checkpoint: CheckpointInfo | None = None
    versions: Mapping[str, str] = field(default_factory=dict)
    notes: Sequence[str] = ()
    caveats: Sequence[Caveat] = ()
    names: Names = field(default_factory=Names)
    entries: Mapping[str, tuple[Sequence[str], Sequence[str]]] = field(default_factory=dict)
    requirements: Sequence[str] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    files: Mapping[str, Any] = field(default_factory=dict)
    is_remote: bool = False
    size_checks: Mapping[str, Sequence[SizeCheck]] = field(default_factory=dict)

    @property
    def checks_by_entry(self) -> dict[str, Sequence[SizeCheck]]:
        """`size_checks`, with every entry point."""
        return {name: self.size_checks.get(name, ()) for name in self.entries or [SIGNATURE]}

    def input_layouts(self, channels_first: Sequence[int]) -> dict[str, list[dict[str, Any]]]:
        """For each entry point, its inputs as a JavaScript package checks them."""
        layouts = [
            {
                "name": x.path,
                "shape": x.shape,
                "channelsFirst": index in channels_first,
                "mayBePairs": x.dtype in ("complex64", "complex128", "uint32"),
            }
            for index, x in enumerate(self.inputs)
        ]
        pairs = list(zip(self.inputs, layouts, strict=True))
        by_entry = {n: [y for x, y in pairs if x.path.startswith(f"{n}.")] for n in self.entries}
        return by_entry or {SIGNATURE: layouts}
