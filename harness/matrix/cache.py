"""Results of earlier runs, one file for each cell, so that any number of runs can share them."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from jaxcross.harness.digests import digest_files, digest_of
from jaxcross.harness.tasks import executables
from jaxcross.reports.errors import ReportError
from jaxcross.reports.files import write_atomically
from jaxcross.reports.results import CellResult, Status
from jaxcross.reports.store import cell_from_json, cell_to_json

# The other statuses depend on the machine's state at the time, or belong to the row.
_KEPT = {Status.PASS, Status.CONVERTED, Status.MISMATCH, Status.CONVERT_ERROR, Status.RUN_ERROR}
_ENTRY_NAME = "[0-9a-f]" * 64 + ".json"


@dataclass(frozen=True)
class CacheEntry:
    """A cell's result, with what must still hold for it to be reused.

    Attributes:
        imported: Files that a plugin imported as it ran, with the digest that each must still have.
        model_files: The digest of the model's source, where the result depends on more of it
            than the traced program: on a line number, or on which functions it calls.
        trials: The labels of the row's trials.
    """

    result: CellResult
    log: str = ""
    imported: Mapping[str, str] = field(default_factory=dict)
    model_files: str | None = None
    trials: tuple[str, ...] = ()


class Cache:
    """A folder of entries by key. A cache never fails a run: `warn` gets the first error."""

    def __init__(self, folder: Path, size: int, warn: Callable[[str], None]) -> None:
        self._folder = folder / "cells"
        self._compiled = executables.folder_in(folder)
        self._size = size
        self._warn: Callable[[str], None] | None = warn

    def get(self, key: str) -> CacheEntry | None:
        """The entry, unless there is none, it is damaged, or a file that it used has changed."""
        path = self._folder / f"{key}.json"
        try:
            checksum, _, body = path.read_text().partition("\n")
        except (OSError, ValueError):
            return None
        if checksum != digest_of(key, body):
            return None
        fields = json.loads(body)
        if digest_files(fields["imported"]) != fields["imported"]:
            return None
        with contextlib.suppress(OSError):
            os.utime(path)  # `trim` drops what was used longest ago.
        result, trials = cell_from_json(fields["result"]), tuple(fields["trials"])
        return CacheEntry(**{**fields, "result": result, "trials": trials})

    def put(self, key: str, entry: CacheEntry) -> None:
        """Keeps an entry, if its status will hold next time. Only pass a crash that will."""
        holds = entry.result.status in _KEPT or entry.result.exit_code is not None
        # A module that was not found may be there next time, and no digest would tell.
        if not holds or "ModuleNotFoundError" in entry.result.traceback:
            return
        body = json.dumps({**vars(entry), "result": cell_to_json(entry.result)})
        try:
            write_atomically(self._folder / f"{key}.json", f"{digest_of(key, body)}\n{body}")
        except ReportError as error:
            if self._warn:
                self._warn(f"Results are not being cached. {error}")
            self._warn = None

    def trim(self) -> None:
        """Removes the entries that were used longest ago, down to the size cap. Cells go last."""
        cells = _newest_first(self._folder, _ENTRY_NAME)
        total = 0
        for _, size, path in [*cells, *_newest_first(self._compiled, executables.ENTRY_PATTERN)]:
            total += size
            if total > self._size:
                with contextlib.suppress(OSError):
                    path.unlink()


def _newest_first(folder: Path, pattern: str) -> list[tuple[float, int, Path]]:
    entries = []
    for path in folder.glob(pattern):
        with contextlib.suppress(OSError):  # Another run may be trimming too.
            status = path.stat()
            entries.append((status.st_mtime, status.st_size, path))
    return sorted(entries, reverse=True)
