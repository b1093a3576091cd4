"""Arrays that workers map from a file."""

import sys

import numpy as np
import psutil
import pytest

from jaxcross.harness.models import store


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems may keep the pages.")
def test_released_weights_leave_memory_and_keep_their_values(tmp_path):
    weights = np.arange(2**22 + 5, dtype=np.float32)
    store.save([np.zeros(999), weights, np.zeros(999)], tmp_path / "model.pickle")
    before, mapped, after = store.load(tmp_path / "model.pickle")
    before[-1] = after[0] = 7  # These share pages with the weights.
    unmapped, total = weights.copy(), mapped.sum()
    held = psutil.Process().memory_info().rss
    store.release([mapped, unmapped])
    assert held - psutil.Process().memory_info().rss > weights.nbytes / 2
    assert (before[-1], after[0], mapped.sum(), unmapped.sum()) == (7, 7, total, total)
