import pytest

from tests.runs.forms import await_form, resume
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow
ASKS = (
    'if grep -q "operator answers" "$GEMBA_PROMPT_FILE"; then tail -n 1 "$GEMBA_PROMPT_FILE" > got;'
    ' else gemba-ask --text "Which colour?" --kind=blocker; fi'
)


def test_a_blocker_pauses_the_run_and_is_answered_once(service, repo):
    repo.add_bead("app-1")
    repo.add_agent("asker", ASKS)
    run_id = repo.gemba("dispatch", "app-1")["flow_run_id"]

    asked = repo.await_escalation("blocker")
    assert (asked["urgency"], asked["source"]) == ("blocking", "reported")
    assert "Which colour?" in service.await_state(run_id, "PAUSED")["state"]["message"]
    wait_for(lambda: service.events("gemba.escalation.opened", repo.path))
    repo.gemba("respond", asked["id"], "defer")
    assert repo.gemba("show", "app-1")["state"] == "prompting"
    repo.refused("respond", asked["id"], "modify", status=2)
    repo.gemba("respond", asked["id"], "modify", "-- blue")

    assert repo.refused("respond", asked["id"], "deny")["code"] == "escalation_closed"
    service.await_state(run_id, "COMPLETED")
    assert repo.git("show", "bead/app-1:got") == "The operator answers: -- blue"
    assert repo.gemba("audit")[0]["outcome"].startswith("refused")


def test_finishing_with_no_change_is_a_question_that_the_resume_form_answers(service, repo):
    repo.add_bead("app-1")
    repo.add_agent("idle", "true")
    run_id = repo.gemba("dispatch", "app-1")["flow_run_id"]

    asked = repo.await_escalation("no_change")["id"]
    assert "without changing anything" in await_form(service, run_id)
    assert repo.bead("app-1")["status"] == "in_progress"
    assert resume(service, run_id, escalation=asked) == "REJECT"
    assert resume(service, run_id, decision="approve") == "REJECT"
    assert resume(service, run_id, decision="approve", escalation="e-earlier") == "REJECT"
    assert resume(service, run_id, decision="modify", escalation=asked) == "ACCEPT"
    assert "modify needs TEXT" in await_form(service, run_id)
    assert resume(service, run_id, decision="approve", escalation=asked) == "ACCEPT"

    service.await_state(run_id, "COMPLETED")
    assert repo.bead("app-1")["status"] == "closed"


def test_a_live_agent_that_takes_turns_is_asked_to_commit(service, repo):
    repo.add_bead("app-1")
    script = (
        "touch work; gemba-state bead-done; grep -q 'file uncommitted';"
        " git add work; git commit -qm 'By the agent'; gemba-state bead-done; sleep 600"
    )
    repo.add_agent("talker", script, preamble="first_message")

    repo.gemba("dispatch", "app-1", "--wait")

    assert repo.git("log", "--format=%s", "main..bead/app-1") == "By the agent"


def test_a_question_does_not_stop_work_and_reports_stay_marked_as_reported(service, repo):
    repo.add_bead("app-1")
    script = (
        'mkfifo "$GEMBA_SPOOL/state.pipe"; echo junk > "$GEMBA_SPOOL/ask.junk";'
        ' gemba-ask --kind question --text "Tabs?"; gemba-state --note busy working; sleep 600'
    )
    repo.add_agent("asker", script)
    repo.gemba("dispatch", "app-1")

    wait_for(lambda: repo.gemba("show", "app-1")["detail"] == "busy")

    assert repo.await_escalation("question")["urgency"] == "advisory"
    assert "working (reported)" in repo.run("status").stdout


def test_in_dangerous_mode_the_agent_may_not_ask(service, repo):
    repo.add_bead("app-1")
    script = "gemba-ask --kind blocker --text Help; echo $? > status"
    repo.add_agent("bold", script, interaction_mode="dangerous")

    assert repo.gemba("dispatch", "app-1", "--wait")["escalations"] == []
    assert repo.git("show", "bead/app-1:status") == "3"
