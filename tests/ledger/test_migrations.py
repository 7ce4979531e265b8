"""Migrations, and ledgers that cannot be read."""

import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from gemba_tasks.backends.tmux_server import tmux
from gemba_tasks.core.errors import GembaError
from gemba_tasks.ledger import audit, database
from gemba_tasks.ledger.sessions import (
    join,
    live_beads,
    live_sessions_everywhere,
    reload,
    sessions_of,
)
from gemba_tasks.sessions import lifecycle
from gemba_tasks.work import ending, upkeep
from tests.support import tools
from tests.support.repo import Repo
from tests.support.sessions import stage_session

LATEST = len(database.MIGRATIONS)


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("GEMBA_HOME", str(tmp_path / "state"))


def afresh(function, *args):
    """Call it with connections of its own, as a new process would."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function, *args).result()


def sql(path, script):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(script).fetchall()


@pytest.fixture
def add_migration(repo, tmp_path, monkeypatch):
    afresh(lambda: audit.record(repo.project, "note", asked="kept", outcome=""))

    def add(text):
        (tmp_path / "next.sql").write_text(text)
        monkeypatch.setattr(database, "MIGRATIONS", [*database.MIGRATIONS, tmp_path / "next.sql"])

    return add


def test_migrations_are_numbered_without_gaps():
    assert [int(each.name[:4]) for each in database.MIGRATIONS] == list(range(1, LATEST + 1))


def test_a_migration_is_applied_once_after_a_backup_and_a_new_column_harms_no_reader(
    repo, add_migration
):
    session = afresh(stage_session, repo, "app-1")
    add_migration(
        "ALTER TABLE agent_runs ADD COLUMN mood TEXT;\nUPDATE audit SET asked = asked || '!';\n"
    )
    together = threading.Barrier(8)

    def read(_):
        together.wait()
        return audit.trail(repo.project)[0]["asked"], reload(session).bead

    with ThreadPoolExecutor(8) as threads:
        assert set(threads.map(read, range(8))) == {("kept!", "app-1")}
    backup = repo.project.state / f"ledger.format-{LATEST}.db"
    assert sql(backup, "SELECT asked FROM audit") == [("kept",)]
    assert sql(backup, "PRAGMA user_version") == [(LATEST,)]


def test_a_migration_that_fails_changes_nothing(repo, add_migration):
    add_migration("DELETE FROM audit;\nALTER TABLE missing ADD COLUMN mood TEXT;\n")
    with pytest.raises(sqlite3.OperationalError):
        afresh(audit.trail, repo.project)
    ledger = database.ledger_path(repo.project)
    assert sql(ledger, "SELECT asked FROM audit") == [("kept",)]
    assert sql(ledger, "PRAGMA user_version") == [(LATEST,)]


@pytest.mark.parametrize("code", ["ledger_version", "ledger_damaged"])
def test_an_unreadable_ledger_affects_only_its_own_project(repo, tmp_path, code):
    tools.require("tmux")
    other = Repo.create(tmp_path / "other")
    other.add_bead("app-2")
    unread = afresh(stage_session, repo, "app-1")
    sound = stage_session(other, "app-2", flow_run_id="run")
    ledger = database.ledger_path(repo.project)
    sql(ledger, f"PRAGMA user_version = {LATEST + 1}")
    if code == "ledger_damaged":
        for path in ledger.parent.glob("ledger.db*"):
            path.write_bytes(b"not a database" * 100)

    with pytest.raises(GembaError) as raised:
        afresh(audit.trail, repo.project)
    assert raised.value.code == code
    assert [each.id for each in afresh(live_sessions_everywhere)] == [sound.id]
    try:
        for name in (unread.id, "s-nobodys"):
            tmux("new-session", "-d", "-s", name, "sleep 600")
        afresh(upkeep.bound_sizes)
        afresh(upkeep.sweep_backends)
        assert tmux("list-sessions", "-F", "#{session_name}") == [unread.id]
        afresh(ending.end_sessions_of_run, "run", "its run was cancelled")
    finally:
        tmux("kill-server", check=False)
    assert reload(sound).state == "canceled"


def test_a_second_agent_shares_the_claim_and_ends_alone(repo):
    author = stage_session(repo, "app-1", process="running")
    reviewer = join(author, author.profile, author.traits, repo.path.parent, "main")
    lifecycle.return_work(author, "Fix it.", failed=True)
    assert (reload(reviewer).bead, reload(reviewer).follow_up) == ("app-1", "")

    lifecycle.mark_ended(
        lifecycle.mark_stopped(lifecycle.set_outcome(reviewer, "completed", "")), 1
    )
    assert live_beads(repo.project) == {"app-1": False}
    assert [(each.id, each.outcome) for each in sessions_of(repo.project, "app-1")] == [
        (author.id, None)
    ]
