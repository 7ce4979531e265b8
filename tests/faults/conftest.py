import pytest

from tests.support import tools
from tests.support.service import Service


@pytest.fixture(scope="module")
def own_service(tmp_path_factory):
    """A service that the tests of one file may kill."""
    tools.require("tmux")
    with Service(tmp_path_factory.mktemp("home")) as service:
        yield service
