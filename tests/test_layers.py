import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT


def test_each_layer_imports_only_from_those_below_it():
    pytest.importorskip("importlinter", reason="Only the locked environment has it.")
    command = [Path(sys.executable).with_name("lint-imports"), "--no-cache"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert "4 kept, 0 broken" in done.stdout, done.stdout
