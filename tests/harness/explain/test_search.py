"""The parts of the search that need no worker."""

import asyncio
import math

import pytest

from jaxcross.harness.explain.search.narrowing import narrow
from jaxcross.harness.explain.search.symptoms import Symptom
from jaxcross.reports.results import CellResult, Status

pytestmark = pytest.mark.quick


def search(size, is_failing, costly=False):
    """Narrows a chain of operations. Returns the part, and the pieces that were tried."""
    tried = set()

    async def fails(chosen):
        tried.add(frozenset(chosen))
        return is_failing(set(chosen))

    async def is_gradual(*_):
        return False

    return asyncio.run(narrow(range(size), fails, lambda i: [i - 1], is_gradual, costly)), tried


@pytest.mark.parametrize("size", [1, 2, 3, 100, 4096])
def test_one_culprit_takes_a_logarithmic_number_of_small_probes(size):
    for culprit in {0, size // 3, size // 2, size - 1}:
        part, tried = search(size, lambda chosen, culprit=culprit: culprit in chosen)
        assert (part.operations, part.minimal) == ((culprit,), True)
        assert len(tried) <= 2 * math.ceil(math.log2(size))
        assert sum(map(len, tried)) <= 3 * size


@pytest.mark.parametrize("needed", [(2047, 2048), (0, 4095), (5, 6, 7), (10, 900, 901, 3000)])
def test_a_combination_is_kept_whole(needed):
    part, tried = search(4096, lambda chosen: chosen >= set(needed))
    assert (part.operations, part.minimal) == (needed, True)
    assert len(tried) <= 2 * 12 * len(needed)


def test_few_probes_fail_where_that_costs_a_worker():
    part, tried = search(4096, lambda chosen: 2500 in chosen, costly=True)
    assert part.operations == (2500,)
    assert sum(2500 in chosen for chosen in tried) == 4


def test_a_failure_of_size_alone_is_not_pinned_on_a_few():
    part, _ = search(200, lambda chosen: len(chosen) > 120)
    assert (len(part.operations), part.minimal) == (121, False)


def failure(message, status=Status.CONVERT_ERROR):
    return CellResult("", "", status, message)


@pytest.mark.parametrize(
    ("status", "first", "second", "same"),
    [
        ("convert_error", "No rule for sort of shape (b, 4)", "No rule for sort of shape (2,)", 1),
        ("convert_error", "No rule for sort", "No rule for cumsum", 0),
        ("convert_error", "no built-in op for: Erf, Sort", "no built-in op for: Sort", 1),
        ("convert_error", "bad gather\nbad scatter", "bad scatter", 1),
        ("convert_error", "Error: a\nSee the manual", "Error: b\nSee the manual", 0),
        ("run_error", "In trial 2 (b=1): Add_12 failed", "In trial 1 step 3: Add_0 failed", 1),
        ("mismatch", "In trial 1, y differs in 2", "In trial 3, output[0] differs in 9", 1),
        ("mismatch", "In trial 1, y differs in 2", "In trial 1, y has dtype int8, and", 0),
        ("crash", "killed by SIGSEGV while running trial 1.", "killed by SIGSEGV while x.", 1),
        ("crash", "The worker exited with code 1.", "The worker closed its connection.", 1),
        ("crash", "killed by SIGSEGV while converting.", "killed by SIGABRT while converting.", 0),
    ],
)
def test_which_failures_are_the_same(status, first, second, same):
    symptom = Symptom.of(failure(first, Status(status)))
    assert symptom.shows_in(failure(second, Status(status))) == bool(same)
    assert not symptom.shows_in(failure(first, Status.TIMEOUT))
    assert not symptom.shows_in(failure("", Status.PASS))
