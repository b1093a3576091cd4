"""The files in which TensorFlow and Coach name a run's current checkpoint."""

from __future__ import annotations

import codecs
import re
from collections.abc import Sequence

from jaxcross.harness import storage
from jaxcross.harness.checkpoints.layout import has_aggregate
from jaxcross.harness.errors import UsageError
from jaxcross.harness.storage import Entry

COACH = ".coach_checkpoint"
TENSORFLOW = "checkpoint"
_MAX_BYTES = 2**22

# Protobuf's text format. Its parser would need TensorFlow's message, and so a 5 s import.
_FIELD = re.compile(r"""^\s*model_checkpoint_path\s*:\s*(["'])((?:\\.|[^\\])*?)\1""", re.MULTILINE)
_ESCAPE = re.compile(rb"""\\([0-3][0-7]{2}|["'\\])""")


def state_file_in(entries: Sequence[Entry]) -> Entry | None:
    """A run's state file. Coach's is preferred, as it is only written once a save is complete."""
    files = {entry.name: entry for entry in entries if not entry.is_folder}
    return files.get(COACH) or (None if has_aggregate(entries) else files.get(TENSORFLOW))


def named_checkpoint(state_file: Entry) -> str:
    """The checkpoint that a state file names, without its folder, since runs get moved."""
    text = _text(state_file)
    if state_file.name == COACH:
        lines = (line.strip() for line in text.splitlines())
        paths = [line for line in lines if line and not line.startswith("#")]
        form = "10_Step-500.ckpt"
    else:
        paths = [_unescaped(match[2]) for match in _FIELD.finditer(text)]
        form = 'model_checkpoint_path: "model.ckpt-10"'
    names = [re.split(r"[/\\]", path.rstrip("/\\"))[-1] for path in paths]
    if len(names) != 1 or not names[0]:
        raise UsageError(
            f"The state file {state_file.location} does not name one checkpoint. It should have "
            f"one line such as {form}. Mend it, or give the path of the step itself."
        )
    return names[0]


def _text(state_file: Entry) -> str:
    data = storage.read_bytes(state_file.location) if state_file.size < _MAX_BYTES else b""
    # PowerShell's `>` writes UTF-16.
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if wide else "utf-8-sig", errors="replace")
    return "\n".join(text.splitlines())


def _unescaped(literal: str) -> str:
    def byte(match: re.Match[bytes]) -> bytes:
        return bytes([int(match[1], 8)]) if match[1].isdigit() else match[1]

    return _ESCAPE.sub(byte, literal.encode()).decode(errors="replace")
