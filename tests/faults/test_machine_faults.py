"""A full disk and a clock that jumps, under a running service."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.support import tools
from tests.support.service import Service
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.slow, pytest.mark.long]

# As in sleep, the service's wall clock jumps by three days and its monotonic one does not.
SLEEPER = """
import os, threading, time, time_machine

def jump():
    while not os.path.exists("{woken}"):
        time.sleep(0.1)
    time_machine.travel(time.time() + 3 * 86400).start()

threading.Thread(target=jump, daemon=True).start()
"""


@pytest.fixture
def small_disk(tmp_path):
    folder = tmp_path / "disk"
    folder.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", folder]
    if os.geteuid() != 0 or subprocess.run(mount).returncode:
        pytest.skip("mounting a small disk needs root on Linux")
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)


def waiter(tmp_path):
    return (
        f"echo $$ >> {tmp_path}/starts; until [ -e {tmp_path}/go ]; do sleep 0.1; done; touch work"
    )


def test_a_full_disk_costs_no_work_and_the_bead_closes_once_there_is_room(
    repo, tmp_path, small_disk
):
    tools.require("tmux")
    repo.add_bead("app-1")
    repo.add_agent("waiter", waiter(tmp_path))
    with Service(small_disk / "home") as service:
        repo.env = service.env
        session = repo.gemba("dispatch", "app-1")
        with pytest.raises(OSError, match="No space"):
            (small_disk / "ballast").write_bytes(bytes(64 * 1024 * 1024))

        error = repo.refused("checkpoint", "create", status=1)
        (tmp_path / "go").touch()
        wait_for((Path(session["worktree"]) / "work").exists)
        repo.run("status", status=None)
        (small_disk / "ballast").unlink()

        assert "space" in error["message"] + error["fix"]
        repo.await_state("app-1", "completed")
        assert repo.git("diff", "--name-only", "main", "bead/app-1") == "work"
        assert len((tmp_path / "starts").read_text().split()) == 1
        repo.gemba("checkpoint", "verify")


def test_after_a_long_sleep_no_budget_is_spent_and_one_night_is_caught_up(repo, tmp_path):
    tools.require("tmux")
    (tmp_path / "sitecustomize.py").write_text(SLEEPER.format(woken=tmp_path / "woken"))
    repo.add_bead("app-1")
    repo.add_agent("waiter", waiter(tmp_path))
    with Service(tmp_path / "home", PYTHONPATH=str(tmp_path)) as service:
        repo.env = {"GEMBA_HOME": service.env["GEMBA_HOME"]}
        repo.gemba("dispatch", "app-1")

        def nightly():
            return [
                each for each in repo.gemba("checkpoint", "list") if each["trigger"] == "nightly"
            ]

        (tmp_path / "woken").touch()
        wait_for(nightly, "the missed night", timeout=150)
        assert repo.gemba("show", "app-1")["state"] == "working"
        (tmp_path / "go").touch()

        assert repo.await_state("app-1", "completed")["seconds"] < 3600
        assert len(nightly()) == 1
