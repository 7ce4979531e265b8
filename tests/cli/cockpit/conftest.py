import pytest


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def no_service(tmp_path, monkeypatch):
    """A `GEMBA_HOME` in which no service can adopt the staged sessions."""
    monkeypatch.setenv("GEMBA_HOME", str(tmp_path / "state"))
