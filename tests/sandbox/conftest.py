import threading
from http.server import ThreadingHTTPServer

import pytest

from tests.backends.conftest import bench  # noqa: F401
from tests.sandbox.fetching import Echo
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


@pytest.fixture
def port():
    """That of a server on this machine, which answers with what it was asked for."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.server_port
        server.shutdown()
