"""The controls of the Prefect UI, through the requests that it makes for them."""

from pathlib import Path

import pytest

from gemba_tasks.ledger import epics
from gemba_tasks.ledger.sessions import find_session
from tests.runs import forms
from tests.runs.forms import await_form, ending, runs_tagged, submit
from tests.support.crew import Crew
from tests.support.processes import agent_processes
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow
TOKEN = "made-up-token-0123456789"


@pytest.fixture
def crew(repo, tmp_path):
    return Crew(repo, tmp_path / "gates")


def states(service, run_id):
    found = service.api("GET", f"/flow_run_states/?flow_run_id={run_id}")
    return [each["name"] for each in sorted(found, key=lambda each: each["timestamp"])]


def test_checkpoint_and_rollback_say_what_they_did(service, repo):
    with (repo.path / "dump.bin").open("wb") as large:
        large.truncate(120 * 1024 * 1024)

    def run(flow, **fields):
        run_id = submit(service, flow, project=repo.path, **fields)
        return run_id, *ending(service, run_id)

    run_id, name, said = run("checkpoint")
    saved = repo.gemba("checkpoint", "list")[0]["id"]
    assert name == f"checkpoint app: {saved}"
    assert f"Saved {repo.path} as {saved}.\nNot saved: dump.bin (" in said
    wait_for(lambda: "Not saved: dump.bin" in service.logs(run_id))
    assert "nothing to restore" in run("rollback", target=saved)[2]

    repo.write({"README.md": "Spoiled.\n"})
    _, name, said = run("rollback", target=saved)
    assert name == f"rollback app: plan for {saved}"
    assert said.startswith("Planned: This is a plan, and nothing has changed.\nTo restore 1 file")
    run_id, name, said = run("rollback", confirm=said.split("`")[-2])
    assert name == "rollback app: restored 1 file"
    assert saved in said and said.endswith("run rollback with `target` set to undo")
    assert (repo.path / "README.md").read_text() == "A sample project.\n"

    repo.write({"README.md": "Newer.\n"})
    forms.retry(service, run_id)
    assert ending(service, run_id)[1].startswith("Unchanged: Nothing was restored now")
    assert (repo.path / "README.md").read_text() == "Newer.\n"


def test_a_pause_holds_a_bead_or_an_epic_and_its_timeout_resumes_it(service, repo, crew):
    repo.add_bead("e", issue_type="epic")
    repo.add_bead("first", parent="e")
    repo.add_bead("second", parent="e", after=["first"])
    for bead in ("alone", "ended"):
        repo.add_bead(bead)
    crew.hold("first", "alone", "ended")
    alone, ended = (repo.gemba("dispatch", each)["flow_run_id"] for each in ("alone", "ended"))
    epic = submit(service, "cascade", project=repo.path, epic_id="e")
    crew.await_start("first", "alone", "ended")

    for run_id, seconds in ((alone, 5), (ended, 600), (epic, 600)):
        forms.pause(service, run_id, seconds)
        wait_for(lambda id_=run_id: "goes on at" in str(service.run(id_)["state"]["message"]))
    repo.gemba("end", "ended")
    crew.release("alone")
    crew.release("first")

    service.await_state(alone, "COMPLETED")
    assert "Resuming" in states(service, alone) and "Failed" not in states(service, alone)
    wait_for(lambda: repo.bead("first")["status"] == "closed")
    assert "second" not in crew.started() and not epics.find(repo.project, "e").ended_at
    for run_id in (epic, ended):
        forms.resume(service, run_id)
    service.await_state(epic, "COMPLETED")
    assert "+++ b/second" in service.artifacts(epic)["patch-e"]
    service.await_state(ended, "CANCELLED")
    assert sorted(crew.started()) == ["alone", "ended", "first", "second"]


