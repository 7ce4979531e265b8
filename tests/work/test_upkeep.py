import time

from gemba_tasks.agents.providers import refresh
from gemba_tasks.ledger import events
from gemba_tasks.ledger.profile import Profile, Traits
from gemba_tasks.ledger.sessions import create, reload
from gemba_tasks.sessions import agent_files, spool, transcript
from gemba_tasks.work import upkeep
from tests.support.sessions import force


def a_session(repo, **fields):
    placed = {"worktree": repo.path, "branch": "main", "base": "main", "base_commit": "HEAD"}
    agent = {"profile": Profile("a", "a", "generic"), "traits": Traits("Invoked", "none", False)}
    session = create(repo.project, bead="app-1", title="", keep=False, **placed | agent | fields)
    agent_files.lay_out(session, "The task.")
    return session


def test_a_report_is_applied_once_even_if_its_reader_died_before_deleting_it(repo, tmp_path):
    session = a_session(repo)
    spool.write_report(session.spool, "state", b"state\0working\0note\0once\0")
    (report,) = session.spool.iterdir()
    (tmp_path / "same").hardlink_to(report)

    refresh(session)
    report.hardlink_to(tmp_path / "same")
    refresh(session)

    assert [event.data["note"] for event in events.events_of(session)] == ["once"]
    assert not report.exists()
    force(session, ended_at=time.time(), outcome="canceled")


def test_transcripts_are_bounded_and_old_ones_go(repo):
    session = a_session(repo)
    with session.transcript.open("wb") as file:
        file.truncate(transcript.MAX_TRANSCRIPT_BYTES + 1)
    events.append_event(session, "state", "reported", {}, time.time())

    upkeep.bound_sizes()
    assert session.transcript.stat().st_size == 0
    assert session.transcript.with_suffix(".old.log").exists()

    force(session, ended_at=time.time() - 91 * 86400, outcome="canceled")
    upkeep.bound_sizes()
    assert not session.folder.exists() and reload(session).state == "canceled"
