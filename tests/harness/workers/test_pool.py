import contextlib
import dataclasses
import functools
import os

import psutil
import pytest

from jaxcross.harness.workers import machine
from jaxcross.harness.workers.pool import open_pool
from jaxcross.harness.workers.protocol import Died, NotStarted
from jaxcross.harness.workers.queue import Job, JobQueue
from tests.support import wait_for, write


def pid(pool, **options):
    return pool.call(os.getpid, pool.scratch / "log", 60, **options).value


def test_a_worker_stays_warm_in_its_lane_until_it_dies_or_has_grown():
    with open_pool(jobs=1, memory_limit=600 << 20) as pool:
        first = pid(pool)
        assert pid(pool, lane="other") != first == pid(pool)
        assert isinstance(pool.call(os.abort, pool.scratch / "log", 60), Died)
        second = pid(pool)
        grow = "import sys, time; sys.held = b'x' * (250 << 20); time.sleep(0.5)"
        pool.call(functools.partial(exec, grow), pool.scratch / "log", 60)
        assert len({first, second, pid(pool)}) == 3


def test_a_crash_that_an_earlier_job_may_have_caused_is_tried_once_in_a_new_worker():
    outcomes, resets = [], []
    spoil, victim = (
        "import sys; sys.spoilt = 1",
        "import os, sys; hasattr(sys, 'spoilt') and os.abort()",
    )
    with open_pool(jobs=1) as pool:
        for code in (spoil, victim, "import os; os.abort()"):
            job = Job(functools.partial(exec, code), pool.scratch / "log", 60, then=outcomes.append)
            pool.submit(dataclasses.replace(job, reset=functools.partial(resets.append, code)))
            pool.run()
    assert [isinstance(outcome, Died) for outcome in outcomes] == [False, False, True]
    assert resets == [victim, "import os; os.abort()"]


def test_a_provisional_result_outlives_a_crash_and_belongs_to_one_task():
    report = "from jaxcross.harness.workers.child import provisional; provisional(7); "
    with open_pool(jobs=1) as pool:
        outcomes = [
            pool.call(functools.partial(exec, code), pool.scratch / "log", 60)
            for code in (report + "1 / 0", "1 / 0", report + "import os; os.abort()")
        ]
    assert [outcome.provisional for outcome in outcomes] == [7, None, 7]


def test_a_worker_that_holds_only_garbage_is_tidied_and_kept():
    litter = "import time; ring = [b'x' * (600 << 20)]; ring += [ring]; del ring; time.sleep(0.3)"
    with open_pool(jobs=1, memory_limit=1 << 30) as pool:
        first = pid(pool)
        pool.call(functools.partial(exec, litter, {}), pool.scratch / "log", 60)
        assert pool.peak_memory > 600 << 20
        assert pid(pool) == first


@pytest.mark.parametrize(("memory_limit", "kept"), [(2 << 30, 3), (400 << 20, 2)])
def test_idle_workers_of_other_lanes_are_kept_as_far_as_memory_goes(memory_limit, kept):
    hold = functools.partial(exec, "import sys; sys.held = b'x' * (40 << 20)")
    with open_pool(jobs=1, memory_limit=memory_limit) as pool:
        pids = [pid(pool, lane=lane, warmups=(hold,)) for lane in "abcde"]
        assert sum(map(psutil.pid_exists, pids)) == kept


def test_a_lane_gets_its_first_worker_when_its_turn_comes():
    order = []
    with open_pool(jobs=1) as pool:
        for rank, lane in enumerate("aababa"):
            job = Job(
                int, pool.scratch / "log", 60, (), lane, then=lambda _, r=rank: order.append(r)
            )
            pool.submit(dataclasses.replace(job, rank=(rank,)))
        pool.run()
    assert order == sorted(order)


def test_a_warmup_is_outside_the_time_limit_and_one_that_failed_is_not_repeated(tmp_path):
    slow = functools.partial(exec, "import time; time.sleep(1.5)")
    failing = functools.partial(exec, f"open({str(tmp_path / 'tries')!r}, 'a').write('x'); 1 / 0")
    with open_pool(jobs=1) as pool:
        assert pool.call(int, pool.scratch / "log", 1, (slow,)).value == 0
        for _ in range(2):
            assert isinstance(pool.call(int, pool.scratch / "log", 60, (failing,)), NotStarted)
    assert (tmp_path / "tries").read_text() == "x"


def test_a_process_that_a_worker_has_lost_is_killed_at_the_end(tmp_path):
    sleeper = "[sys.executable, '-c', 'import time; time.sleep(99)']"
    source = f"""
import os, subprocess, sys
print(subprocess.Popen({sleeper}, start_new_session=True).pid)
os._exit(0)"""
    with open_pool(jobs=1) as pool:
        pool.call(functools.partial(exec, source), tmp_path / "log", 60)
    stray = int((tmp_path / "log").read_text())
    with contextlib.suppress(psutil.NoSuchProcess):
        wait_for(lambda: psutil.Process(stray).status() == psutil.STATUS_ZOMBIE, seconds=10)


def test_a_worker_keeps_to_its_group_and_starts_the_first_unclaimed_one():
    queue = JobQueue()
    for group, rank in (("short", 3), ("long", 1), ("long", 2), ("middle", 2.5)):
        queue.put(Job(int, None, 1, group=group, rank=(rank,)))
    assert queue.take("", None, set()).rank == (1,)
    assert queue.take("", None, {"long"}).group == "middle"
    assert queue.take("", "short", set()).group == "short"
    assert queue.take("", "short", {"long"}).rank == (2,)
    assert not queue


def test_the_default_number_of_workers_respects_a_containers_limits(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    write(tmp_path / "cpu.max", "max 100000")
    assert machine.cores(tmp_path) == 64
    write(tmp_path / "cpu.max", "250000 100000")
    assert machine.cores(tmp_path) == 3
    write(tmp_path / "memory.max", str(4 << 30))
    assert machine.default_jobs(tmp_path) == 1
