import functools
import os
import pickle

import pytest

from jaxcross.harness.catalog.sources import Sources
from jaxcross.harness.tasks import deferred
from jaxcross.harness.workers import scheduling
from jaxcross.harness.workers.pool import open_pool
from jaxcross.harness.workers.protocol import Died, Done
from jaxcross.harness.workers.queue import Job
from jaxcross.harness.workers.scheduling import Shared, at_most, outcome_of, together


@pytest.fixture(scope="module")
def pool():
    with open_pool(jobs=1) as pool:
        yield pool


def job(pool, function, *arguments, rank=0):
    return Job(functools.partial(function, *arguments), pool.scratch / "log", 60, rank=(rank,))


def test_coroutines_share_one_result_and_their_jobs_run_by_rank(pool):
    events = []

    async def build():
        events.append("build")
        return await outcome_of(job(pool, abs, -10))

    async def row(shared, number):
        built = await shared.result()
        events.append(await outcome_of(job(pool, pow, built.value, number, rank=-number)))

    async def everything():
        shared = Shared(build())
        await together(row(shared, number) for number in (1, 2))
        await together([])
        events.extend([await shared.result(), type(await outcome_of(job(pool, os.abort)))])

    scheduling.run(pool, everything())
    assert events == ["build", Done(100), Done(10), Done(10), Died]


def test_at_most_starts_a_coroutine_when_another_ends_and_a_run_can_be_abandoned(pool):
    events = []

    async def work(name):
        events.append(name)
        await outcome_of(job(pool, int))
        events.append(name.upper())

    scheduling.run(pool, at_most(2, map(work, "abcde")), until=lambda: "B" in events)
    pool.cancel()
    assert "".join(events) == "abAcBd"


def test_equal_calls_are_one_task_even_after_pickling():
    sent = pickle.loads(pickle.dumps(deferred.start_worker(Sources())))
    assert len({sent, deferred.start_worker(Sources()), deferred.jax_problems(Sources())}) == 2
