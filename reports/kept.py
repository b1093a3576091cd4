"""The files that a report can link to. A bucket lists no folders, so each is linked by name."""

from __future__ import annotations

from collections import defaultdict
from pathlib import PurePosixPath
from typing import TypeAlias

from jaxcross.reports.results import Finding, Results

# A file's name within its artifact or reproducer, and its path from the report.
KeptFile: TypeAlias = tuple[str, str]


class KeptFiles:
    """The logs, artifacts and reproducers that stand beside a run's results."""

    def __init__(self, results: Results) -> None:
        self._is_listed = results.written_files is not None
        self._under = defaultdict[str, list[KeptFile]](list)
        for name in results.written_files or ():
            path = PurePosixPath(name)
            self._under[name].append((path.name, name))
            for folder in path.parents[:-2]:
                self._under[str(folder)].append((str(path.relative_to(folder)), name))

    def under(self, path: str | None) -> list[KeptFile]:
        """The file at a path, or those in its folder with the model first. None that is missing."""
        if path and not self._is_listed:
            return [(PurePosixPath(path).name, path)]
        found = self._under.get(path or "", [])
        return sorted(found, key=lambda file: not PurePosixPath(file[0]).stem.endswith("model"))

    def of_reproducer(self, finding: Finding) -> list[KeptFile]:
        """A reproducer's script, and then the data that it needs beside it."""
        script = self.under(finding.repro)
        beside = self._under.get(str(PurePosixPath(finding.repro or "").parent), [])
        return [*script, *(file for file in beside if file not in script)]
