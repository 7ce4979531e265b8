"""`gemba checkpoint`, `gemba rollback` and the schedule, through the real service."""

import os
import pty
import shutil
import subprocess
from datetime import UTC, datetime, timedelta

import pytest

from tests.checkpoints.helpers import actions, contents
from tests.support import tools
from tests.support.repo import GEMBA, Repo
from tests.support.service import Service
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow
NO_AUTO = "[checkpoints]\nauto_seconds = 0"


def test_create_compare_restore_and_audit(service, repo, tmp_path):
    repo.configure(NO_AUTO)
    repo.commit({"src/a": "1\n", "src/b": "1\n"})
    saved, taken = contents(repo.path), repo.gemba("checkpoint", "create", "--label", "good")
    assert (taken["trigger"], taken["head"]) == ("manual", repo.git("rev-parse", "HEAD"))
    repo.write({"src/a": "2\n", "src/b": "2\n"})
    assert "-1\n+2\n" in repo.run("checkpoint", "diff", "good").stdout
    planned = repo.gemba("-C", "src", "rollback", "good", "--path", "a")
    assert actions(planned) == {"src/a": "modify"}
    undo = repo.gemba("rollback", "--confirm", planned["nonce"])["undo_checkpoint"]
    after, *earlier = repo.gemba("checkpoint", "list")
    assert after["trigger"] == "after-restore"
    assert [each["id"] for each in earlier] == [undo, taken["id"]]
    assert repo.gemba("checkpoint", "show", "good") == taken
    assert repo.refused("rollback", "03/04")["code"] == "ambiguous_target"
    assert repo.refused("rollback", "--turns", "1", status=2)["code"] == "usage"
    assert "restored 1 file" in repo.run("audit").stdout
    assert repo.gemba("checkpoint", "prune")["kept"] == 3
    assert repo.gemba("checkpoint", "verify")["ok"]
    shutil.rmtree(repo.path / ".git")
    repo.gemba("checkpoint", "export", "good", tmp_path / "out")
    assert contents(tmp_path / "out") == saved
    repo.gemba("rollback", "--confirm", repo.gemba("rollback", "good")["nonce"])
    assert contents(repo.path) == saved
    wait_for(lambda: service.events("gemba.restore.done", repo.path), "the event")


def test_at_a_terminal_only_the_word_restore_goes_on(service, repo):
    repo.write({"README.md": "wrecked"})
    for answer, status, text in (("y", 3, "wrecked"), ("restore", 0, "A sample project.\n")):
        keyboard, terminal = pty.openpty()
        os.write(keyboard, f"{answer}\n".encode())
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
        done = subprocess.run([GEMBA, "rollback", "HEAD"], cwd=repo.path, **streams)
        os.close(terminal)
        os.close(keyboard)
        assert (done.returncode, (repo.path / "README.md").read_text()) == (status, text)


def test_a_run_from_the_ui_only_plans_until_it_is_given_the_nonce(service, repo):
    def run(**parameters):
        path = f"/deployments/{service.endpoint.deployments['rollback']}/create_flow_run"
        body = {"parameters": {"project": str(repo.path), **parameters}}
        return service.await_state(service.api("POST", path, body)["id"], "COMPLETED")["id"]

    repo.write({"README.md": "wrecked"})
    shown = service.artifacts(run(target="HEAD"))["restore-plan"]
    assert (repo.path / "README.md").read_text() == "wrecked"
    run(confirm=shown.split("`")[-2])
    assert repo.git("status", "--short") == ""


