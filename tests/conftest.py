import os
from importlib import metadata
from unittest import mock

import pytest

from jaxcross.converters.backends import NO_TELEMETRY

os.environ.update(NO_TELEMETRY, KERAS_BACKEND="jax", JAX_PLATFORMS="cpu")
# What CI systems and Bazel set would make the command under test write to their files.
for variable in ("GITHUB_STEP_SUMMARY", "XML_OUTPUT_FILE", "TEST_UNDECLARED_OUTPUTS_DIR"):
    os.environ.pop(variable, None)


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """Keeps the tests out of the user's cache. Parallel test processes share one."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    os.environ.setdefault("JAXCROSS_CACHE_DIR", str(shared / "cache"))


def pytest_sessionstart():
    """Has this process compile its thousands of tiny programs with XLA's older, quicker emitter.

    XLA reads its flags once, so the flag is then taken away: workers use the default emitter, and
    TensorFlow's own XLA would abort on a flag that it does not know, as would a later jaxlib.
    """
    if metadata.version("jaxlib").startswith("0.10."):
        with mock.patch.dict(os.environ, XLA_FLAGS="--xla_cpu_use_fusion_emitters=false"):
            import jax

            jax.jit(jax.numpy.negative)(1.0)
