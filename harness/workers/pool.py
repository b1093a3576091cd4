"""Keeps a number of warm workers busy with jobs."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any, TypeVar

import psutil

from jaxcross.converters.backends import NO_TELEMETRY
from jaxcross.harness.workers import machine
from jaxcross.harness.workers.interpreter import WORKER_VARIABLE
from jaxcross.harness.workers.process import Worker
from jaxcross.harness.workers.protocol import Died, Done, NotStarted, Outcome, Task
from jaxcross.harness.workers.queue import Job, JobQueue
from jaxcross.harness.workers.scratch import scratch_folder

T = TypeVar("T")

WARMUP_SECONDS = 600.0
_POLL_SECONDS = 0.1
# A worker that holds more than this between jobs, or half its limit, is replaced.
_RETIRE_BYTES = 5 << 29
# So is a worker that its next job would take past _PEAK_BYTES, unless it holds under _USED_BYTES,
# as a new worker soon would.
_PEAK_BYTES, _USED_BYTES = 2_900_000_000, 1_200_000_000


@dataclass(eq=False)
class _Slot:
    """A worker, with what it is doing and what it has done.

    Attributes:
        warmup: The warm-up that is running ahead of `job`.
        warmed: The warm-ups that have run.
        exposed: Whether a job that may corrupt memory has run here.
    """

    worker: Worker
    lane: str
    group: str | None = None
    job: Job[Any] | None = None
    warmup: Task[None] | None = None
    warmed: set[Task[None]] = field(default_factory=set)
    exposed: bool = False


class Pool:
    """Runs jobs on at most `size` workers at a time. Use it in a `with` block.

    Args:
        size: How many jobs run at once.
        scratch: Holds the workers' temporary folders.
        memory_limit: The bytes that one worker may hold.
        threads: The threads that each worker's libraries are told to use.
        measuring: Gives each job a new process, held to `threads` cores.

    Attributes:
        scratch: Jobs may keep their own files there too.
        peak_memory: The most bytes that a worker has held.
        say: Called with each sentence that a task has for the user.
    """

    def __init__(
        self, size: int, scratch: Path, memory_limit: int, threads: int, measuring: bool = False
    ) -> None:
        self.size, self.scratch, self.memory_limit = size, scratch, memory_limit
        self.peak_memory = 0
        self.say: Callable[[str], None] = lambda text: None
        self._measuring = measuring
        self._retire_at = min(_RETIRE_BYTES, memory_limit // 2)
        env, cores = _environment(threads, scratch), threads if measuring else None
        self._spawn = functools.partial(Worker, scratch, env, memory_limit, cores)
        self._queue = JobQueue()
        self._slots: list[_Slot] = []
        self._failed: dict[Task[None], NotStarted] = {}

    def __enter__(self) -> Pool:
        return self

    def __exit__(self, *_: object) -> None:
        self.clear()
        _kill_strays(self.scratch)

    def submit(self, job: Job[Any]) -> None:
        """Queues a job, which `run` then runs."""
        self._queue.put(job)

    def run(self, until: Callable[[], bool] = lambda: False) -> None:
        """Runs jobs until none is left, or `until()` holds."""
        while not until():
            self._assign()
            busy = [slot for slot in self._slots if slot.job]
            if not busy:
                return
            wait([slot.worker.connection for slot in busy], _POLL_SECONDS)
            for slot in busy:
                outcome = None if until() else slot.worker.poll(self.say)
                self.peak_memory = max(self.peak_memory, slot.worker.peak_memory)
                if outcome:
                    self._finish(slot, outcome)

    def call(
        self,
        task: Task[T],
        log: Path,
        limit: float,
        warmups: tuple[Task[None], ...] = (),
        lane: str = "",
    ) -> Outcome[T]:
        """Runs one task and waits for it."""
        outcomes: list[Outcome[T]] = []
        self.submit(Job(task, log, limit, warmups, lane, then=outcomes.append))
        self.run(until=lambda: bool(outcomes))
        return outcomes[0]

    def cancel(self) -> None:
        """Drops the waiting jobs and stops the running ones. Idle workers stay."""
        self._queue = JobQueue()
        for slot in [slot for slot in self._slots if slot.job]:
            self._retire(slot)

    def clear(self) -> None:
        """Drops the waiting jobs and stops every worker."""
        self.cancel()
        for slot in list(self._slots):
            self._retire(slot)

    def _assign(self) -> None:
        """Starts waiting jobs until `size` workers are busy."""
        while self._queue and sum(bool(slot.job) for slot in self._slots) < self.size:
            lanes, idle = self._queue.lanes(), self._idle_slots()
            slot = self._warm_slot(lanes, idle)
            claimed = {s.group for s in self._slots if s.job and s.group is not None}
            lane, group = (slot.lane, slot.group) if slot else (lanes[0], None)
            job = self._queue.take(lane, group, claimed)
            if failed := [self._failed[task] for task in job.warmups if task in self._failed]:
                job.then(failed[0])
            else:
                self._start(job, slot)

    def _idle_slots(self) -> list[_Slot]:
        """The living workers that have no job, the warmest first. Dead ones are retired."""
        for slot in [slot for slot in self._slots if not (slot.job or slot.worker.alive)]:
            self._retire(slot)
        return sorted((s for s in self._slots if not s.job), key=lambda s: -len(s.warmed))

    def _start(self, job: Job[Any], slot: _Slot | None) -> None:
        """Runs a job in `slot`, or in a new worker if there is none or it holds too much memory."""
        if slot and slot.worker.memory > max(_USED_BYTES, _PEAK_BYTES - job.needs):
            self._retire(slot)
            slot = None
        if slot is None:
            idle = self._idle_slots()
            if idle and not self._has_room():
                self._retire(idle[-1])
            slot = _Slot(self._spawn(), job.lane)
            self._slots.append(slot)
        slot.job, slot.group = job, job.group
        self._advance(slot, job)

    def _warm_slot(self, lanes: list[str], idle: list[_Slot]) -> _Slot | None:
        """An idle worker for one of the lanes, or None to start one for the first.

        A warm worker is worth more than the order of lanes. But a lane needs one worker sooner or
        later, and if that starts last, the other cores wait for its imports.
        """
        if all(slot.lane != lanes[0] for slot in self._slots) and len(self._slots) <= self.size:
            return None
        return next((slot for lane in lanes for slot in idle if slot.lane == lane), None)

    def _has_room(self) -> bool:
        """Idle workers save restarts between lanes. One is kept, and two if memory is plentiful."""
        held = sum(slot.worker.memory for slot in self._slots)
        spares = 2 if held < self.size * self.memory_limit // 2 else 1
        return len(self._slots) < self.size + spares

    def _advance(self, slot: _Slot, job: Job[Any]) -> None:
        slot.warmup = next((task for task in job.warmups if task not in slot.warmed), None)
        if slot.warmup:
            slot.worker.start(slot.warmup, job.log, max(WARMUP_SECONDS, job.limit))
        else:
            slot.worker.start(job.task, job.log, job.limit)

    def _finish(self, slot: _Slot, outcome: Outcome[Any]) -> None:
        job = slot.job
        assert job is not None
        if slot.warmup and isinstance(outcome, Done):
            slot.warmed.add(slot.warmup)
            self._advance(slot, job)
            return
        if slot.warmup and not isinstance(outcome, Done | NotStarted):
            outcome = self._failed[slot.warmup] = NotStarted(slot.warmup, outcome)
        slot.job = None
        if self._measuring or slot.worker.memory > self._retire_at or not slot.worker.alive:
            self._retire(slot)
        if job.reset and slot.exposed and isinstance(outcome, Died) and outcome.of_bad_memory:
            job.reset()
            self._slots.append(_Slot(self._spawn(), job.lane, job.group, job))
            self._advance(self._slots[-1], job)
            return
        slot.exposed |= bool(job.reset)
        job.then(outcome)

    def _retire(self, slot: _Slot) -> None:
        slot.worker.stop()
        self._slots.remove(slot)


@contextlib.contextmanager
def open_pool(
    jobs: int | None = None, memory_limit: int | None = None, threads: int = 1
) -> Iterator[Pool]:
    """A pool with a scratch folder of its own. What is not given is sized to the machine."""
    jobs = jobs or max(1, min(machine.default_jobs(), machine.cores() // threads))
    memory_limit = memory_limit or machine.default_memory_limit(jobs)
    with scratch_folder() as scratch, Pool(jobs, scratch, memory_limit, threads) as pool:
        yield pool


def _kill_strays(scratch: Path) -> None:
    """Kills the processes that a worker started and lost, which still have its environment."""
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if process.environ().get(WORKER_VARIABLE) == str(scratch):
                process.kill()


def _environment(threads: int, scratch: Path) -> dict[str, str]:
    pools = ("OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS", "PJRT_NPROC")
    return {
        **NO_TELEMETRY,
        WORKER_VARIABLE: str(scratch),
        **dict.fromkeys(pools, str(threads)),
        # NumPy's threads spin as they wait, so on a busy machine two are far slower than one.
        "OPENBLAS_NUM_THREADS": "1",
        "JAX_PLATFORMS": "cpu",  # Accelerators compute float32 products at a lower precision.
        # Importing TensorFlow would otherwise bind Keras to it, in every worker that does.
        "KERAS_BACKEND": os.environ.get("KERAS_BACKEND", "jax"),
        "CUDA_VISIBLE_DEVICES": "",
        "PYTHONHASHSEED": "0",  # The order of a set must not change a verdict.
        "PYTHONIOENCODING": "utf-8:backslashreplace",
        "TF_OVERRIDE_GLOBAL_THREADPOOL": "1",  # Lets one process load a model on other threads.
        "MALLOC_ARENA_MAX": "2",
    }
