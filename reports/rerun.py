"""The command that runs one cell again."""

import shlex

from jaxcross.reports.results import CellResult, ExampleInfo, Results


def rerun_command(results: Results, cell: CellResult) -> str:
    """A line to paste into a shell."""
    row = next((row for row in results.examples if row.name == cell.example), None)
    return command_for(results, row or ExampleInfo(cell.example), cell.converter)


def command_for(results: Results, row: ExampleInfo, converter: str) -> str:
    """As `rerun_command`, without the search for the row, which adds up over a large table."""
    select = row.select or (f"--examples={row.name}",)
    return shlex.join([*results.run.command, *select, f"--converters={converter}"])
