import pytest

from tests.epics.crew import Crew
from tests.support.bd import bd_repo, bd_server  # noqa: F401


@pytest.fixture
def crew(repo, tmp_path):
    return Crew(repo, tmp_path / "gates")
