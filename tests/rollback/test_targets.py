import os
import time
from datetime import datetime

import pytest
import time_machine

from gemba_tasks.checkpoints.capture import checkpoint_project
from gemba_tasks.checkpoints.times import local, read_moment
from gemba_tasks.core.caller import acting_for
from tests.checkpoints.helpers import actions, backdate, contents, failure, plan, restore, take
from tests.support.repo import Repo
from tests.support.waiting import wait_for

# A Monday. Berlin's clocks went back at 03:00 the day before.
NOW = datetime.fromisoformat("2026-10-26T09:30:00+01:00").timestamp()
HOUR = 3600


@pytest.fixture
def berlin():
    with acting_for({**os.environ, "TZ": "Europe/Berlin"}):
        yield


@pytest.mark.parametrize(
    ("words", "moment"),
    [
        ("yesterday", "2026-10-25T23:59:59+01:00"),
        (" Yesterday  at 2 PM", "2026-10-25T14:00:00+01:00"),
        ("yesterday 14:00", "2026-10-25T14:00:00+01:00"),
        ("yesterday afternoon", None),
        ("noon yesterday", "2026-10-25T12:00:00+01:00"),
        ("today", "2026-10-26T09:30:00+01:00"),
        ("8:15", "2026-10-26T08:15:00+01:00"),
        ("2 hours ago", "2026-10-26T07:30:00+01:00"),
        ("an hour and 5 min ago", "2026-10-26T08:25:00+01:00"),
        ("48h ago", "2026-10-24T10:30:00+02:00"),
        ("two days ago", "2026-10-24T23:59:59+02:00"),
        ("last week", "2026-10-19T23:59:59+02:00"),
        ("last friday", "2026-10-23T23:59:59+02:00"),
        ("Monday", "2026-10-19T23:59:59+02:00"),
        ("fri 9am", "2026-10-23T09:00:00+02:00"),
        ("2026-03-04", "2026-03-04T23:59:59+01:00"),
        ("2026-10-20T10:00:00Z", "2026-10-20T12:00:00+02:00"),
        ("2026-10-20T10:00:00-04:00", "2026-10-20T16:00:00+02:00"),
        ("2026-10-20 10:00", "2026-10-20T10:00:00+02:00"),
        ("2026-10-20 10:00 CST", None),
        ("2026-03-29 02:30", "2026-03-29T03:30:00+02:00"),
        ("Oct 3", "2026-10-03T23:59:59+02:00"),
        ("14:00 3 oct", "2026-10-03T14:00:00+02:00"),
        ("24 December", "2025-12-24T23:59:59+01:00"),
        ("25/09/2026", "2026-09-25T23:59:59+02:00"),
        ("25.09.2026", "2026-09-25T23:59:59+02:00"),
        ("may", None),
        ("12", None),
        ("deadbeef1", None),
        ("99999999999 years ago", None),
    ],
)
def test_times_are_read_in_the_users_zone(berlin, words, moment):
    found = read_moment(words, NOW)
    assert (found and local(found).isoformat(timespec="seconds")) == moment


@pytest.mark.parametrize(
    ("words", "readings"),
    [("03/04", ["-03-04T", "-04-03T"]), ("yesterday 02:30", ["+02:00", "+01:00"])],
)
def test_a_time_with_two_readings_is_refused_with_both(berlin, words, readings):
    message = failure(read_moment, words, NOW).message
    assert all(reading in message for reading in readings)


def test_a_time_to_come_is_refused(berlin):
    assert failure(read_moment, "14:00", NOW).code == "future_time"


@pytest.fixture
def history(tmp_path, monkeypatch):
    """Commits made 100 and 50 hours ago, and an uncommitted edit."""
    monkeypatch.setenv("GIT_COMMITTER_DATE", f"{time.time() - 100 * HOUR:.0f} +0000")
    repo = Repo.create(tmp_path / "app")
    monkeypatch.setenv("GIT_COMMITTER_DATE", f"{time.time() - 50 * HOUR:.0f} +0000")
    repo.commit({"README.md": "second"})
    monkeypatch.delenv("GIT_COMMITTER_DATE")
    repo.write({"README.md": "today"})
    return repo


