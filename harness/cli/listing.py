"""jaxcross list [FLAGS]

Shows the examples and converters that can be selected, and builds none of them. With
--checkpoint it shows the steps found there.
"""

from __future__ import annotations

from absl import flags

from jaxcross.harness.catalog import selection
from jaxcross.harness.catalog.discovery import discover, needs_worker
from jaxcross.harness.catalog.entries import Catalog, ConverterEntry, built_in_catalog
from jaxcross.harness.catalog.sources import Sources
from jaxcross.harness.cli import run_flags
from jaxcross.harness.cli.arguments import Arguments
from jaxcross.harness.errors import ExitCode


def define_flags(values: flags.FlagValues) -> None:
    """Defines the flags that select what is listed."""
    run_flags.define_selection(values)
    flags.DEFINE_string("checkpoint", None, "PATH: Show the steps that it holds.", values)


def main(arguments: Arguments) -> ExitCode:
    """Prints the examples and the converters, or a checkpoint's steps."""
    arguments.refuse_files()
    given = arguments.flags
    if given.checkpoint is not None:
        _print_steps(given.checkpoint)
        return ExitCode.DONE
    catalog = _catalog(run_flags.sources_of(arguments))
    rows, columns = catalog.rows, list(catalog.converters)
    if given.examples is not None or given.example_prefix:
        rows = selection.select_rows(catalog, given.examples, given.example_prefix)
    if given.converters is not None:
        columns = selection.select_columns(catalog, given.converters)
        catalog = catalog.having(columns)
    default = set(selection.select_rows(catalog, None))
    for title, names in (
        ("Examples:", [row for row in rows if row in default]),
        ("Examples that run on request:", [row for row in rows if row not in default]),
    ):
        if names:
            print(title, *(f"  {name}" for name in names), "", sep="\n")
    print("Converters:")
    width = max(map(len, columns))
    for name in columns:
        print(f"  {name:{width}}  {_remarks(catalog.converters[name])}".rstrip())
    if given.converters is None:
        print("\nA precision also goes with a runtime or a release: onnx+int8@wasm, litert@2.14.0.")
    for problem in catalog.broken_plugins.values():
        print(f"\n{problem}")
    return ExitCode.DONE


def _catalog(sources: Sources) -> Catalog:
    if not needs_worker(sources):
        return built_in_catalog(versions=False)
    from jaxcross.harness.workers.pool import open_pool

    with open_pool(jobs=1) as pool:
        return discover(sources, pool, versions=False)


def _remarks(entry: ConverterEntry) -> str:
    options = ", ".join(f"{name}={option.default}" for name, option in entry.options.items())
    remarks = (
        "not installed (see `jaxcross doctor`)" if entry.missing else "",
        "" if entry.default else "on request",
        "lossy" if entry.lossy else "",
        f"options: {options}" if options else "",
    )
    return "; ".join(filter(None, remarks))


def _print_steps(location: str) -> None:
    from jaxcross.harness.checkpoints.find import find_steps, select_steps

    steps, (latest,) = find_steps(location), select_steps(location, "latest")
    print("Steps:")
    for step in steps:
        number = "-" if step.number is None else step.number
        print(f"  {number:>8}  {step.location}{'  (latest)' * (step == latest)}")
