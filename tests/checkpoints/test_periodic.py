"""The main checkout's checkpoints that nobody asks for."""

import shutil
import sys
import time

import pytest
import time_machine

from gemba_tasks.checkpoints import capture, periodic
from gemba_tasks.ledger.checkpoints import list_checkpoints
from gemba_tasks.rollback.recovery import newly_vanished
from tests.checkpoints.helpers import backdate, contents, restore, take


@pytest.fixture
def minute_later(repo):
    """Runs the service's chore as if a minute had passed, and gives the number of checkpoints."""
    backdate(repo, take(repo), time.time() - 61)

    def look():
        for each in periodic._looks.values():
            each.due = 0
        periodic.checkpoint_changed_projects()
        return len(list_checkpoints(repo.project))

    return look


def test_a_change_to_files_index_or_refs_is_saved_once(repo, minute_later):
    assert minute_later() == 1
    changes = [
        lambda: repo.write({"draft": "an hour's work"}),
        lambda: repo.git("add", "draft"),
        lambda: repo.git("branch", "mine"),
    ]
    for number, change in enumerate(changes, 2):
        change()
        periodic.checkpoint_changed_projects()
        assert len(list_checkpoints(repo.project)) == number - 1
        assert (minute_later(), minute_later()) == (number, number)
    saved = contents(repo.path)
    repo.git("reset", "-q", "--hard")
    assert restore(repo, "0 minutes ago")["target"]["title"] == "auto"
    assert contents(repo.path) == saved


@pytest.mark.skipif(sys.platform != "linux", reason="inotify is Linux's")
def test_an_idle_project_is_not_scanned_but_a_change_that_another_scan_saw_is_saved(
    repo, minute_later, monkeypatch
):
    minute_later()
    with monkeypatch.context() as patch:
        patch.setattr(capture, "scan", lambda *args, **options: pytest.fail("it scanned"))
        assert minute_later() == 1
    repo.write({"draft": "1"})
    capture.warm_worktree(repo.project, repo.path)
    assert minute_later() == 2


def test_it_can_be_switched_off(repo, minute_later):
    repo.configure("[checkpoints]\nauto_seconds = 0")
    assert minute_later() == 1


def test_vanished_beads_and_settings_are_traced_to_their_checkpoint_for_a_day(repo):
    repo.add_bead("app-1")
    repo.configure("[checkpoints]\nmax_file_mb = 5")
    holder = take(repo)
    assert newly_vanished(repo.project) == []
    for name in (".beads", ".gemba"):
        shutil.rmtree(repo.path / name)
    take(repo)
    beads, settings = newly_vanished(repo.project)
    assert beads.endswith(f"gemba rollback {holder.id} --path .beads/issues.jsonl")
    restore(repo, holder, paths=[".beads/issues.jsonl"])
    assert newly_vanished(repo.project) == [settings]
    with time_machine.travel(time.time() + 86401):
        assert newly_vanished(repo.project) == []


def test_a_branch_that_was_deleted_a_minute_later_comes_back_by_the_time(repo, minute_later):
    repo.git("branch", "mine")
    minute_later()
    repo.git("branch", "-D", "mine")
    restore(repo, "0 minutes ago", whole_project=True)
    assert repo.git("branch", "--list", "mine") == "mine"
