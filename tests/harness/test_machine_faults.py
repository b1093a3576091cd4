import pytest

from jaxcross.harness.machine_faults import machine_fault


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("OSError: [Errno 24] cannot open the model", "too many open files"),
        ("Error: ENOSPC: no space left on device, write", "a full or failing disk"),
        ("OSError: [Errno 122] Disk quota exceeded", "a full or failing disk"),
        ("RuntimeError: can't start new thread", "too many processes or threads"),
        ("ResourceExhaustedError: OOM when allocating tensor", "too little memory"),
        ("Failed to allocate memory for requested buffer of size 4096", "too little memory"),
        ("Command 'iree-compile' died with <Signals.SIGKILL: 9>.", "too little memory"),
        ("RuntimeError: Failed to allocate tensors", None),
        ("FileNotFoundError: [Errno 2] No such file or directory", None),
        ("No rule for the primitive zoom", None),
    ],
)
def test_the_machines_failures_are_told_from_a_converters(text, cause):
    assert machine_fault(text) == cause
