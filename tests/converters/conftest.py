import pytest

from jaxcross.converters.passes.pipeline import VERIFY_VARIABLE


@pytest.fixture(scope="module", autouse=True)
def _verify_the_ir():
    """Verifies the graph after every pass, for the tests in this folder alone."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(VERIFY_VARIABLE, "1")
        yield
