import os
import shutil
import subprocess
from pathlib import Path

import psutil
import pytest

from tests.support import tools
from tests.support.processes import agent_processes
from tests.support.repo import GEMBA
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow


def is_running(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_end_stops_all_of_one_sessions_processes_and_none_of_its_neighbours(
    service, repo, tmp_path
):
    repo.add_bead("app-7")
    repo.add_bead("app-7.2")
    daemon = "python -c 'import os, time; os.setsid(); time.sleep(600)'"
    repo.add_agent("forker", f"trap '' TERM HUP; ({daemon} &); sleep 600; exit")
    ended, spared = (repo.gemba("dispatch", bead) for bead in ("app-7", "app-7.2"))
    doomed, safe = (agent_processes(tmp_path, bead, 3) for bead in ("app-7", "app-7.2"))

    assert repo.gemba("end", "app-7")["state"] == "canceled"

    assert not any(map(is_running, doomed)) and all(map(is_running, safe))
    assert repo.bead("app-7")["status"] == "open" and Path(ended["worktree"]).is_dir()
    service.await_state(ended["flow_run_id"], "CANCELLED")
    assert "ended" in repo.refused("attach", "app-7")["message"]
    service.set_state(spared["flow_run_id"], "CANCELLING")
    service.await_state(spared["flow_run_id"], "CANCELLED")
    assert not any(map(is_running, safe))
    assert repo.gemba("show", "app-7.2")["state"] == "canceled"


def test_pause_resume_and_recycle(service, repo, tmp_path):
    repo.add_bead("app-1")
    repo.add_agent("sleeper", f"touch {tmp_path}/up; exec sleep 600")
    session = repo.gemba("dispatch", "app-1")
    wait_for((tmp_path / "up").exists)
    first = agent_processes(tmp_path, "app-1")[0]

    assert repo.gemba("pause", "app-1")["state"] == "suspended"
    assert first.status() == psutil.STATUS_STOPPED
    assert repo.gemba("resume", "app-1")["state"] == "working"
    wait_for(lambda: first.status() != psutil.STATUS_STOPPED)
    assert repo.gemba("recycle", "app-1")["id"] == session["id"]
    assert not is_running(first) and is_running(agent_processes(tmp_path, "app-1")[0])

    for command, name in [("interrupt", "interrupt"), ("thread", "read_thread")]:
        assert session["capabilities"][name]["reason"] in repo.refused(command, "app-1")["message"]
    assert "Invoked" in repo.refused("send", "app-1", "hello")["message"]


def test_a_kept_agent_takes_more_turns_after_its_bead_closes(service, repo):
    repo.add_bead("app-1")
    script = "touch a; git add a; git commit -qm A; gemba-state bead-done; cat > /dev/null"
    repo.add_agent("talker", script.replace("cat > /dev/null", "cat"), preamble="first_message")

    session = repo.gemba("dispatch", "app-1", "--keep", "--wait")

    assert session["state"] == "completed" and repo.bead("app-1")["status"] == "closed"
    service.await_state(session["flow_run_id"], "COMPLETED")
    assert repo.gemba("send", "app-1", "-", stdin="one more\x1b[2J")["delivery"] == "unconfirmed"
    wait_for(lambda: "one more" in repo.gemba("peek", "app-1")["text"])
    assert repo.gemba("end", "app-1")["state"] == "completed"
    assert repo.bead("app-1")["status"] == "closed"


def test_a_worktree_deleted_by_hand_fails_its_session(service, repo):
    repo.add_bead("app-1")
    repo.add_agent("committer", "touch a; git add a; git commit -qm Kept; sleep 600")
    repo.add_agent("writer", "touch b")
    session = repo.gemba("dispatch", "app-1")
    wait_for(lambda: repo.git("log", "-1", "--format=%s", "bead/app-1") == "Kept")

    shutil.rmtree(session["worktree"])

    assert "deleted" in repo.await_state("app-1", "failed")["detail"]
    repo.gemba("dispatch", "app-1", "--agent", "writer", "--wait")
    assert repo.git("diff", "--name-only", "main", "bead/app-1").split() == ["a", "b"]


@pytest.mark.parametrize("shell", ["bash", "zsh"])
def test_a_person_attaches_from_their_own_tmux_and_works_in_a_shell(service, repo, tmp_path, shell):
    home = tmp_path / "home"
    home.mkdir()
    (home / ".tmux.conf").write_text("set -g default-command false\nset -g exit-unattached on\n")
    (home / ".zshrc").touch()
    repo.add_bead("app-1", "Touch a file\x1b]0;title\x07")
    repo.add_agent("me", binary=tools.require(shell), args=["-l"], hooks="prompt_command")
    repo.gemba("dispatch", "app-1", env={"HOME": str(home)})
    assert "shell" in repo.refused("send", "app-1", "rm -rf .")["message"]

    def mine(*args):
        command = ["tmux", "-f", os.devnull, "-S", "mine.sock", *args]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout

    try:
        mine(
            "new-session", "-d", "-x", "160", "-y", "50", GEMBA, "-C", repo.path, "attach", "app-1"
        )
        wait_for(lambda: "Touch a file" in mine("capture-pane", "-p"), "the task's banner")
        mine("send-keys", "touch made; false", "Enter")
        wait_for(lambda: "touch made; false (exit 1)" in repo.gemba("show", "app-1")["activity"])
        mine("send-keys", "gemba-state bead-done", "Enter")
        dirty = repo.await_escalation("bead_done_with_dirty_worktree")
    finally:
        mine("kill-server")
    repo.gemba("respond", dirty["id"], "approve")
    repo.await_state("app-1", "completed")
    assert repo.git("diff", "--name-only", "main", "bead/app-1") == "made"
