import pytest

from tests.support import night
from tests.support.model_server import ModelServer


@pytest.fixture(autouse=True)
def default_sandbox(monkeypatch):
    """Take back the folder that other tests let their agents write."""
    monkeypatch.delenv("GEMBA_SANDBOX__WRITE")


@pytest.fixture
def model():
    with ModelServer() as server:
        yield server


@pytest.fixture(params=["PYTHON", "NPM"])
def sample(request):
    return getattr(night, request.param)


@pytest.fixture
def project(sample, tmp_path):
    return night.checkout_of(sample, tmp_path)
