"""The nightly report, and what the UI's forms and schedules are given."""

import time
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from gemba_tasks.ledger import sessions
from gemba_tasks.service.calls import start_flow
from tests.support.sessions import force, stage_session
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow


def test_the_report_sums_up_the_span_that_it_was_scheduled_for(service, repo):
    repo.configure('[verify]\ncommand = "test -e right"\nattempts = 2')
    repo.add_agent("learner", "if [ -e wrong ]; then touch right; else touch wrong; fi")
    repo.add_agent("stubborn", "date +%s >> wrong")
    for bead in ("app-1", "app-2"):
        repo.add_bead(bead)
    done = repo.gemba("dispatch", "app-1", "--agent", "learner", "--wait")
    repo.gemba("dispatch", "app-2", "--agent", "stubborn", "--wait", status=1)
    repo.add_bead("e", issue_type="epic")
    repo.add_bead("e.1", parent="e")
    for refused in ("e", "e.1", "mistyped"):
        repo.refused("dispatch", refused, "--agent", "nobody")
    first = sessions.find_session(repo.project, "app-1")
    counting = replace(first.traits, reports_tokens=True)
    force(first, traits=counting, tokens_in=1000, tokens_out=234)
    force(first, active_seconds=120)
    long_ago = time.time() - 25 * 3600
    stage_session(repo, "app-old", created_at=long_ago, ended_at=long_ago, outcome="failed")

    call = start_flow("report", {"project": str(repo.path)})
    (totals,) = call.wait()

    assert (totals["done"], totals["failed"], totals["tokens"]) == (1, 2, 1234)
    assert totals["epics_failed"] == 1
    assert totals["checkpoints"] == len(repo.gemba("checkpoint", "list")) >= 6
    assert totals["seconds"] >= 120
    (report,) = service.artifacts(call.flow_run_id).values()
    row = f"{done['flow_run_id']}) | `learner` | done | 2 min | 1 | 1,234 | unknown | 3 |"
    assert row in report and "app-old" not in report
    assert "gave up after 2 attempts" in report.partition("### Failed")[2]
    assert "app-2" in report.partition("### Waiting for you")[2]
    assert "1,234 tokens (unknown for 1 session)" in report
    assert 'no agent "nobody"' in report.partition("### Epics")[2].partition("###")[0]
    assert totals == {"project": str(repo.path), **repo.gemba("report")["totals"]}

    yesterday = datetime.fromtimestamp(long_ago + 60, UTC).isoformat()
    late = {"type": "SCHEDULED", "state_details": {"scheduled_time": yesterday}}
    (totals,) = start_flow("report", {"project": str(repo.path)}, state=late).wait()
    assert (totals["done"], totals["failed"]) == (0, 1)


def test_each_flow_and_parameter_is_described_and_the_report_is_scheduled(service):
    for flow, id_ in service.endpoint.deployments.items():
        deployment = service.api("GET", f"/deployments/{id_}")
        fields = deployment["parameter_openapi_schema"]["properties"]
        assert deployment["description"], flow
        assert [name for name, field in fields.items() if not field.get("description")] == [], flow
        if flow == "report":
            assert [each["schedule"]["cron"] for each in deployment["schedules"]] == ["0 7 * * *"]


def test_a_run_that_fails_before_its_agent_starts_is_named_and_tagged(service, repo):
    repo.add_bead("app-1", "Add tax")
    repo.add_agent("idle", "true")
    repo.configure('[worktrees]\nsetup = "echo no such package; exit 1"')

    repo.run("dispatch", "app-1", "--wait", status=1)

    run = service.await_state(repo.gemba("show", "app-1")["flow_run_id"], "FAILED")
    assert run["name"] == "dispatch app-1: Add tax"
    assert run["tags"] == ["agent:idle", "bead:app-1", "fidelity:Invoked", "project:app"]
    wait_for(lambda: "no such package" in service.logs(run["id"]))


def test_a_run_paused_in_the_ui_carries_on_when_resumed(service, repo, tmp_path):
    repo.add_bead("app-1")
    repo.add_agent("waiter", f"echo $$ >> pids; until [ -e {tmp_path}/go ]; do sleep 0.1; done")
    run_id = repo.gemba("dispatch", "app-1")["flow_run_id"]
    paused = {"type": "PAUSED", "name": "Suspended", "state_details": {"pause_reschedule": True}}
    service.api("POST", f"/flow_runs/{run_id}/set_state", {"state": paused, "force": True})

    (tmp_path / "go").touch()
    wait_for(lambda: repo.gemba("show", "app-1")["exit_status"] == 0)
    service.api("POST", f"/flow_runs/{run_id}/resume", {})

    service.await_state(run_id, "COMPLETED")
    assert len(repo.git("show", "bead/app-1:pids").split()) == 1
    assert repo.bead("app-1")["status"] == "closed"
