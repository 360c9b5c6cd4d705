import pytest

from qfbench.models import registry


@pytest.fixture
def released_revisions(monkeypatch):
    """Plan runs under the ids that the specimens have.

    Their models have since been revised for rows in groups and in time, and for nothing else.
    """
    for name, (adapter, revision, summary) in registry._BUILT_IN.items():
        if revision == 2:
            monkeypatch.setitem(registry._BUILT_IN, name, (adapter, 1, summary))
