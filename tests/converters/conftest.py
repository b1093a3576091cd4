import gc

import pytest

from jaxcross.converters.passes.pipeline import VERIFY_VARIABLE


@pytest.fixture(scope="module", autouse=True)
def _verify_the_ir():
    """Verifies the graph after every pass, for the tests in this folder alone."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(VERIFY_VARIABLE, "1")
        yield


@pytest.fixture(scope="module", autouse=True)
def _collect_seldom():
    """Passes make many small objects, and each full collection walks every imported library."""
    usual = gc.get_threshold()
    gc.set_threshold(100_000)
    yield
    gc.set_threshold(*usual)
