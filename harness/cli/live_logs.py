"""Putting a failing cell's log in the output folder while the run goes on."""

from __future__ import annotations

import contextlib
from pathlib import Path


class LiveLogs:
    """Copies of logs that last until the report is written. No earlier file is changed.

    A copy stands where the report will have the log. If an earlier report has another log there,
    the copy goes beside it, as `COLUMN.new.log`.
    """

    def __init__(self, output_dir: Path) -> None:
        self._output_dir = output_dir
        self._files: list[Path] = []
        self._folders: list[Path] = []

    def copy(self, log: Path, name: str) -> Path:
        """Copies a log to `name` under the output folder. Returns where it can be read."""
        place = self._output_dir / name
        try:
            text = log.read_bytes()
            if place.exists() and place.read_bytes() == text:
                return place
            if place.exists() or place.is_symlink():
                place = place.with_suffix(".new.log")
                place.unlink(missing_ok=True)  # A run that was killed has left it.
            self._folders += [folder for folder in reversed(place.parents) if not folder.exists()]
            place.parent.mkdir(parents=True, exist_ok=True)
            self._files.append(place)
            place.write_bytes(text)
        except OSError:  # Writing the report will say what is wrong with the folder.
            return log
        return place

    def remove(self) -> None:
        """Removes the copies, and the folders that were made for them."""
        while self._files:
            with contextlib.suppress(OSError):
                self._files.pop().unlink()
        while self._folders:
            with contextlib.suppress(OSError):  # Something else is in it by now.
                self._folders.pop().rmdir()
