import pytest

from tests.backends.conftest import bench  # noqa: F401
from tests.support import tools
from tests.support.model_server import ModelServer


@pytest.fixture(autouse=True)
def bubblewrap():
    """These tests describe Linux."""
    tools.require("bwrap")


@pytest.fixture
def model():
    with ModelServer() as running:
        yield running
