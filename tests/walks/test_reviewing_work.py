"""Walks over what real sessions left."""

import subprocess
from pathlib import Path

import pytest

from gemba_tasks.epics.auto_rules import held_back
from gemba_tasks.ledger import database
from gemba_tasks.ledger.trusted_beads import trusted_graph
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow
WRITER = 'cp "$GEMBA_PROMPT_FILE" "$GEMBA_BEAD_ID.txt"'


@pytest.fixture(autouse=True)
def writer(repo, service):
    repo.add_agent("writer", WRITER)


def test_work_is_shown_with_evidence_and_the_next_agent_gets_the_note(repo):
    repo.add_bead("app-1")
    repo.configure('[verify]\ncommand = "echo all good"')
    repo.gemba("dispatch", "app-1", "--wait")
    shown = repo.run("walk", "app-1").stdout
    assert "| all good" in shown and "+Your task is bead app-1" in shown
    repo.gemba("walk", "app-1", "modify", "Say it in French")
    assert "app-1" not in held_back(repo.project, trusted_graph(repo.project))
    repo.gemba("dispatch", "app-1", "--wait")
    assert "Say it in French" in repo.git("show", "bead/app-1:app-1.txt")


def test_rejecting_offers_a_rollback_that_takes_the_work_back(repo, bead):
    repo.add_bead("app-1")
    worktree = Path(repo.gemba("dispatch", "app-1", "--wait")["worktree"])
    offer = repo.gemba("walk", "app-1", "reject")["take_back"]
    assert (bead("app-1")["status"], offer["command"][1]) == ("open", "rollback")
    assert "rejected" in held_back(repo.project, trusted_graph(repo.project))["app-1"]
    plan = repo.gemba("walk", "app-1", "--take-back")
    assert (worktree / "app-1.txt").exists()
    repo.gemba("rollback", "--confirm", plan["nonce"])
    assert not (worktree / "app-1.txt").exists()
    assert repo.git("rev-parse", "bead/app-1") == repo.git("rev-parse", "main")


def test_the_offer_works_on_pushed_work_whose_first_checkpoint_is_gone(repo, tmp_path):
    repo.add_bead("app-1")
    session = repo.gemba("dispatch", "app-1", "--wait")
    repo.git("init", "-q", "--bare", str(tmp_path / "remote"))
    repo.git("remote", "add", "origin", str(tmp_path / "remote"))
    repo.git("push", "-q", "origin", "bead/app-1")
    database.query(
        repo.project, "DELETE FROM checkpoints WHERE id = ?", session["start_checkpoint"]
    )
    plan = repo.gemba("walk", "app-1", "reject", "--take-back")
    repo.gemba("rollback", "--confirm", plan["nonce"])
    assert not Path(session["worktree"], "app-1.txt").exists()
    assert repo.git("rev-parse", "bead/app-1") == repo.git("rev-parse", "origin/bead/app-1")


def test_a_branch_is_set_aside_and_one_that_the_user_merged_is_left_to_them(repo):
    for name in ("app-1", "app-2"):
        repo.add_bead(name)
        repo.gemba("dispatch", name, "--wait")
    repo.gemba("clean")
    head = repo.git("rev-parse", "bead/app-1")
    repo.gemba("walk", "app-1", "reject", "--take-back")
    assert repo.git("rev-parse", f"rejected/app-1-{head[:8]}") == head
    assert not repo.git("branch", "--list", "bead/app-1")

    repo.commit({"mine.txt": "Not the agent's"})
    repo.git("switch", "-q", "bead/app-2")
    repo.git("merge", "--no-edit", "main")
    repo.git("switch", "-q", "main")
    assert "mine.txt" not in repo.gemba("walk", "app-2")["diff"]["stat"]
    repo.git("merge", "--no-ff", "-m", "Merge", "bead/app-2")
    command = repo.gemba("walk", "app-2", "reject")["take_back"]["command"]
    assert (repo.path / "app-2.txt").exists()
    subprocess.run(command, cwd=repo.path, check=True, capture_output=True)
    assert not (repo.path / "app-2.txt").exists() and (repo.path / "mine.txt").exists()


def test_a_bead_of_an_epic_is_shown_alone_and_reverted_on_its_branch(repo):
    repo.add_bead("app-1", issue_type="epic")
    repo.add_bead("app-1.1", parent="app-1")
    repo.add_bead("app-1.2", parent="app-1")
    repo.gemba("dispatch", "app-1", "--wait")
    for name, other in (("app-1.1", "app-1.2"), ("app-1.2", "app-1.1")):
        stat = repo.gemba("walk", name)["diff"]["stat"]
        assert name in stat and other not in stat
    before = repo.git("rev-parse", "epic/app-1")
    repo.gemba("walk", "app-1.1", "reject", "--take-back")
    assert repo.git("ls-tree", "--name-only", "epic/app-1").split() == ["README.md", "app-1.2.txt"]
    assert repo.git("rev-parse", "epic/app-1^") == before
    assert repo.refused("walk", "app-1.1", "--take-back", status=None)["code"] == "cannot_take_back"


def test_escalations_come_first_and_decisions_answer_them(repo):
    repo.add_agent("crasher", "echo half > half.txt; exit 3")
    repo.add_agent("idler", "true")
    repo.add_bead("app-1")
    repo.add_bead("app-2")
    repo.gemba("dispatch", "app-1", "--agent", "crasher", "--wait", status=1)
    repo.gemba("dispatch", "app-2", "--agent", "idler")
    wait_for(lambda: repo.gemba("escalations"), "the question about no change")
    items = repo.gemba("walk")["items"]
    assert [(it["bead"], it["kind"]) for it in items] == [
        ("app-2", "escalation"),
        ("app-1", "failed"),
    ]
    assert "1 untracked" in repo.gemba("walk", "app-1")["health"]
    repo.gemba("walk", items[0]["escalation"], "ratify")
    wait_for(lambda: repo.gemba("show", "app-2")["state"] == "completed", "the bead to close")


def test_a_rejected_check_failure_does_not_come_back_as_a_failed_bead(repo):
    repo.configure('[verify]\ncommand = "false"\nattempts = 1')
    repo.add_bead("app-1")
    repo.gemba("dispatch", "app-1", "--wait", status=1)
    decided = repo.gemba("walk", "app-1", "reject")
    assert decided["kind"] == "escalation" and decided["take_back"]
    assert repo.gemba("walk")["items"] == []


def test_saying_no_to_a_question_offers_to_take_no_finished_work_back(repo):
    repo.add_agent("asker", f"gemba-ask --kind question --text 'Docs too?'; {WRITER}")
    repo.add_bead("app-1")
    repo.gemba("dispatch", "app-1", "--agent", "asker", "--wait")
    decided = repo.gemba("walk", "1", "reject")
    assert (decided["kind"], decided["take_back"]) == ("escalation", None)
