"""Every test runs in a cleared environment, with a home and a `GEMBA_HOME` of the run's own."""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support import tools
from tests.support.bd import bd_repo, bd_server  # noqa: F401
from tests.support.repo import Repo

SANDBOX = Path(tempfile.mkdtemp(prefix="gemba-")).resolve()


def pytest_addoption(parser):
    parser.addoption("--fault-rounds", type=int, default=3, help="rounds of random kills")
    parser.addoption("--fault-seed", type=int, default=1, help="seed of the first round")


def pytest_sessionstart(session):
    if session.config.pluginmanager.has_plugin("dsession"):
        return  # The xdist controller runs no test, and its workers must see the real variables.
    (SANDBOX / "home").mkdir()
    (SANDBOX / "home/.gitconfig").write_text("[user]\nname = Test\nemail = test@example.com\n")
    programs = [sys.executable, shutil.which("git"), shutil.which("tmux") or "/usr/bin/tmux"]
    programs.append(shutil.which("node") or "/usr/bin/node")
    folders = [*(os.path.dirname(program) for program in programs), "/usr/bin", "/bin"]
    kept = {name: value for name, value in os.environ.items() if name.startswith("PYTEST_")}
    kept.pop("PYTEST_ADDOPTS", None)  # A sample project's own pytest would take them too.
    os.environ.clear()
    os.environ.update(
        kept,
        PATH=os.pathsep.join(dict.fromkeys(folders)),
        HOME=str(SANDBOX / "home"),
        GEMBA_HOME=str(SANDBOX / "state"),
        LANG="C.UTF-8",
        TERM="xterm-256color",
        USER="tester",
        GEMBA_NOTIFY__DESKTOP="false",
        GEMBA_HOST__KEEP_AWAKE="false",
        DO_NOT_TRACK="1",
        PREFECT_SERVER_ANALYTICS_ENABLED="false",
    )


def pytest_unconfigure():
    shutil.rmtree(SANDBOX, ignore_errors=True)


@pytest.fixture(scope="session", autouse=True)
def writable_test_folders(tmp_path_factory):
    """Let scripted agents signal through `tmp_path`, as a user's `sandbox.write` would.

    The repository, its worktrees, credentials and Gemba's state in it stay out of their reach.
    """
    os.environ["GEMBA_SANDBOX__WRITE"] = json.dumps([str(tmp_path_factory.getbasetemp())])


@pytest.fixture
def repo(tmp_path):
    """A repository with one commit on `main`."""
    return Repo.create(tmp_path / "app")


@pytest.fixture(scope="session")
def shared_service():
    from tests.support.service import Service

    tools.require("tmux")
    with Service(SANDBOX / "state") as running:
        yield running


@pytest.fixture
def service(shared_service):
    """The run's one real service. Sessions that the test leaves alive are ended after it."""
    yield shared_service
    shared_service.end_all_work()
    # Or the service's chores, and each cockpit, would go through every earlier test's project.
    for marker in shared_service.home.glob("projects/*/root"):
        marker.unlink()


@pytest.fixture(autouse=True)
def apart_from_the_service(request, tmp_path_factory, monkeypatch):
    """Keep the shared service from adopting the sessions of a test that drives them itself."""
    drives_them = "shop" in request.fixturenames or not request.node.get_closest_marker("slow")
    if drives_them and "shared_service" not in request.fixturenames:
        monkeypatch.setenv("GEMBA_HOME", str(tmp_path_factory.mktemp("state")))
