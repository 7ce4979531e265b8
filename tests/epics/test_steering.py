"""An epic that waits for a person, and one that a person steers."""

import pytest

from gemba_tasks.ledger import epics
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow

ASKS_ONCE = (
    'grep -q "operator answers" "$GEMBA_PROMPT_FILE"'
    ' || { gemba-ask --kind blocker --text "Which?"; exit; }'
)


def add_epic(repo, *beads, **after):
    repo.add_bead("e", issue_type="epic")
    for bead in beads:
        repo.add_bead(bead, parent="e", after=after.get(bead, ()))


def shown(repo):
    return repo.gemba("show", "e")


def await_epic(repo, state):
    return wait_for(lambda: (now := shown(repo))["state"] == state and now, lambda: shown(repo))


def test_a_bead_that_waits_gives_up_its_slot_and_the_answer_finishes_the_epic(repo, crew, service):
    crew.hire("solo", max_parallel=1)
    add_epic(repo, "a", "b", "c", c=["a"])
    crew.instruct("a", ASKS_ONCE)
    crew.instruct("c", 'cp "$GEMBA_PROMPT_FILE" prompt')
    repo.gemba("dispatch", "e", "--limit", "1", "--agent", "solo")

    asked = repo.await_escalation("blocker")
    wait_for(lambda: shown(repo)["done"] == ["b"])
    assert "is running: 1 of 3 done, 1 waiting for you, 1 blocked." in repo.run("status").stdout
    repo.gemba("respond", asked["id"], "approve")

    await_epic(repo, "done")
    assert crew.most_at_once() == 1
    blockers = repo.git("show", "epic/e:prompt").partition("## What its blockers did")[2]
    assert "### a: Do a" in blockers and "1 file changed" in blockers


def test_an_answer_carries_on_a_stopped_epic_and_leaves_other_failures_alone(repo, crew, service):
    repo.configure('[verify]\ncommand = "test ! -e broken"\nattempts = 1')
    add_epic(repo, "a", "b", "c", c=["a"])
    crew.instruct(
        "a", 'if grep -q "mend it" "$GEMBA_PROMPT_FILE"; then rm broken; else touch broken; fi'
    )
    crew.instruct("b", "touch broken")
    repo.gemba("dispatch", "e", "--wait", status=1)
    asked = {each["bead"]: each["id"] for each in repo.gemba("escalations")}

    assert "epic carries on" in repo.gemba("respond", asked["a"], "modify", "mend it")["result"]
    wait_for(lambda: shown(repo)["done"] == ["a", "c"], lambda: shown(repo))
    assert await_epic(repo, "stopped")["failed"] == ["b"]
    assert crew.started().count("b") == 1
    assert [each["id"] for each in repo.gemba("escalations")] == [asked["b"]]

    repo.gemba("walk", "c", "reject")
    assert "is stopped: 1 of 3 done, 1 failed, 1 blocked" in repo.run("status").stdout


def test_an_epic_is_paused_resumed_and_ended(repo, crew, service):
    add_epic(repo, "a", "b", "c")
    crew.hold("a", "b")
    assert shown(repo)["state"] == "not started"
    repo.gemba("dispatch", "e", "--limit", "1")
    crew.await_start("a")
    assert repo.refused("resume", "e")["code"] == "not_paused"

    assert repo.gemba("pause", "E")["state"] == "paused"
    repo.await_state("a", "suspended")
    repo.gemba("end", "a")
    wait_for(lambda: shown(repo)["canceled"] == ["a"])
    assert (shown(repo)["state"], crew.started()) == ("paused", ["a"])

    repo.gemba("resume", "e")
    crew.await_start("b")
    assert repo.gemba("end", "e")["state"] == "canceled"
    service.await_state(epics.find(repo.project, "e").flow_run_id, "CANCELLED")
    assert [repo.bead(bead)["status"] for bead in "abc"] == ["open"] * 3
    assert crew.started() == ["a", "b"]
    assert repo.refused("pause", "e")["code"] == "unavailable"
    assert "dispatch" not in repo.refused("end", "e")["fix"]
    assert shown(repo)["summary"] == "0 of 3 done, 2 canceled, 1 blocked"
    assert epics.find(repo.project, "e").status.summary() == shown(repo)["summary"]
