import pytest


@pytest.fixture(autouse=True)
def own_home(request, tmp_path_factory, monkeypatch):
    """Keep the shared service's chores, such as finishing restores, away from in-process tests."""
    if "service" not in request.fixturenames:
        monkeypatch.setenv("GEMBA_HOME", str(tmp_path_factory.mktemp("state")))
