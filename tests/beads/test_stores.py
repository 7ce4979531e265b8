"""What both stores promise."""

import contextvars
from concurrent.futures import ThreadPoolExecutor

import pytest

from gemba_tasks.core.errors import Refused


def state(store, bead):
    now = store.load().get(bead.id)
    return now.status, now.assignee


def test_a_bead_is_claimed_released_closed_and_reopened(store):
    bead = store.add("Mend the gate")
    before = store.stamp()
    store.claim(bead.id, "ann")
    store.claim(bead.id, "ann")
    assert store.stamp() != before
    with pytest.raises(Refused, match="claimed by ann"):
        store.claim(bead.id, "bob")
    store.release(bead.id, "bob")
    assert state(store, bead) == ("in_progress", "ann")

    store.close(bead.id, "--first")
    store.close(bead.id, "second")
    assert store.load().get(bead.id).fields["close_reason"] == "--first"
    with pytest.raises(Refused, match="already closed"):
        store.claim(bead.id, "ann")
    store.reopen(bead.id, "ann")
    assert state(store, bead) == ("in_progress", "ann")

    store.close(bead.id, "closed by its own agent")
    store.release(bead.id, "ann")
    assert state(store, bead) == ("open", "")
    assert "closed_at" not in store.load().get(bead.id).fields
    assert store.health()[0]


def test_one_of_many_simultaneous_claims_wins(store):
    bead = store.add("Wanted")

    def claim(actor):
        try:
            store.claim(bead.id, actor)
        except Refused:
            return None
        return actor

    with ThreadPoolExecutor(6) as pool:
        tries = [pool.submit(contextvars.copy_context().run, claim, f"a{n}") for n in range(6)]
    [winner] = [each.result() for each in tries if each.result()]
    assert state(store, bead) == ("in_progress", winner)


def test_text_that_looks_like_options_stays_text(store):
    epic = store.add("Epic", issue_type="epic")
    first = store.add("First")
    text = '--help\n$(touch x) "é" \u2028 end'
    labels = ["-x", 'a,"b"']
    bead = store.add(
        "--json -h",
        description=text,
        priority=0,
        parent=epic.id,
        blockers=[first.id],
        labels=labels,
    )
    store.comment(bead.id, text)

    graph = store.load()
    assert (bead.id, bead.title, bead.description) == (f"{epic.id}.1", "--json -h", text)
    assert (bead.priority, sorted(bead.labels)) == (0, labels)
    assert [each.id for each in graph.blockers(bead.id)] == [first.id]
    assert [each.id for each in graph.children(epic.id)] == [bead.id]


def test_a_bead_that_gained_a_blocker_can_still_be_closed(store):
    bead = store.add("Late", blockers=[store.add("Early").id])
    store.close(bead.id, "done")
    assert state(store, bead)[0] == "closed"


def test_restoring_brings_back_states_and_deletes_nothing(store):
    reopened, closed = store.add("Was open"), store.add("Was closed")
    store.close(closed.id, "done")
    snapshot = store.snapshot()
    store.claim(reopened.id, "ann")
    store.close(reopened.id, "done")
    store.reopen(closed.id)
    later = store.add("Added later")

    changes = {(reopened.id, "closed", "open"), (closed.id, "open", "closed")}
    assert set(store.state_changes(snapshot)) == changes
    store.restore_states(snapshot)
    states = [state(store, each) for each in (reopened, closed, later)]
    assert states == [("open", ""), ("closed", ""), ("open", "")]
    assert store.state_changes(snapshot) == []


def test_restoring_neither_revives_nor_breaks_the_claim_of_a_session(store):
    ended, live = store.add("Its session has ended"), store.add("Its session is live")
    store.claim(ended.id, "gemba/s-1")
    snapshot = store.snapshot()
    store.close(ended.id, "done")
    store.claim(live.id, "gemba/s-2")

    store.restore_states(snapshot)
    assert state(store, ended) == ("open", "")
    assert state(store, live) == ("in_progress", "gemba/s-2")


def test_a_bad_draft_adds_nothing(store):
    epic = store.add("Epic", issue_type="epic")
    for title, options, cause in [
        (" ", {}, "a title has"),
        ("x" * 501, {}, "a title has"),
        ("x", {"priority": 7}, "no priority"),
        ("x", {"blockers": ["nope-1"]}, "no bead"),
        ("x", {"parent": "nope-1"}, "no bead"),
        ("x", {"parent": epic.id, "blockers": [epic.id]}, "cannot also block"),
    ]:
        with pytest.raises(Refused, match=cause):
            store.add(title, **options)
    assert list(store.load().beads) == [epic.id]
