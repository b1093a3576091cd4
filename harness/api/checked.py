"""Results as Python callers get them."""

from __future__ import annotations

import io
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from jaxcross.reports import matrix
from jaxcross.reports.results import CellResult, Results

if TYPE_CHECKING:
    import pandas as pd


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
        """One line for each cell, with the columns of results.csv."""
        import pandas as pd

        from jaxcross.reports.spreadsheet import records

        return pd.DataFrame(records(self))

    def __iter__(self) -> Iterator[CellResult]:
        return iter(self.cells)

    def __repr__(self) -> str:
        from jaxcross.reports.terminal import print_summary

        text = io.StringIO()
        print_summary(self, text)
        return text.getvalue().strip()

    def _repr_html_(self) -> str:
        import pandas as pd

        columns = ["example", "converter", "status", "max_abs_error", "message"]
        shown = self.to_dataframe()[[*columns, "caveats"] if self.with_caveats else columns]
        with pd.option_context("display.max_colwidth", None):
            return shown.to_html(index=False, na_rep="", float_format="{:.2g}".format)
