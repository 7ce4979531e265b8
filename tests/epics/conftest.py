import pytest

from tests.support.bd import bd_repo, bd_server  # noqa: F401
from tests.support.crew import Crew


@pytest.fixture
def crew(repo, tmp_path):
    return Crew(repo, tmp_path / "gates")
