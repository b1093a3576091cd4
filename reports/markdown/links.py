"""Where each cause stands, in the report or on a linked page, and so where its cells link to."""

from __future__ import annotations

from collections.abc import Sequence

from jaxcross.reports import causes
from jaxcross.reports.causes import Case, Cause
from jaxcross.reports.markdown import paging
from jaxcross.reports.store import REPORT_FILE

# Room is counted in cells, of some 200 bytes each. A cause's own text takes that of several.
_IN_REPORT, ON_PAGE = 800, 1500
_PER_CAUSE, _PER_FINDING = 6, 3


def anchor(cause: Cause) -> str:
    """The id of a cause's heading."""
    return f"cause-{cause.number}"


class Links:
    """The places of a run's causes.

    Attributes:
        errors: The causes of failures. `caveats` has the others.
        paged: `errors` or `caveats`, page by page, if they do not fit into the report.
    """

    def __init__(self, found: Sequence[Cause], may_page: bool = False) -> None:
        self.errors = [cause for cause in found if not cause.is_caveat]
        self.caveats = [cause for cause in found if cause.is_caveat]
        self.of_cell = causes.by_place(found)
        self.paged = {
            name: paging.split(some, ON_PAGE, _weight)
            for name, some in (("errors", self.errors), ("caveats", self.caveats))
            if may_page and sum(map(_weight, some)) > _IN_REPORT
        }
        self._pages = {
            cause.number: paging.path(name, number)
            for name, pages in self.paged.items()
            for number, page in enumerate(pages, 1)
            for cause in page
        }

    def to_cause(self, cause: Cause, root: str = "") -> str:
        """A link's target. `root` leads from a linked page to the report's folder."""
        page = self._pages.get(cause.number, REPORT_FILE if root else "")
        return f"{root}{page}#{anchor(cause)}"

    def around(self, label: str, example: str, converter: str, root: str = "") -> str:
        """The label, as a link to the cell's first cause if it has one."""
        found = self.of_cell.get((example, converter))
        return f"[{label}]({self.to_cause(found[0][0], root)})" if found else label


def weight(case: Case) -> int:
    """The room that a cell takes in the list of its cause."""
    return 1 + _PER_FINDING * len(case.cell.findings)


def _weight(cause: Cause) -> int:
    return _PER_CAUSE + sum(map(weight, cause.cases))
