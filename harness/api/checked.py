"""Results as Python callers get them."""

from __future__ import annotations

import html
import io
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from jaxcross.converters.backends import Backend
from jaxcross.reports import matrix
from jaxcross.reports.results import CellResult, Results
from jaxcross.reports.spreadsheet import records

if TYPE_CHECKING:
    import pandas as pd

_PANDAS = Backend("pandas", "pandas", "pip install pandas")


@dataclass(frozen=True, repr=False)
class Checked(Results):
    """The results of `check`. Iterating gives its cells, and Jupyter shows it as a table."""

    @property
    def failures(self) -> list[CellResult]:
        """The cells that are neither `pass` nor `converted`."""
        return [cell for cell in self.cells if not cell.status.is_ok]

    @property
    def with_caveats(self) -> list[CellResult]:
        """The cells that pass with a caveat."""
        return matrix.with_caveats(self)

    def to_dataframe(self) -> pd.DataFrame:
        """A table with a line for each cell, and results.csv's columns. Needs pandas."""
        frame: pd.DataFrame = _PANDAS.load().DataFrame(records(self))
        return frame

    def __iter__(self) -> Iterator[CellResult]:
        return iter(self.cells)

    def __repr__(self) -> str:
        from jaxcross.reports.terminal import print_summary

        text = io.StringIO()
        print_summary(self, text)
        return text.getvalue().strip()

    def _repr_html_(self) -> str:
        names = ["example", "converter", "status", "max_abs_error", "message"]
        names += ["caveats"] if self.with_caveats else []
        lines = ["".join(f"<th>{name}</th>" for name in names)]
        lines += ["".join(_html_cell(record[name]) for name in names) for record in records(self)]
        return f"<table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>"


def _html_cell(value: object) -> str:
    text = f"{value:.2g}" if isinstance(value, float) else "" if value is None else str(value)
    return f"<td>{html.escape(text)}</td>"
