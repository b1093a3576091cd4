"""A model that is loaded in a server. Its state stays there."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from jaxcross.converters.base import Arrays
from jaxcross.converters.layout import EntryLayout, Layout
from jaxcross.converters.runtimes.remote.server import RemoteError, Server
from jaxcross.converters.signature import SIGNATURE, Dtypes
from jaxcross.converters.stateful import FileSession

_ids = itertools.count()


class RemoteModel:
    """It is loaded again if its server, or its tab, has died.

    Attributes:
        log: What the runtime printed as it loaded.
        said: Its last reply.
        otherwise: Given the error of an entry point's first run, other settings to try.
    """

    def __init__(
        self,
        server: Callable[[], Server],
        settings: Mapping[str, Any],
        folder: Path,
        entries: Mapping[str, Any],
    ) -> None:
        self._start = server
        self._fields: dict[str, Any] = {"id": next(_ids), "settings": settings}
        self._what: dict[str, Any] = {"folder": str(folder.absolute()), "entries": entries}
        self._server: Server | None = None
        self.log: list[str] = []
        self.said: dict[str, Any] = {}
        self.otherwise: Callable[[str], Mapping[str, Any]] | None = None
        self._has_run: set[str] = set()
        self._loaded()

    def request(
        self, command: str, tensors: Sequence[Any] = (), **fields: Any
    ) -> tuple[dict[str, Any], Arrays]:
        """Sends a command about this model."""
        try:
            self.said, outputs = self._loaded().request(command, tensors, **self._fields, **fields)
        except RemoteError:
            self.dispose()
            raise
        return self.said, outputs

    def run(
        self,
        inputs: Arrays,
        entry: str = SIGNATURE,
        count: int = 1,
        reads: Sequence[int] = (),
        writes: Sequence[int] = (),
    ) -> tuple[Arrays, list[float]]:
        """The outputs, and the seconds that each of `count` calls took inside the server."""
        fields = {"entry": entry, "count": count, "reads": reads, "writes": writes}
        # One back end must run every trial, so a later failure is the cell's.
        otherwise = None if entry in self._has_run else self.otherwise
        self._has_run.add(entry)
        state = self.request("get_state")[1] if otherwise else []
        try:
            reply, outputs = self.request("run", inputs, **fields)
        except RemoteError as error:
            if not otherwise:
                raise
            self._fields["settings"], self.otherwise = otherwise(str(error)), None
            self.request("set_state", state)
            reply, outputs = self.request("run", inputs, **fields)
        return outputs, reply["seconds"]

    def facts(self) -> dict[str, Any]:
        """What the runtime tells of a model that is still loaded."""
        return self.request("facts")[0] if self._server and self._server.alive else {}

    def dispose(self) -> None:
        """Frees the model's weights."""
        server, self._server = self._server, None
        if server and server.alive:
            with contextlib.suppress(RemoteError):  # What has died holds nothing.
                server.request("dispose", **self._fields)

    def _loaded(self) -> Server:
        server = self._start()
        if server is not self._server:
            self.said, _ = server.request("load", **self._fields, **self._what)
            self._server, self.log = server, self.said["log"]
        return server


class RemoteRunner:
    """Runs a model with no state, in its real dtypes."""

    def __init__(self, model: RemoteModel, dtypes: Dtypes) -> None:
        self.model, self._dtypes = model, dtypes

    def __call__(self, inputs: Arrays) -> Arrays:
        return self._dtypes.restore(self.model.run(self._dtypes.carry(inputs))[0])

    def time_calls(self, inputs: Arrays, count: int) -> list[float]:
        """The seconds that each of `count` calls takes, without the transport."""
        return self.model.run(self._dtypes.carry(inputs), count=count)[1]


class RemoteSession(FileSession):
    """Only an entry point's own tensors are sent."""

    def __init__(self, model: RemoteModel, layout: Layout) -> None:
        super().__init__(layout, {})
        self.model = model
        self.reset()

    def run(self, name: str, entry: EntryLayout, inputs: Arrays) -> Sequence[Any]:
        outputs, (self.own_seconds,) = self.model.run(inputs, name, 1, entry.reads, entry.writes)
        return outputs

    def store(self, arrays: Iterable[NDArray[Any]]) -> None:
        self.model.request("set_state", list(arrays))

    def get_state(self) -> Arrays:
        self.state = self.model.request("get_state")[1]
        return super().get_state()
