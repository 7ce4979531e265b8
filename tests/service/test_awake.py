import os

import pytest

from gemba_tasks.service import awake
from tests.support.service import Service
from tests.support.waiting import wait_for


@pytest.fixture
def held(tmp_path, monkeypatch):
    """A file that exists while the test's own stand-in for caffeinate runs its command."""
    script = f'#!/bin/sh\nshift; touch {tmp_path}/held; "$@"; rm {tmp_path}/held\n'
    (tmp_path / "caffeinate").write_text(script)
    (tmp_path / "caffeinate").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    return tmp_path / "held"


def test_the_lock_lingers_between_two_beads_and_is_then_released(held, monkeypatch):
    lock = awake.WakeLock()
    lock.follow(True)
    wait_for(held.exists, "the lock")
    lock.follow(False)
    assert held.exists()

    monkeypatch.setattr(awake, "LINGER_SECONDS", 0)
    lock.follow(False)
    assert not held.exists()


@pytest.mark.slow
def test_a_live_session_keeps_the_machine_awake_until_the_service_ends(held, repo, tmp_path):
    repo.add_bead("app-1")
    repo.add_agent("sleeper", "sleep 600")
    with Service(tmp_path / "state", GEMBA_HOST__KEEP_AWAKE="true") as service:
        repo.env |= service.env
        assert not held.exists()
        repo.gemba("dispatch", "app-1")
        wait_for(held.exists, "the lock")
    wait_for(lambda: not held.exists(), "the lock to go")
