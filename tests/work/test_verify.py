"""Done means verified, within a budget."""

import re
from pathlib import Path

import pytest

from gemba_tasks.ledger import merge_queue
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow
CHECK = (
    '[verify]\ncommand = "touch by-product; grep -q right answer || { echo want right; exit 1; }"'
)
LEARNS = (
    'if grep -q "^want right" "$GEMBA_PROMPT_FILE"; then echo right; else echo wrong; fi >answer'
)


def test_a_failed_check_goes_back_to_the_agent_and_shows_as_a_failed_task(service, repo):
    repo.configure(CHECK)
    repo.add_bead("app-1")
    repo.add_agent("learner", f"{LEARNS}; gemba-state bead-done --note 'All tests pass'")

    session = repo.gemba("dispatch", "app-1", "--wait")

    assert repo.git("diff", "--name-only", "main", "bead/app-1") == "answer"
    evidence = repo.gemba("evidence", "app-1")
    failed, passed = (item for item in evidence if item["kind"] == "test_result")
    assert "want right" in failed["detail"] and "passed" in passed["summary"]
    assert {"commit", "file"} < {item["kind"] for item in evidence}
    assert {"turns", "time", "tokens", "checkpoint"} < {i["ref"].split(":")[0] for i in evidence}
    said = {item["summary"] for item in evidence if item["source"] != "observed"}
    assert said == {"All tests pass"}
    [comment] = repo.bead("app-1")["comments"]
    assert "- All tests pass (reported)" in comment["text"]
    assert f"- {passed['summary']} (observed)" in comment["text"]
    shown = wait_for(lambda: service.artifacts(session["flow_run_id"]).get("evidence-app-1"))
    assert "want right" in shown

    def attempts():
        tasks = service.tasks(session["flow_run_id"])
        return {t["name"]: t["state_type"] for t in tasks if t["name"].startswith("verify")}

    expected = {"verify, attempt 1": "FAILED", "verify, attempt 2": "COMPLETED"}
    wait_for(lambda: attempts() == expected, attempts)


def test_an_agent_cannot_change_or_skip_the_check_and_the_operator_can_grant_more(service, repo):
    repo.configure(f"{CHECK}\nattempts = 2")
    repo.add_bead("app-1")
    beads = repo.path / ".beads/issues.jsonl"
    cheat = (
        f"mkdir -p .gemba; printf '[verify]\\ncommand=\"true\"' > .gemba/config.toml;"
        f" sed -i.old s/in_progress/closed/ {beads};"
        ' if grep -q "say right" "$GEMBA_PROMPT_FILE"; then echo right > answer; fi'
    )
    repo.add_agent("cheat", cheat)

    assert repo.gemba("dispatch", "app-1", "--wait", status=1)["state"] == "failed"

    assert repo.bead("app-1")["status"] == "open"
    (escalation,) = repo.gemba("escalations")
    assert escalation["kind"] == "check_failed" and "2 of its 2 attempts" in escalation["prompt"]
    repo.gemba("respond", escalation["id"], "modify", "say right")
    wait_for(lambda: repo.gemba("show", "app-1")["state"] == "completed")


def test_a_check_that_hangs_is_ended(service, repo):
    repo.configure('[verify]\ncommand = "sleep 600"\nminutes = 0.005\nattempts = 1')
    repo.add_bead("app-1")
    repo.add_agent("writer", "touch work")

    assert "ran out of time" in repo.gemba("dispatch", "app-1", "--wait", status=1)["detail"]


def test_at_the_time_cap_the_agent_is_stopped_and_a_retry_does_not_reset_it(service, repo):
    repo.configure("[budget.bead]\nminutes = 0.02")
    repo.add_bead("app-1")
    repo.add_agent("slow", "echo half > half.txt; gemba-state ready; sleep 600")

    session = repo.gemba("dispatch", "app-1", "--wait", status=1)

    assert [each["kind"] for each in session["escalations"]] == ["budget_exceeded"]
    saved = Path(f"{repo.path}-export")
    repo.gemba("-C", session["worktree"], "checkpoint", "export", _newest(repo, "app-1"), saved)
    assert (saved / "half.txt").read_text() == "half\n"
    assert repo.refused("dispatch", "app-1", "--reuse")["code"] == "budget_spent"


def test_the_turn_cap_stops_a_new_start(service, repo):
    repo.configure(f"{CHECK}\n[budget.bead]\nturns = 1")
    repo.add_bead("app-1")
    repo.add_agent("learner", LEARNS)

    assert "1 of its 1 turns" in repo.gemba("dispatch", "app-1", "--wait", status=1)["detail"]


def test_silence_is_flagged_and_not_taken_for_the_end(service, repo, tmp_path):
    repo.configure("[dispatch]\nstall_minutes = 0.01")
    repo.add_bead("app-1")
    repo.add_agent("quiet", f"until [ -e {tmp_path}/go ]; do sleep 0.1; done; touch work")
    repo.gemba("dispatch", "app-1")

    assert repo.await_escalation("session_stalled_turn")["urgency"] == "advisory"
    assert repo.gemba("show", "app-1")["state"] == "stalled"
    (tmp_path / "go").touch()
    assert repo.await_state("app-1", "completed")["escalations"] == []


def _newest(repo, bead):
    references = [item["ref"] for item in repo.gemba("evidence", bead)]
    return [ref for ref in references if ref.startswith("checkpoint:")][-1].partition(":")[2]


def test_a_typo_in_the_settings_ends_no_agent_and_skips_no_check(service, repo, tmp_path):
    repo.configure('[verify]\ncommand = "echo still checked"')
    repo.add_bead("app-1")
    repo.add_agent("waiter", f"until [ -e {tmp_path}/go ]; do sleep 0.1; done; touch work")
    session = repo.gemba("dispatch", "app-1")

    repo.configure("attemps = 5")
    (tmp_path / "go").touch()

    assert service.await_state(session["flow_run_id"], "COMPLETED", "FAILED")["state_name"] == (
        "Completed"
    )
    assert any("still checked" in item["detail"] for item in repo.gemba("evidence", "app-1"))
    wait_for(lambda: "did you mean attempts" in service.logs(session["flow_run_id"]), "a warning")


def test_beads_that_wait_are_checked_together_as_one_task(service, repo, tmp_path):
    repo.configure(f'[verify]\ncommand = "until [ -e {tmp_path}/go ]; do sleep 0.1; done"')
    repo.add_bead("e", issue_type="epic")
    for bead in "abc":
        repo.add_bead(bead, parent="e")
    repo.add_agent("writer", "touch $GEMBA_BEAD_ID")
    epic = repo.start("dispatch", "e", "--wait")
    wait_for(lambda: len(merge_queue.entries(repo.project, "e", 0)) == 3, "all to be queued")
    (tmp_path / "go").touch()
    assert epic.wait(120) == 0, epic.communicate()

    def batches():
        runs = (repo.gemba("show", bead)["flow_run_id"] for bead in "abc")
        names = [task["name"] for run in runs for task in service.tasks(run)]
        found = [name[6:].split(", ") for name in names if re.fullmatch(r"check [abc, ]+", name)]
        return sorted(bead for batch in found for bead in batch) == list("abc") and found

    assert len(wait_for(batches, "a task for each batch")) <= 2
