import pytest

from jaxcross.harness.catalog import registry


@pytest.fixture
def own_registry(monkeypatch):
    """Lets a test register examples in this process, and forgets them afterwards."""
    for name in ("_examples", "_row_owners"):
        monkeypatch.setattr(registry, name, dict(getattr(registry, name)))
