"""How the command ends: its exit codes, and the error that stands for wrong use."""

import enum


class ExitCode(enum.IntEnum):
    """What the process returns."""

    DONE = 0
    GATE_FAILED = 1
    WRONG_USE = 2
    FAULT = 3
    INTERRUPTED = 130


class UsageError(ValueError):
    """The user asked for something that cannot be done. The message names cause and remedy."""
