"""A model that is loaded in a server. Its state stays there."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxcross.converters.base import Arrays
from jaxcross.converters.loaders.layout import SIGNATURE
from jaxcross.converters.loaders.session import Facts, FileSession
from jaxcross.converters.messages import few
from jaxcross.converters.runtimes import tfjs_files
from jaxcross.converters.runtimes.remote.server import RemoteError, Server

_ids = itertools.count()


class RemoteSession(FileSession):
    """Sends only an entry point's own tensors. Loads again if the server, or its tab, has died."""

    def __init__(
        self,
        folder: Path,
        server: Callable[[], Server],
        settings: Mapping[str, Any],
        entries: Mapping[str, Any],
    ) -> None:
        super().__init__(folder)
        self._warm_server, self._id, self._settings = server, next(_ids), dict(settings)
        self._artifact: dict[str, Any] = {"folder": str(folder.absolute()), "entries": entries}
        self._server: Server | None = None
        self._load_log: list[str] = []
        self._last_reply: dict[str, Any] = {}
        self.reset()

    def execute(self, entry: str, tensors: list[Any]) -> Sequence[Any]:
        """Takes and returns only the entry point's own tensors: the server adds the state."""
        outputs, (self.own_seconds,) = self._run(entry, tensors, 1)
        return outputs

    step = execute

    def time_calls(self, inputs: Arrays, count: int) -> list[float]:
        """The seconds that each of `count` calls of a plain model takes, without the transport."""
        return self._run(SIGNATURE, self._dtypes[SIGNATURE].carry(inputs), count)[1]

    def read_state(self) -> Arrays:
        return [tensor.copy() for tensor in self._request("get_state")]

    def write_state(self, tensors: Iterable[Any]) -> None:
        self._request("set_state", list(tensors))

    def facts(self) -> Facts:
        if self._server and self._server.alive:
            self._request("facts")
        told = self._last_reply.get
        return Facts(
            adapter=told("adapter", ""),
            backend=self._settings["backend"],
            delegated=told("delegated"),
            log=self._load_log,
            read_back=told("read_back"),
            placed=told("placed", ()),
            arena_bytes=told("arena_bytes"),
        )

    def close(self) -> None:
        server, self._server = self._server, None
        if server and server.alive:
            with contextlib.suppress(RemoteError):  # What has died holds nothing.
                server.request("dispose", id=self._id, settings=self._settings)

    def state_lost(self) -> RemoteError:
        """The error for a server that ended between two calls, with the model's state in it."""
        return RemoteError("The runtime's process ended between two calls, and the state is lost.")

    def _run(self, entry: str, tensors: list[Any], count: int) -> tuple[Arrays, list[float]]:
        layout = self.layout.entries[entry]
        call = {"entry": entry, "count": count, "reads": layout.reads, "writes": layout.writes}
        outputs = self._request("run", tensors, **call)
        self.copies_state = self._last_reply.get("copies_state", True)
        return outputs, self._last_reply["seconds"]

    def _request(self, command: str, tensors: Sequence[Any] = (), **fields: Any) -> Arrays:
        """Sends a command about this model, which is loaded first if need be."""
        # Loading again between two calls would lose the state, which would pass for a mismatch.
        if self._server and not self._server.alive and self.state and command != "set_state":
            self.close()
            raise self.state_lost()
        server = self._warm_server()
        about: dict[str, Any] = {"id": self._id, "settings": self._settings}
        try:
            if server is not self._server:
                self._last_reply, _ = server.request("load", **about, **self._artifact)
                self._server, self._load_log = server, self._last_reply["log"]
            self._last_reply, outputs = server.request(command, tensors, **about, **fields)
        except RemoteError:
            self.close()
            raise
        return outputs


class NodeSession(RemoteSession):
    """TensorFlow.js in Node, which may move to the cpu back end if wasm fails."""

    def __init__(
        self, folder: Path, server: Callable[[], Server], backend: str, may_fall_back: bool
    ) -> None:
        super().__init__(folder, server, {"backend": backend}, tfjs_files.script_entries(folder))
        self.note = f"Ran on the {backend} back end."
        # One back end must run every trial, so only an entry point's first call may change it.
        self._may_fall_back = set(self.layout.entries if may_fall_back else ())

    def _run(self, entry: str, tensors: list[Any], count: int) -> tuple[Arrays, list[float]]:
        if entry not in self._may_fall_back:
            return super()._run(entry, tensors, count)
        self._may_fall_back.remove(entry)
        state = self.read_state()
        try:
            return super()._run(entry, tensors, count)
        except RemoteError as error:
            self.note = f"Ran on the cpu back end, as wasm cannot: {few([str(error)])}"
        self._settings["backend"], self._may_fall_back = "cpu", set()
        self.write_state(state)
        return super()._run(entry, tensors, count)