def test_a_waiting_bead_is_cancelled_and_deleted_runs_end_their_agents(
    service, repo, crew, tmp_path
):
    crew.hire("single", max_parallel=1)
    repo.add_bead("e", issue_type="epic")
    repo.add_bead("inside", parent="e")
    repo.add_bead("working")
    repo.add_bead("waiting", "Add tax")
    crew.hold("working", "inside")
    working = repo.gemba("dispatch", "working", "--agent", "single")
    epic = submit(service, "cascade", project=repo.path, epic_id="e", agent="worker")
    waiting = submit(service, "dispatch", project=repo.path, bead_id="waiting", agent="single")
    wait_for(lambda: "dispatch waiting: Add tax" in runs_tagged(service, repo, "agent:single"))
    assert "dispatch waiting: Add tax" in runs_tagged(service, repo)
    crew.await_start("working", "inside")
    agents = [agent_processes(tmp_path, bead)[0] for bead in ("working", "inside")]

    forms.cancel(service, waiting)
    said = ending(service, waiting)[1]
    assert said.startswith("Cancelled: waiting was cancelled before it started")
    for run_id in (working["flow_run_id"], epic):
        service.api("DELETE", f"/flow_runs/{run_id}")
    assert repo.await_state("working", "canceled")["detail"] == "its run was deleted"
    repo.await_state("inside", "canceled")

    wait_for(lambda: not any(each.is_running() for each in agents))
    wait_for(lambda: epics.find(repo.project, "e").ended_at)
    assert Path(working["worktree"]).is_dir() and repo.gemba("escalations") == []
    never_made = find_session(repo.project, "waiting").worktree
    shown = f"{said}{service.logs(waiting)}{service.artifacts(waiting)}"
    assert not never_made.exists() and str(never_made) not in shown and "has started" not in shown
    for name in ("gemba.session.started", "gemba.bead.claimed"):
        assert {each["bead"] for each in service.events(name, repo.path)} == {"working", "inside"}


def test_a_crash_shows_its_last_lines_and_its_patch_without_secrets(service, repo):
    repo.env |= {"DEPLOY_TOKEN": TOKEN}
    repo.commit({"prices.txt": "tea 3\n"})
    repo.add_bead("app-1")
    script = (
        "echo tea 300 > prices.txt; echo $DEPLOY_TOKEN > leak; seq 200000 > a-long-list;"
        ' seq 100; echo "no login for $DEPLOY_TOKEN --base"; exit 7'
    )
    repo.add_agent("crasher", script)

    run_id = repo.gemba("dispatch", "app-1", "--wait", status=1)["flow_run_id"]

    said = ending(service, run_id)[1]
    assert "exited with status 7.\n  Its last lines:\n" in said
    assert "    100\n    no login for *** --base\n" in said and " 50\n" not in said
    patch = service.artifacts(run_id)["patch-app-1"]
    assert "-tea 3\n+tea 300" in patch and "+***" in patch and TOKEN not in patch
    assert len(patch) < 50_000 and "gemba diff app-1" in patch


def test_an_advisory_escalation_has_a_run_that_answers_it(service, repo):
    repo.env |= {"DEPLOY_TOKEN": TOKEN}
    repo.add_bead("app-1", "Add tax")
    repo.configure('[verify]\ncommand = "test -e right"\nattempts = 1')
    script = 'date +%s%N >> wrong; grep -q Rounding "$GEMBA_PROMPT_FILE" && env > right; true'
    repo.add_agent("stubborn", script)
    run_id = repo.gemba("dispatch", "app-1", "--wait", status=1)["flow_run_id"]

    def its_run(escalation):
        name = f"respond {escalation['id']}: check_failed of app-1, Add tax"
        found = wait_for(lambda: runs_tagged(service, repo, "bead:app-1").get(name))["id"]
        return found, await_form(service, found)

    first, _ = its_run(repo.await_escalation("check_failed"))
    service.await_state(run_id, "FAILED")
    forms.retry(service, run_id)
    service.await_state(run_id, "FAILED")
    asked = repo.await_escalation("check_failed")
    second, form = its_run(asked)
    assert "has used 2 of its 2 attempts" in form and "dispatch it again" in form

    forms.resume(service, second, decision="modify", escalation=asked["id"])
    assert "modify needs TEXT" in await_form(service, second)
    forms.resume(service, second, decision="modify", text="Rounding", escalation=asked["id"])
    assert "is closed: dispatched again" in ending(service, second)[1]
    repo.await_state("app-1", "completed")
    assert TOKEN in repo.git("show", "bead/app-1:right")
    assert "it was dispatched again" in ending(service, first)[1]
