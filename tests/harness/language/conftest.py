import jax
import pytest


@pytest.fixture
def quick_compiles():
    """Compiles without LLVM's optimisations, which take longer than these models run."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)
