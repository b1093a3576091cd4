"""Ways to look at a run's cells: by place, by row, by column and by cause."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import TypeAlias, TypeVar

from jaxcross.reports.results import Caveat, CellResult, Results, Status

Place: TypeAlias = tuple[str, str]
Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)

# Addresses, temporary folders, node numbers and shapes differ where the cause does not.
_PARTICULARS = re.compile(r"0x[0-9a-f]+|/tmp/\S+|\b\d+(?:(?:x|, ?)\d+)*(?:\b|(?=x))")


def group(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """The items by key, both in the order in which they first come."""
    groups: dict[Key, list[Item]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def places(results: Results) -> list[Place]:
    """Every selected (example, converter), row by row, with or without a result."""
    return [(row.name, column.name) for row in results.examples for column in results.converters]


def by_place(results: Results) -> dict[Place, CellResult]:
    """The cells by (example, converter), in the table's order."""
    cells = {(cell.example, cell.converter): cell for cell in results.cells}
    return {place: cells[place] for place in places(results) if place in cells} | cells


def by_row(results: Results) -> dict[str, list[CellResult]]:
    """Each example's cells. An example without results has an empty list."""
    found = group(by_place(results).values(), lambda cell: cell.example)
    return {row.name: found.get(row.name, []) for row in results.examples}


def by_column(results: Results) -> dict[str, list[CellResult]]:
    """Each converter's cells. A converter without results has an empty list."""
    found = group(by_place(results).values(), lambda cell: cell.converter)
    return {column.name: found.get(column.name, []) for column in results.converters}


def by_cause(cells: Iterable[CellResult]) -> list[list[CellResult]]:
    """The cells that do not pass, together where they fail for one cause."""
    return list(group((cell for cell in cells if cell.status != Status.PASS), _cause).values())


def _cause(cell: CellResult) -> Hashable:
    if cell.status == Status.MODEL_ERROR:
        return cell.status, cell.example
    if cell.status == Status.MISMATCH:
        # Wrong numbers read alike whatever made them wrong, so only equal ones are one cause.
        return cell.status, cell.example, cell.message
    if cell.status == Status.CRASH:  # The signal or exit code is the cause.
        return cell.status, cell.message
    return cell.status, without_particulars(cause_of(cell))


def without_particulars(message: str) -> str:
    """What two messages have in common if they have one cause."""
    return _PARTICULARS.sub("#", message)


def cause_of(cell: CellResult) -> str:
    """The cell's message, less the trial that it starts with."""
    return cell.cause or cell.message


def passes(cells: Iterable[CellResult]) -> int:
    """How many of the cells pass."""
    return sum(cell.status == Status.PASS for cell in cells)


def with_caveats(results: Results) -> list[CellResult]:
    """The cells that pass with a caveat, in the table's order."""
    return [cell for cell in by_place(results).values() if caveat_kinds(cell)]


def by_caveat(results: Results) -> dict[tuple[str, Caveat], list[CellResult]]:
    """The cells that have each (example, caveat). A branch not taken is the same in a whole row."""
    pairs = [(c, cell) for cell in with_caveats(results) for c in dict.fromkeys(cell.caveats)]
    found = group(pairs, lambda pair: (pair[1].example, pair[0]))
    return {key: [cell for _, cell in alike] for key, alike in found.items()}


def caveat_kinds(cell: CellResult) -> tuple[str, ...]:
    """The kinds of a passing cell's caveats, each once."""
    caveats = cell.caveats if cell.status == Status.PASS else ()
    return tuple(dict.fromkeys(str(caveat.kind) for caveat in caveats))


def checks_nothing(results: Results) -> bool:
    """Whether the run has no cells, and is not just a shard to which no row was dealt."""
    shard = results.run.shard
    dealt_none = shard and results.converters and 0 < len(shard.all_examples) < shard.index
    return not results.cells and not dealt_none


def versions(results: Results) -> dict[str, str]:
    """The version of jaxcross, Python and each library, where it is known."""
    environment = results.environment
    known = {"jaxcross": environment.jaxcross, "python": environment.python}
    return {name: version for name, version in (known | environment.libraries).items() if version}