def test_revert_to_yesterday_works_before_there_is_any_checkpoint(history):
    planned = restore(history, "Revert to yesterday")
    assert planned["target"]["kind"] == "commit"
    assert planned["before"]["id"] == history.git("rev-parse", "HEAD~")
    assert (history.path / "README.md").read_text() == "second"


def test_a_time_is_the_newest_evidence_at_or_before_it(history):
    older, newer = take(history), take(history)
    backdate(history, older, time.time() - 70 * HOUR)
    backdate(history, newer, time.time() - 3 * HOUR)
    tip = history.git("rev-parse", "HEAD")
    chosen = [plan(history, f"{hours} hours ago") for hours in (60, 4, 2)]
    assert [each["target"]["id"] for each in chosen] == [older.id, tip, newer.id]
    assert (chosen[1]["before"]["id"], chosen[1]["after"]["id"]) == (older.id, newer.id)
    assert plan(history, chosen[2]["target"]["created_at"])["target"]["id"] == newer.id


def test_a_time_before_all_evidence_is_refused_with_the_earliest(history):
    error = failure(plan, history, "200 hours ago")
    assert (error.code, history.git("rev-parse", "HEAD~") in error.message) == ("no_evidence", True)


def test_a_label_is_a_target_unless_it_names_two_things(repo):
    first = take(repo, label="Before upgrade")
    assert plan(repo, "before upgrade")["target"]["id"] == first.id
    second = take(repo, label="Before upgrade")
    assert all(each.id in failure(plan, repo, "Before upgrade").message for each in (first, second))
    take(repo, label="main")
    assert failure(plan, repo, "main").code == "ambiguous_target"
    assert failure(plan, repo, "undo").code == "nothing_to_undo"
    assert failure(plan, repo, "--all").code == "unknown_target"


def test_a_time_after_a_partial_commit_keeps_the_edits_that_were_there(repo):
    repo.commit(dict.fromkeys(("committed", "saved", "unsaved"), "1"))
    repo.write({"saved": "edit", "draft": "edit"})
    take(repo)
    repo.write({"committed": "2", "unsaved": "edit"})
    repo.git("commit", "-qm", "Only one file", "committed")
    then, moment = contents(repo.path), datetime.now().astimezone().isoformat()
    time.sleep(0.02)
    repo.write({"committed": "wrecked", "saved": "wrecked"})
    (repo.path / "draft").unlink()
    assert restore(repo, moment)["target"]["kind"] == "commit"
    assert contents(repo.path) == then


def test_a_time_brings_back_a_commit_that_was_reset_to_the_last_checkpoint(repo):
    take(repo)
    repo.commit({"README.md": "work", "added": "work"})
    then, moment = contents(repo.path), datetime.now().astimezone().isoformat()
    asked = datetime.fromisoformat(moment).timestamp()
    wait_for(lambda: time.time() > asked + 2.1)  # The reflog counts whole seconds.
    repo.git("reset", "-q", "--hard", "HEAD~")
    assert restore(repo, moment)["target"]["kind"] == "commit"
    assert contents(repo.path) == then


def test_a_target_of_absurd_length_is_refused_at_once(repo):
    began = time.monotonic()
    assert failure(plan, repo, "1 " * 100_000 + "ago").exit_status == 2
    assert repo.refused("rollback", "1" * 100_000, status=2)["code"] == "usage"
    assert time.monotonic() - began < 10


@pytest.mark.parametrize("options", [{}, {"head": True}, {"whole_project": True}])
def test_a_time_just_after_a_restore_names_what_it_made(repo, options):
    repo.write({"notes.txt": "mine"})
    good = checkpoint_project(repo.project, trigger="manual")
    repo.commit({"README.md": "junk"})
    repo.write({"stray": ""})
    restore(repo, good, **options)
    with time_machine.travel(time.time() + 5):
        scope = {"whole_project": "whole_project" in options}
        assert actions(plan(repo, "2 seconds ago", **scope)) == {}
