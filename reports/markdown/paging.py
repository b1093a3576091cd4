"""The pages under details/, which take what would make the report too long for GitHub to show."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from jaxcross.reports.files import SIGNATURE
from jaxcross.reports.store import DETAILS_FOLDER, REPORT_FILE

Item = TypeVar("Item")

# From a page under details/ to the report's folder.
ROOT = "../"


@dataclass
class Pages:
    """The linked pages of one report: the text of each by its path."""

    texts: dict[str, str] = field(default_factory=dict)

    def add(self, name: str, title: str, bodies: Sequence[str]) -> str:
        """Makes a page of each body, and returns links to them."""
        numbers = range(1, len(bodies) + 1)
        for number, body in zip(numbers, bodies, strict=True):
            part = f", page {number} of {len(bodies)}" if len(bodies) > 1 else ""
            back = f"[Back to the report]({ROOT}{REPORT_FILE})"
            self.texts[path(name, number)] = f"# {title}{part}\n\n{back}\n\n{body}\n\n{SIGNATURE}\n"
        if len(bodies) == 1:
            return f"[a page of their own]({path(name, 1)})"
        return "pages " + ", ".join(f"[{number}]({path(name, number)})" for number in numbers)


def path(name: str, number: int) -> str:
    """A page's path, from the report."""
    return f"{DETAILS_FOLDER}/{name}-{number}.md"


def split(
    items: Sequence[Item], limit: int, weight: Callable[[Item], int] = lambda _: 1
) -> list[list[Item]]:
    """Splits items into runs that weigh at most `limit`. A heavier item is a run by itself."""
    runs: list[list[Item]] = []
    room = 0
    for item in items:
        if not runs or weight(item) > room:
            runs.append([])
            room = limit
        runs[-1].append(item)
        room -= weight(item)
    return runs
