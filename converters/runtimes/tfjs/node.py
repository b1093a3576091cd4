"""A warm Node process that runs TensorFlow.js models. `server.cjs` is its other end."""

from __future__ import annotations

import atexit
import contextlib
import itertools
import json
import os
import struct
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxcross.converters.base import Arrays
from jaxcross.converters.runtimes.tfjs import install

_SERVER = Path(__file__).with_name("server.cjs")
_LENGTH = struct.Struct("<I")
_model_ids = itertools.count()


class TfjsError(RuntimeError):
    """TensorFlow.js raised an error, or its process died."""


class Node:
    """One Node process. It ends when it is stopped, and when this process does."""

    def __init__(self) -> None:
        packages = install.ensure_installed()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (closed in `stop`)
        (its_input, to_it), (from_it, its_output) = os.pipe(), os.pipe()
        self._requests, self._replies = os.fdopen(to_it, "wb"), os.fdopen(from_it, "rb")
        try:
            self.process = subprocess.Popen(
                ["node", str(_SERVER), str(packages), str(its_input), str(its_output)],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=(its_input, its_output),
            )
        finally:
            os.close(its_input)
            os.close(its_output)

    @property
    def alive(self) -> bool:
        """Whether the process can take a request."""
        return self.process.poll() is None

    def request(
        self, command: str, tensors: Sequence[Any] = (), **fields: Any
    ) -> tuple[dict[str, Any], Arrays]:
        """Sends a command and returns the reply with its tensors."""
        try:
            self._send({"command": command, **fields}, [np.asarray(x) for x in tensors])
            reply, outputs = self._receive()
        except (EOFError, BrokenPipeError):
            raise TfjsError(self._obituary()) from None
        except BaseException:  # Half a message is in the pipe.
            self.stop()
            raise
        if "error" in reply:
            if reply["fatal"]:
                self.stop()
            raise TfjsError(reply["error"])
        return reply, outputs

    def stop(self) -> None:
        """Ends the process."""
        self.process.kill()
        self.process.wait()
        for stream in (self._requests, self._replies, self._log):
            with contextlib.suppress(BrokenPipeError):
                stream.close()

    def _send(self, header: dict[str, Any], arrays: Arrays) -> None:
        listed = [{"dtype": x.dtype.name, "shape": x.shape, "bytes": x.nbytes} for x in arrays]
        text = json.dumps({**header, "tensors": listed}).encode()
        self._requests.writelines([_LENGTH.pack(len(text)), text])
        self._requests.writelines(x.tobytes() for x in arrays)
        self._requests.flush()

    def _receive(self) -> tuple[dict[str, Any], Arrays]:
        reply = json.loads(self._read(*_LENGTH.unpack(self._read(_LENGTH.size))))
        return reply, [
            np.frombuffer(self._read(tensor["bytes"]), tensor["dtype"]).reshape(tensor["shape"])
            for tensor in reply["tensors"]
        ]

    def _read(self, count: int) -> bytes:
        data = self._replies.read(count)
        if len(data) < count:
            raise EOFError
        return data

    def _obituary(self) -> str:
        code = self.process.wait()
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").splitlines()
        self.stop()
        how = f"by signal {-code}" if code < 0 else f"with exit code {code}"
        causes = [line.strip() for line in lines if "error" in line.lower()]
        return " ".join([f"Node ended {how}.", *causes[-1:]])


_warm: list[Node] = []


def warm_node() -> Node:
    """This process's Node, started anew if the last one has died."""
    if not (_warm and _warm[0].alive):
        stop_node()
        _warm.append(Node())
    return _warm[0]


@atexit.register
def stop_node() -> None:
    """Ends this process's Node, if it has one."""
    while _warm:
        _warm.pop().stop()


class GraphModel:
    """A model folder that jaxcross wrote, loaded on one back end."""

    def __init__(self, folder: Path, backend: str) -> None:
        self._folder = folder.absolute()
        self._backend = backend
        self._id = next(_model_ids)
        self._node: Node | None = None
        self._loaded()

    def __call__(self, inputs: Arrays) -> Arrays:
        return self._loaded().request("run", inputs, id=self._id)[1]

    def time_calls(self, inputs: Arrays, count: int) -> list[float]:
        """The seconds that each of `count` calls takes inside Node."""
        reply, _ = self._loaded().request("time", inputs, id=self._id, count=count)
        return list(reply["seconds"])

    def dispose(self) -> None:
        """Frees the model's weights."""
        node, self._node = self._node, None
        if node and node.alive:
            with contextlib.suppress(TfjsError):  # A process that has died holds nothing.
                node.request("dispose", id=self._id)

    def _loaded(self) -> Node:
        node = warm_node()
        if node is not self._node:
            node.request("load", id=self._id, folder=str(self._folder), backend=self._backend)
            self._node = node
        return node
