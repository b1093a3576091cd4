"""The files beside a results file (logs, kept artifacts, reproducers): moving and removing them."""

from __future__ import annotations

import contextlib
import dataclasses
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from jaxcross.reports import files, spreadsheet, store, write
from jaxcross.reports.errors import ReportError, TemplateError
from jaxcross.reports.results import CellResult, Results

# A results file may come from anywhere. Whatever it names, only what lies in these folders
# beside it is copied or removed.
OUR_FOLDERS = ("logs", "artifacts", "repro")


@dataclass(frozen=True)
class Part:
    """A results file with its records: one of the parts of a merge, or a whole run.

    Attributes:
        temporary: Whether the part's files may be moved rather than copied.
    """

    path: Path
    results: Results
    temporary: bool = False

    def find(self, relative: str | None) -> Path | None:
        """The log, artifact or reproducer of that name, if it is there and truly is the part's."""
        steps = PurePosixPath(relative or "").parts
        if len(steps) < 2 or steps[0] not in OUR_FOLDERS or ".." in steps:
            return None
        path = self.path.parent.resolve().joinpath(*steps)
        with contextlib.suppress(OSError, RuntimeError, ValueError):
            if path.exists() and path.resolve() == path:
                return path
        return None

    def files(self) -> set[Path]:
        """Every file and folder that the part's cells name."""
        named = (name for cell in self.results.cells for name in _names(cell))
        return {path for name in named if (path := self.find(name))}

    def written(self) -> set[Path]:
        """The files that jaxcross wrote for the part, without any that the user has added."""
        found = {file for path in self.files() for file in _files_under(path)}
        if self.results.written_files is None:
            return found
        folder = self.path.parent.resolve()
        return found & {folder / name for name in self.results.written_files}


def fill_folder(
    folder: Path,
    results: Results,
    parts: Sequence[Part],
    *,
    markdown: bool = True,
    template: str | None = None,
) -> Results:
    """Writes the report with its cells' files, and removes those of the report that was there.

    The cells of `results` are those of the parts. Returns them with their paths in `folder`.
    """
    with files.writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        staging = tempfile.TemporaryDirectory(prefix=".jaxcross-", dir=folder)
    folder = folder.resolve()
    earlier = _earlier_files(folder)
    with staging:
        # The files are brought to this disk first, so that a lack of room changes nothing.
        results, staged = _stage(results, parts, folder, Path(staging.name))
        moves = {
            target / file.relative_to(source): file
            for target, source in staged.items()
            for file in _files_under(source)
        }
        here = {path for part in parts if _is_in(part, folder) for path in part.written()}
        named = Part(folder / store.RESULTS_FILE, results).files()
        kept = {*moves, *(path for path in here if not named.isdisjoint([path, *path.parents]))}
        listed = tuple(sorted(path.relative_to(folder).as_posix() for path in kept))
        results, failure = dataclasses.replace(results, written_files=listed), None
        try:
            write.write_report(results, folder, markdown=markdown, template=template)
        except TemplateError as error:
            failure = error
        for path in earlier - kept:  # First, so that an earlier artifact never mixes with this one.
            _remove_with_empty_parents(path, folder)
        for target, source in moves.items():
            with files.writing(target):
                target.parent.mkdir(parents=True, exist_ok=True)
                if target.is_file():
                    shutil.copymode(target, source)
                source.replace(target)
    if failure:
        raise failure
    return results


def remove_part(part: Part, output_dir: Path | None) -> None:
    """Removes what jaxcross wrote for the part, except where the merge now stands."""
    folder = part.path.parent.resolve()
    merged_here = output_dir is not None and folder == output_dir.resolve()
    if merged_here and part.path.name == store.RESULTS_FILE:
        return
    if not merged_here:
        for path in part.written():
            _remove_with_empty_parents(path, folder)
    if part.path.name == store.RESULTS_FILE:  # Otherwise these are another run's.
        write.remove_rendered(folder)
        if spreadsheet.is_ours(folder / spreadsheet.CSV_FILE):
            _remove_with_empty_parents(folder / spreadsheet.CSV_FILE, folder)
    stop = folder if folder == Path.cwd() else folder.parent
    _remove_with_empty_parents(folder / part.path.name, stop)


def _names(cell: CellResult) -> Iterator[str | None]:
    yield from (cell.log, cell.artifact)
    yield from (_repro_files(finding.repro) for finding in cell.findings if finding.repro)


def _repro_files(script: str) -> str:
    """The folder that holds a reproducer and its data, or the script if it has no folder."""
    path = PurePosixPath(script)
    return str(path.parent) if len(path.parts) > 2 else script


def _earlier_files(folder: Path) -> set[Path]:
    path = folder / store.RESULTS_FILE
    if any((folder / name).exists() for name in OUR_FOLDERS):
        with contextlib.suppress(ReportError):
            return Part(path, store.load(path)).written()
    return set()


def _stage(
    results: Results, parts: Sequence[Part], folder: Path, staging: Path
) -> tuple[Results, dict[Path, Path]]:
    """Returns the results with their new paths, and the staged copy for each of those."""
    owners = {id(cell): index for index, part in enumerate(parts) for cell in part.results.cells}
    # What a part already has in `folder` keeps its place.
    here = (part for part in parts if _is_in(part, folder))
    sources = {path: path for part in here for path in part.files()}
    staged: dict[Path, Path] = {}

    def bring(index: int, name: str) -> str:
        if (source := parts[index].find(name)) is None:
            return name
        if sources.setdefault(folder / name, source) != source:  # Two parts, one name.
            name = name.replace("/", f"/part{index + 1}/", 1)
        if (target := folder / name) != source and target not in staged:
            staged[target] = staging / str(len(staged))
            with files.writing(target):
                _transfer(source, staged[target], parts[index].temporary)
        return name

    def bring_repro(index: int, script: str) -> str:
        name = _repro_files(script)
        return bring(index, name) + script.removeprefix(name)

    def moved(cell: CellResult) -> CellResult:
        index = owners[id(cell)]
        return dataclasses.replace(
            cell,
            log=cell.log and bring(index, cell.log),
            artifact=cell.artifact and bring(index, cell.artifact),
            findings=tuple(
                dataclasses.replace(f, repro=f.repro and bring_repro(index, f.repro))
                for f in cell.findings
            ),
        )

    return dataclasses.replace(results, cells=tuple(map(moved, results.cells))), staged


def _transfer(source: Path, target: Path, move: bool) -> None:
    if move:
        shutil.move(source, target)
    elif source.is_dir():
        shutil.copytree(source, target, symlinks=True)
    else:
        shutil.copy2(source, target)


def _is_in(part: Part, folder: Path) -> bool:
    return part.path.parent.resolve() == folder


def _files_under(path: Path) -> list[Path]:
    """The path itself, or all in it that is no folder. A link counts as a file."""
    paths = [path, *path.rglob("*")] if path.is_dir() and not path.is_symlink() else [path]
    return [each for each in paths if each.is_symlink() or not each.is_dir()]


def _remove_with_empty_parents(path: Path, stop: Path) -> None:
    with files.writing(path):
        path.unlink(missing_ok=True)
    with contextlib.suppress(OSError):
        while (path := path.parent) != stop:
            path.rmdir()
