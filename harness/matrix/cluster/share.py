"""What passes between the client and a Dask worker. They share no disk."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from jaxcross.harness.matrix.config import Config
from jaxcross.reports.results import Results


@dataclass(frozen=True)
class SourceTree:
    """A harness file, first, and the local modules that it imports, by relative path."""

    files: Mapping[str, bytes]
    function: str | None


@dataclass(frozen=True)
class Share:
    """One model's rows with every column.

    Attributes:
        run_id: Shares of one run use the same warm workers.
        config: Selects just the share's cells. Its `sources` are the client's, and are not used.
    """

    run_id: str
    config: Config
    sources: Sequence[SourceTree]


@dataclass(frozen=True)
class ShareResults:
    """A share's results, and its logs and kept artifacts by their path beside results.json."""

    results: Results
    files: Mapping[str, bytes]
