import gc
import os
from importlib import metadata
from pathlib import Path
from unittest import mock

import pytest

from jaxcross.converters.backends import NO_TELEMETRY
from jaxcross.harness.workers import heap

os.environ.update(NO_TELEMETRY, KERAS_BACKEND="jax", JAX_PLATFORMS="cpu")
# What CI systems and Bazel set would make the command under test write to their files.
for variable in ("GITHUB_STEP_SUMMARY", "XML_OUTPUT_FILE", "TEST_UNDECLARED_OUTPUTS_DIR"):
    os.environ.pop(variable, None)

import jax  # noqa: E402 (it reads the variables above)

_HARNESS_TESTS = Path(__file__).parent / "harness"
_OWN_XLA = os.environ.get("XLA_FLAGS", "")
# XLA's older emitter, on one thread, halves the time to compile. A later jaxlib would abort on it.
_QUICK_XLA = (
    "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
    if metadata.version("jaxlib").startswith("0.10.")
    else ""
)


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """Keeps the tests out of the user's cache. Parallel test processes share one."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    os.environ.setdefault("JAXCROSS_CACHE_DIR", str(shared / "cache"))


@pytest.fixture(scope="session", autouse=True)
def _heap():
    """Tracing and passes make many small objects. Collecting by their count costs a tenth."""
    watched = heap.Heap()
    gc.set_threshold(100_000)
    return watched


@pytest.fixture(scope="module", autouse=True)
def _collect_when_memory_has_grown(_heap):
    _heap.tidy()


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The test files import every back end, whose objects no collection of garbage need walk."""
    with heap.lasting():
        return (yield)


def pytest_sessionfinish():
    """Lets the last collection see everything, or extension modules report leaks."""
    gc.unfreeze()


def pytest_sessionstart():
    """Gives this process the `_QUICK_XLA` flags, which XLA reads once."""
    with mock.patch.dict(os.environ, XLA_FLAGS=f"{_OWN_XLA} {_QUICK_XLA}".strip()):
        jax.jit(jax.numpy.negative)(1.0)


def pytest_runtest_setup(item):
    """Has JAX compile without LLVM's optimisations, which take longer than tiny programs run.

    That changes only rounding and speed. A test marked `optimised` or `slow` keeps them.
    """
    is_quick = not any(map(item.get_closest_marker, ("optimised", "slow")))
    jax.config.update("jax_disable_most_optimizations", is_quick)
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = str(is_quick)
    # TensorFlow's own XLA aborts on these flags. The tests that use it are in other folders.
    in_workers = is_quick and item.path.is_relative_to(_HARNESS_TESTS)
    os.environ["XLA_FLAGS"] = f"{_OWN_XLA} {_QUICK_XLA}".strip() if in_workers else _OWN_XLA
