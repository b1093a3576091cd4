"""The time limit of a cell whose device is emulated."""

import functools
import itertools
import types

import pytest

from jaxcross.harness.tasks import emulation
from jaxcross.harness.tasks.conversion import RunnerSession
from jaxcross.harness.workers.pool import open_pool
from jaxcross.harness.workers.protocol import Done, TimedOut


def test_each_call_restarts_the_limit_and_a_long_wait_is_announced_once(monkeypatch):
    events, clock = [], itertools.count(step=20)
    monkeypatch.setattr(emulation, "time", types.SimpleNamespace(monotonic=lambda: next(clock)))
    monkeypatch.setattr(emulation, "restart_limit", lambda: events.append("restart"))
    monkeypatch.setattr(emulation, "say", events.append)
    progress = emulation.Progress("It", planned=32)
    for _ in range(2):  # A cell loads its file again, to run it on several threads.
        session = emulation.EmulatedSession(progress, RunnerSession({"f": list}, ()))
        assert [session.call("f", [n]) for n in range(2)] == [[0], [1]]
    news = "It is emulated. Its 32 calls will take about 10 more min."
    assert events == ["restart", "restart", news, "restart", "restart"]


@pytest.mark.slow
def test_a_task_outlasts_its_limit_only_while_it_restarts_it():
    code = "import time; from jaxcross.harness.workers.child import restart_limit\n"
    code += "for _ in range(30): time.sleep(0.1); {}"
    with open_pool(jobs=1) as pool:
        outcomes = [
            pool.call(functools.partial(exec, code.format(step)), pool.scratch / "log", limit)
            for step, limit in (("break", 60), ("restart_limit()", 2), ("pass", 1))
        ]
    assert list(map(type, outcomes)) == [Done, Done, TimedOut]
