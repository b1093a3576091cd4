"""jaxcross package [FLAGS]

Checks the selected cells, and writes a stand-alone package for each one that passes: the checked
artifact, a `predict` function, and a test that replays JAX's outputs. It needs only its runtime.
Any other cell is refused, and the exit code is then 1.
"""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags

from jaxcross.harness.cli import package_flags, run_flags
from jaxcross.harness.cli.arguments import Arguments
from jaxcross.harness.errors import ExitCode, UsageError
from jaxcross.reports.words import NO_CELLS, caveat_lines, one_line, printable

if TYPE_CHECKING:
    from jaxcross.harness.matrix.config import Config
    from jaxcross.harness.matrix.run import MatrixRun
    from jaxcross.harness.packaging.request import PackageOptions
    from jaxcross.harness.packaging.source_package import SourceSpec
    from jaxcross.reports.results import CellResult

SOURCE_FOLDER = "source"
# What a source package repeats as given. Workers and memory are for its own machine to settle.
_PORTABLE_FLAGS = (
    *("examples", "example_prefix", "converter_option", "checkpoint_step", "checkpoint_key"),
    *("inputs", "seed", "trials", "timeout", "threads"),
)


def define_flags(values: flags.FlagValues) -> None:
    """Defines the flags of a check, and those of the packages."""
    run_flags.define_checking(values)
    package_flags.define(values)
    flags.DEFINE_string(
        "output_dir", "jaxcross-packages", "FOLDER: Gets a folder for each package.", values
    )
    flags.DEFINE_bool(
        "with_source",
        False,
        f"Also write {SOURCE_FOLDER}/: the check itself, with your sources and requirements.",
        values,
    )
    flags.DEFINE_bool("fail_on_caveat", False, "Also refuse a cell that has a caveat.", values)
    for name, text in (
        ("replace", "OLD=NEW: Rewrites text in the source package's copies and flags."),
        ("include", "PATH: A data file, folder or glob to add to the source package."),
    ):
        flags.DEFINE_multi_string(name, [], f"{text} Repeatable.", values)


def main(arguments: Arguments) -> ExitCode:
    """Checks the cells and packages them."""
    from jaxcross.harness.cli.progress import show_progress
    from jaxcross.harness.matrix.run import open_run
    from jaxcross.harness.packaging.names import folder_name
    from jaxcross.harness.packaging.rendering import check_destination
    from jaxcross.harness.packaging.request import Language

    config = replace(run_flags.checking_config(arguments), keep_artifacts=True)
    options, suffix = package_flags.options_of(arguments.flags), ""
    if options.language is Language.CPP:
        config, suffix = replace(config, converters=config.converters or ["onnx"]), " cpp"
    output_dir, source = _output_dir(arguments.flags.output_dir), _source_spec(arguments, config)
    with show_progress() as progress, open_run(config, progress) as run:
        _refuse_clients(run)
        places = {
            (row.name, column.name): output_dir / folder_name(row.name, column.name + suffix)
            for row in run.plan.rows
            for column in run.plan.columns
        }
        for place in (*places.values(), *([output_dir / SOURCE_FOLDER] if source else [])):
            check_destination(place)
        run.execute()
        progress.end()
        cells = run.results().cells
        strict = arguments.flags.fail_on_caveat
        written = [_package(run, c, options, places[c.example, c.converter], strict) for c in cells]
        if not cells:
            print(NO_CELLS)
        if source:
            _package_source(run, source, output_dir / SOURCE_FOLDER)
    return ExitCode.DONE if written and all(written) else ExitCode.GATE_FAILED


def _refuse_clients(run: MatrixRun) -> None:
    """Raises a UsageError, before any cell is checked, for a column that has no packages."""
    for column in filter(None, (each.entry.column for each in run.plan.columns)):
        if column.runtime.is_client:
            raise UsageError(
                f"{column.runtime.title} loads what `jaxcross export` writes, with no package. "
                f"For a package, choose the column {column.stem}."
            )


def _output_dir(text: str) -> Path:
    from jaxcross.harness import storage

    if not text.strip() or storage.is_remote(text):
        raise UsageError(f"--output_dir={text}: packages need a folder on this machine.")
    return Path(text).expanduser()


def _source_spec(arguments: Arguments, config: Config) -> SourceSpec | None:
    """Reads the flags of the source package, and refuses bad ones before any cell runs."""
    from jaxcross.harness.packaging.source_package import SourceSpec, collect

    given = arguments.flags
    if not given.with_source:
        if given.replace or given.include:
            raise UsageError("--replace and --include are for a source package. Add --with_source.")
        return None
    checkpoint = [f"--checkpoint={config.checkpoint}"] if config.checkpoint else []
    spec = SourceSpec(
        config.sources.files,
        [*arguments.given(_PORTABLE_FLAGS), *checkpoint],
        replace=given.replace,
        include=given.include,
    )
    collect(spec)
    return spec


def _package(
    run: MatrixRun,
    cell: CellResult,
    options: PackageOptions,
    destination: Path,
    fail_on_caveat: bool,
) -> bool:
    """Packages or refuses one cell, and says which."""
    from jaxcross.reports.results import Status

    if cell.status is not Status.PASS:
        cause = cell.message.strip().partition("\n")[0]
        refusal: str | None = f"{cell.status}. {cause}"
    elif fail_on_caveat and cell.caveats:
        refusal = "it has a caveat."
    else:
        refusal = _write(run, cell, options, destination)
    name = f"{cell.example} with {cell.converter}"
    print(printable(f"Refused {name}: {refusal}" if refusal else f"Packaged {name}: {destination}"))
    for line in caveat_lines(cell):
        print(f"  Caveat, {one_line(line)}")
    if refusal and destination.exists():
        print(printable(f"  {destination} is from an earlier run, and was left as it is."))
    return not refusal


def _write(
    run: MatrixRun, cell: CellResult, options: PackageOptions, destination: Path
) -> str | None:
    from jaxcross.harness.matrix.jobs import model_limit
    from jaxcross.harness.packaging import deferred
    from jaxcross.harness.packaging.request import PackageRequest
    from jaxcross.harness.workers.protocol import Done, Raised

    if cell.artifact is None:
        return "the converter wrote no file."
    row = next(row for row in run.plan.rows if row.name == cell.example)
    column = next(column for column in run.plan.columns if column.name == cell.converter)
    artifact, checkpoint = run.ledger.files / cell.artifact, run.ledger.rows[row.name].checkpoint
    versions = {"jaxcross": run.environment.jaxcross, **column.entry.versions}
    request = PackageRequest(
        row, column.spec, cell, artifact, checkpoint, versions, options, destination.absolute()
    )
    outcome = run.pool.call(
        deferred.package_cell(request),
        run.pool.scratch / "package.log",
        model_limit(run.config),
        column.warmups[:1],
    )
    if isinstance(outcome, Raised) and outcome.wrong_use:
        raise UsageError(outcome.message)
    return outcome.value if isinstance(outcome, Done) else outcome.message


def _package_source(run: MatrixRun, spec: SourceSpec, destination: Path) -> None:
    from jaxcross.harness.packaging.source_package import write_source_package

    columns = run.plan.columns
    whole = replace(
        spec,
        # Named, since the default columns are those that happen to be installed.
        flags=[*spec.flags, *(f"--converters={column.name}" for column in columns)],
        distributions=[name for column in columns for name in column.entry.versions],
        cells=run.results().cells,
    )
    contents = write_source_package(whole, destination)
    print(printable(f"Packaged the check itself: {destination}"))
    for flag in contents.outside:
        print(printable(f"  It does not hold what {flag} names. --include adds a local copy."))
