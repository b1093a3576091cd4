"""The parts of the search that need no worker."""

import asyncio
import math
from dataclasses import replace

import pytest

from jaxcross.harness.explain.search.narrowing import narrow
from jaxcross.harness.explain.search.symptoms import Symptom
from jaxcross.reports.results import CellResult, Fault, FaultKind, Status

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


def refused(message):
    return CellResult("", "", Status.CONVERT_ERROR, message)


def faulty(status, *fields):
    return CellResult("", "", status, Fault(*fields).message, fault=Fault(*fields))


def not_run(detail, trial):
    return faulty(Status.RUN_ERROR, FaultKind.ERROR, detail, trial)


def differs(kind, trial):
    return faulty(Status.MISMATCH, kind, f"an output is wrong in {trial}", trial)


def crashed(exit_code, message=""):
    return CellResult("", "", Status.CRASH, message, exit_code=exit_code)


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        (refused("No sort of shape (b, 4)"), refused("No sort of shape (2,)"), True),
        (refused("No rule for sort"), refused("No rule for cumsum"), False),
        (refused("no built-in op for: Erf, Sort"), refused("no built-in op for: Sort"), True),
        (refused("bad gather\nbad scatter"), refused("bad scatter"), True),
        (refused("Error: a\nSee the manual"), refused("Error: b\nSee the manual"), False),
        (not_run("Add_12 failed", "trial 2 (b=1)"), not_run("Add_0 failed", "probe 1"), True),
        (differs(FaultKind.VALUES, "trial 1"), differs(FaultKind.VALUES, "trial 3"), True),
        (differs(FaultKind.VALUES, "trial 1"), differs(FaultKind.DTYPE, "trial 1"), False),
        (crashed(-11, "while running"), crashed(-11, "while converting"), True),
        (crashed(1), crashed(None), True),  # On a busy machine a worker may be slow to die.
        (crashed(-11), crashed(-6), False),
    ],
)
def test_which_failures_are_the_same(first, second, same):
    symptom = Symptom.of(first)
    assert symptom.shows_in(second) == same
    assert not symptom.shows_in(replace(first, status=Status.TIMEOUT))
    assert not symptom.shows_in(replace(first, status=Status.PASS))
