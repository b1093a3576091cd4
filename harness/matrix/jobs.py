"""Jobs for JAX itself, which run where no converter has patched it."""

from __future__ import annotations

from pathlib import Path
from typing import TypeVar

from jaxcross.harness.matrix.config import Config
from jaxcross.harness.tasks import deferred
from jaxcross.harness.tasks.specs import MIN_MODEL_SECONDS
from jaxcross.harness.workers.protocol import Task
from jaxcross.harness.workers.queue import Job

T = TypeVar("T")


def model_limit(config: Config) -> float:
    """The seconds that JAX has to build, to trace or to run a row."""
    return max(config.timeout, MIN_MODEL_SECONDS)


def jax_job(config: Config, task: Task[T], log: Path) -> Job[T]:
    """A job in the shared lane, for a worker that has loaded JAX and the user's code."""
    log.parent.mkdir(parents=True, exist_ok=True)
    return Job(task, log, model_limit(config), (deferred.start_worker(config.sources),))
