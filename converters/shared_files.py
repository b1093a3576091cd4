"""Columns that use the same file convert it once, into a shared temporary folder."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

Write = Callable[[Path], Sequence[str]]


@dataclass(frozen=True)
class SharedFiles:
    """The converted files of one program, in a folder that all workers can reach.

    Attributes:
        readers: How many columns will ask for a file. The last of them deletes it.
    """

    folder: Path
    readers: int

    def fetch(self, settings: object, write: Write, into: Path) -> tuple[Sequence[str], float]:
        """Links the files into a folder. Calls `write` unless a column with equal settings has.

        Returns:
            The notes that `write` returned, and the seconds that this call saved.
        """
        import filelock

        place = self.folder / hashlib.sha256(repr(settings).encode()).hexdigest()[:16]
        files, record, started = place / "files", place / "record.json", time.perf_counter()
        place.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(place / "lock"):
            if record.exists():
                notes, seconds, left = json.loads(record.read_text())
            else:
                shutil.rmtree(files, ignore_errors=True)  # A worker may have died writing them.
                files.mkdir()
                begun = time.perf_counter()
                notes, seconds, left = write(files), time.perf_counter() - begun, self.readers
            shutil.copytree(files, into, copy_function=os.link, dirs_exist_ok=True)
            record.unlink(missing_ok=True)
            if left > 1:
                record.with_suffix(".new").write_text(json.dumps([notes, seconds, left - 1]))
                record.with_suffix(".new").rename(record)
            else:
                shutil.rmtree(files)
        return notes, seconds - (time.perf_counter() - started)
