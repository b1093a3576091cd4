"""How the command ends: its exit codes, and the error that stands for wrong use."""

import contextlib
import enum
from collections.abc import Iterator
from pathlib import Path

from jaxcross.converters.folders import ForeignFolderError


class ExitCode(enum.IntEnum):
    """What the process returns."""

    DONE = 0
    GATE_FAILED = 1
    WRONG_USE = 2
    FAULT = 3
    INTERRUPTED = 130


class UsageError(ValueError):
    """The user asked for something that cannot be done. The message names cause and remedy."""


class UnusableModelError(UsageError):
    """One model cannot be converted as it was given. A run goes on, with a `model_error`."""


@contextlib.contextmanager
def writing_to(destination: Path) -> Iterator[None]:
    """Turns a failure to write at `destination` into a `UsageError`."""
    try:
        yield
    except ForeignFolderError as error:
        raise UsageError(str(error)) from error
    except OSError as error:
        raise UsageError(
            f"Cannot write {destination}: {error.strerror or error}. Choose another place."
        ) from error
