import os
from importlib import metadata

import pytest

from jaxcross.converters.backends import NO_TELEMETRY

os.environ.update(NO_TELEMETRY, KERAS_BACKEND="jax", JAX_PLATFORMS="cpu")
# The tests compile thousands of tiny programs, which an older emitter does in half the time.
# A jaxlib that does not know the flag would abort.
if metadata.version("jaxlib").startswith("0.10."):
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")
# What CI systems and Bazel set would make the command under test write to their files.
for variable in ("GITHUB_STEP_SUMMARY", "XML_OUTPUT_FILE", "TEST_UNDECLARED_OUTPUTS_DIR"):
    os.environ.pop(variable, None)


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """Keeps the tests out of the user's cache. Parallel test processes share one."""
    base = tmp_path_factory.getbasetemp()
    shared = base.parent if "PYTEST_XDIST_WORKER" in os.environ else base
    os.environ.setdefault("JAXCROSS_CACHE_DIR", str(shared / "cache"))