def test_a_turn_is_taken_back_with_its_commit_and_given_back_by_undo(service, repo):
    repo.add_bead("app-1")
    work = "echo work > work && git add work && git commit -qm Work && echo more > loose"
    repo.add_agent("maker", f"{work} && touch ../../done && sleep 600")
    session = repo.gemba("dispatch", "app-1", "--agent", "maker")
    bead = Repo(repo.path / session["worktree"])
    wait_for((repo.path.parent / "done").exists, "the agent's work")
    tip, later = bead.git("rev-parse", "HEAD"), contents(bead.path)
    assert repo.refused("rollback", "--session", "app-1", "--turns", "2")["code"] == "too_few_turns"
    planned = repo.gemba("rollback", "--session", "app-1", "--turns", "1")
    assert actions(planned) == {"work": "delete", "loose": "delete"}
    assert any(note.startswith("Only the files go back") for note in planned["notes"])
    repo.gemba("rollback", "--confirm", planned["nonce"])
    assert bead.git("rev-parse", "HEAD") == repo.git("rev-parse", "HEAD")
    assert bead.git("status", "--short") == ""
    repo.gemba("rollback", "--confirm", repo.gemba("rollback", "undo")["nonce"])
    assert (bead.git("rev-parse", "HEAD"), contents(bead.path)) == (tip, later)

    planned = repo.gemba("rollback", "--session", "app-1", "--turns", "1")
    way_back = repo.gemba("rollback", "--confirm", planned["nonce"])["undo_checkpoint"]
    by_id = repo.gemba("rollback", way_back, "--session", "app-1")
    assert by_id["conversation"]
    repo.gemba("rollback", "--confirm", by_id["nonce"])
    assert (bead.git("rev-parse", "HEAD"), contents(bead.path)) == (tip, later)


def test_an_agent_that_keeps_writing_voids_each_plan_until_it_is_paused(service, repo):
    repo.add_bead("app-1")
    repo.add_agent("busy", "while :; do echo more >> log; sleep 0.02; done")
    log = repo.path / repo.gemba("dispatch", "app-1")["worktree"] / "log"
    wait_for(log.exists)

    def confirm(status):
        nonce = repo.gemba("rollback", "HEAD", "--session", "app-1")["nonce"]
        size = log.stat().st_size
        wait_for(lambda: not status or log.stat().st_size > size)
        return repo.gemba("rollback", "--confirm", nonce, status=status)

    (log.parent / "README.md").write_text("wrecked")
    assert "gemba pause app-1" in confirm(3)["error"]["fix"]
    repo.gemba("pause", "app-1")
    confirm(0)
    assert (log.parent / "README.md").read_text() == "A sample project.\n"
    assert repo.gemba("show", "app-1")["state"] == "suspended"


def test_the_schedule_fires_and_one_broken_project_does_not_stop_the_rest(tmp_path):
    tools.require("tmux")
    home = tmp_path / "home"
    repos = [Repo.create(tmp_path / name) for name in ("one", "two", "three")]
    for repo in repos:
        repo.env = {"GEMBA_HOME": str(home)}
        repo.configure(NO_AUTO)
        repo.gemba("checkpoint", "list")
    os.mkfifo(repos[1].path / ".gitignore")
    due = datetime.now(UTC) + timedelta(seconds=12)
    with Service(home, TZ="UTC", GEMBA_CHECKPOINTS__NIGHTLY=f"{due:%H:%M:%S}") as service:
        deployment = service.endpoint.deployments["nightly"]
        # The scheduler looks only ahead, and a slow machine may have started after the time.
        since = {"start_time": (due - timedelta(seconds=5)).isoformat()}
        service.api("POST", f"/deployments/{deployment}/schedule", since)
        query = {"deployments": {"id": {"any_": [deployment]}}, "sort": "EXPECTED_START_TIME_ASC"}
        runs = service.api("POST", "/flow_runs/filter", query)
        scheduled = next(run for run in runs if run["auto_scheduled"])
        assert datetime.fromisoformat(scheduled["expected_start_time"]) == due.replace(
            microsecond=0
        )
        ended = service.await_state(scheduled["id"], "FAILED", "COMPLETED")
    assert str(repos[1].path) in ended["state"]["message"]
    taken = [[each["trigger"] for each in repo.gemba("checkpoint", "list")] for repo in repos]
    assert taken == [["nightly"], [], ["nightly"]]


def test_the_main_checkout_is_saved_before_a_dispatch_and_then_as_it_changes(service, repo):
    def holders(path):
        return [each["trigger"] for each in repo.gemba("checkpoint", "list", "--path", path)]

    repo.configure("[checkpoints]\nauto_seconds = 1")
    repo.gemba("checkpoint", "list")
    repo.write({"draft": "1"})
    wait_for(lambda: holders("draft") == ["auto"], "the service's checkpoint")
    (repo.path / ".gemba/config.toml").write_text(NO_AUTO)
    repo.add_bead("app-1")
    repo.add_agent("wrecker", f"touch work; rm '{repo.path}/notes'", sandbox=False)
    repo.write({"notes": "mine"})
    repo.gemba("dispatch", "app-1", "--wait")
    assert (holders("notes"), (repo.path / "notes").exists()) == (["before-dispatch"], False)
