import time

from gemba_tasks.agents.profile import Profile
from gemba_tasks.agents.provider import Traits
from gemba_tasks.sessions import events, kit, spool, store, transcript, upkeep
from gemba_tasks.sessions.sync import sync


def a_session(repo, **fields):
    placed = {"worktree": repo.path, "branch": "main", "base": "main", "base_commit": "HEAD"}
    agent = {"profile": Profile("a", "a", "generic"), "traits": Traits("Invoked", "none", False)}
    session = store.create(
        repo.project, bead="app-1", title="", keep=False, **placed | agent | fields
    )
    kit.lay_out(session, "The task.")
    return session


def test_a_report_is_applied_once_even_if_its_reader_died_before_deleting_it(repo, tmp_path):
    session = a_session(repo)
    spool.write_report(session.spool, "state", spool.encode_fields(state="working", note="once"))
    (report,) = session.spool.iterdir()
    (tmp_path / "same").hardlink_to(report)

    sync(session)
    report.hardlink_to(tmp_path / "same")
    sync(session)

    assert [event.data["note"] for event in events.events_of(session)] == ["once"]
    assert not report.exists()
    store.update(session, ended_at=time.time(), outcome="canceled")


def test_transcripts_are_bounded_and_old_ones_go(repo):
    session = a_session(repo)
    with session.transcript.open("wb") as file:
        file.truncate(transcript.MAX_TRANSCRIPT_BYTES + 1)
    events.append(session, events.Event("state", "reported"))

    upkeep.bound_sizes()
    assert session.transcript.stat().st_size == 0
    assert session.transcript.with_suffix(".old.log").exists()

    store.update(session, ended_at=time.time() - 91 * 86400, outcome="canceled")
    upkeep.bound_sizes()
    assert not session.folder.exists() and store.reload(session).state == "canceled"
