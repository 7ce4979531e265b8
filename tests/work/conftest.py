import pytest

from tests.agents.conftest import claude, model  # noqa: F401
from tests.epics.conftest import crew  # noqa: F401
from tests.support.workshop import Workshop


@pytest.fixture
def shop(repo):
    return Workshop(repo)
