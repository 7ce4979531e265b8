import pytest

from tests.support.claude import ClaudeOnBead
from tests.support.model_server import ModelServer


@pytest.fixture
def model():
    with ModelServer() as server:
        yield server


@pytest.fixture
def claude(repo, model, tmp_path, service):
    return ClaudeOnBead(repo, model, tmp_path / "home")
