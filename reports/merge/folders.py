"""The files that belong to a part: bringing them along, and removing them afterwards."""

from __future__ import annotations

import contextlib
import dataclasses
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from jaxcross.reports import files, spreadsheet, store, write
from jaxcross.reports.results import CellResult, Results

# A results file may come from anywhere. Whatever it names, only what lies in these folders
# beside it is copied or removed.
OUR_FOLDERS = ("logs", "artifacts", "repro")


@dataclass(frozen=True)
class Part:
    """A results file, and what it holds."""

    path: Path
    results: Results

    def find(self, relative: str) -> Path | None:
        """The log, artifact or reproducer of that name, if it is there and truly is the part's."""
        steps = PurePosixPath(relative).parts
        if len(steps) < 2 or steps[0] not in OUR_FOLDERS or ".." in steps or "\0" in relative:
            return None
        path = self.path.parent.resolve().joinpath(*steps)
        with contextlib.suppress(OSError, RuntimeError, UnicodeError):
            if path.exists() and path.resolve() == path:
                return path
        return None


def gather(merged: Results, parts: Sequence[Part], folder: Path) -> Results:
    """Copies the cells' files into `folder`. A link to a file that is lost is dropped."""
    owners = {id(cell): part for part in parts for cell in part.results.cells}
    # What a part already has in `folder` keeps its place.
    sources = {path: path for part in parts for path in _files_of(part)}
    folder = folder.resolve()

    def bring(part: Part, relative: str | None) -> str | None:
        if relative is None or (source := part.find(relative)) is None:
            return None
        top, *rest = PurePosixPath(relative).parts
        if sources.setdefault(folder / relative, source) != source:  # Two parts, one name.
            relative = "/".join([top, f"part{parts.index(part) + 1}", *rest])
        _copy(source, folder / relative)
        return relative

    def bring_repro(part: Part, script: str | None) -> str | None:
        if script is None or part.find(script) is None:
            return None
        path = PurePosixPath(script)  # Its data lies beside it.
        brought = bring(part, str(path.parent))
        return f"{brought}/{path.name}" if brought else bring(part, script)

    def moved(cell: CellResult) -> CellResult:
        part = owners[id(cell)]
        findings = (dataclasses.replace(f, repro=bring_repro(part, f.repro)) for f in cell.findings)
        log, artifact = bring(part, cell.log), bring(part, cell.artifact)
        return dataclasses.replace(cell, log=log, artifact=artifact, findings=tuple(findings))

    return dataclasses.replace(merged, cells=tuple(map(moved, merged.cells)))


def _copy(source: Path, target: Path) -> None:
    if source == target.resolve():
        return
    with files.writing(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        _remove(target)  # An earlier merge's artifact must not mix with this one.
        if source.is_dir():
            shutil.copytree(source, target, symlinks=True)
        else:
            shutil.copy2(source, target)


def remove_part(part: Part, output_dir: Path) -> None:
    """Removes what jaxcross wrote for the part, except where the merge now stands."""
    folder = part.path.parent.resolve()
    with files.writing(part.path):
        if folder != output_dir.resolve():
            for path in _files_of(part):
                _remove(path)
                _remove_empty(path.parent, folder)
            if part.path.name == store.RESULTS_FILE:  # Otherwise these are another run's.
                write.remove_rendered(folder)
                if spreadsheet.is_ours(folder / spreadsheet.CSV_FILE):
                    _remove(folder / spreadsheet.CSV_FILE)
        if part.path.resolve() != (output_dir / store.RESULTS_FILE).resolve():
            _remove(part.path)
    if folder != Path.cwd():
        _remove_empty(folder, folder.parent)


def _files_of(part: Part) -> Iterator[Path]:
    for cell in part.results.cells:
        scripts = [finding.repro for finding in cell.findings if finding.repro]
        folders = [str(PurePosixPath(script).parent) for script in scripts]
        for relative in (cell.log, cell.artifact, *scripts, *folders):
            if relative and (path := part.find(relative)):
                yield path


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _remove_empty(folder: Path, stop: Path) -> None:
    with contextlib.suppress(OSError):
        while folder != stop:
            folder.rmdir()
            folder = folder.parent
