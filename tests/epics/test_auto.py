"""`gemba.bead.ready`, from Gemba and from anyone else."""

import uuid
from datetime import UTC, datetime

import pytest

from gemba_tasks.epics import auto_rules
from tests.support.crew import Crew
from tests.support.service import Service
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def switched_off_after(repo, service):
    yield
    auto_rules.switch_off(repo.project)


def emit_ready(service, repo, bead):
    event = {
        "id": str(uuid.uuid4()),
        "occurred": datetime.now(UTC).isoformat(),
        "event": "gemba.bead.ready",
        "resource": {"prefect.resource.id": f"elsewhere.{uuid.uuid4()}"},
        "payload": {"project": str(repo.path), "bead": bead},
    }
    service.api("POST", "/events", [event])


def completed_triggers(service, repo):
    query = {"flows": {"name": {"any_": ["on-bead-ready"]}}, "sort": "EXPECTED_START_TIME_DESC"}
    runs = service.api("POST", "/flow_runs/filter", query)
    ours = [run for run in runs if run["parameters"]["project"] == str(repo.path)]
    return [run for run in ours if run["state_type"] == "COMPLETED"]


def test_anyones_event_starts_a_bead_once(repo, crew, service):
    repo.add_bead("1.10")
    crew.instruct("1.10", "exit 1")
    for _ in range(3):
        emit_ready(service, repo, "1.10")
    wait_for(lambda: len(completed_triggers(service, repo)) == 3)
    wait_for(lambda: crew.sessions("1.10")[0].ended_at)

    emit_ready(service, repo, "1.10")
    wait_for(lambda: len(completed_triggers(service, repo)) == 4)
    assert crew.started() == ["1.10"]
    assert len(crew.sessions("1.10")) == 1


def test_auto_follows_the_graph_and_leaves_failures_alone(repo, crew):
    repo.configure("[dispatch]\nlimit = 1")
    repo.add_bead("fails", priority=0)
    repo.add_bead("nobody", priority=1, labels=["agent:nobody"])
    repo.add_bead("a")
    repo.add_bead("b", after=["a"])
    crew.instruct("fails", "exit 1")
    assert repo.gemba("auto", "status") == {"enabled": False}

    assert repo.gemba("auto", "on")["enabled"]
    crew.await_start("b")
    late = repo.gemba("beads", "add", "Added later")["id"]
    crew.await_start(late)
    assert crew.started() == ["fails", "a", "b", late]
    assert "a" in crew.saw("b")
    assert crew.most_at_once() == 1
    held = repo.gemba("auto", "status")["held_back"]
    assert held["fails"] == "its last session failed"
    assert 'no agent "nobody"' in held["nobody"]


def test_auto_notices_a_plain_bd_close_and_bd_create(bd_repo, tmp_path):
    repo, crew = bd_repo, Crew(bd_repo, tmp_path / "gates")
    choice = repo.create_bead("Choose", "--type=decision")
    chosen = repo.create_bead("Do it", f"--deps={choice}")
    with Service(tmp_path / "home", **repo.env) as own:
        repo.env |= own.env
        repo.gemba("auto", "on")
        repo.bd("close", choice)
        crew.await_start(chosen)
        late = repo.create_bead("Added later")
        crew.await_start(late)
    assert crew.started() == [chosen, late]


def test_status_says_when_the_service_cannot_read_the_beads(bd_repo):
    bd_repo.gemba("auto", "on")
    try:
        assert "not on PATH" in wait_for(lambda: bd_repo.gemba("auto", "status")["fault"])
    finally:
        bd_repo.gemba("auto", "off")


def test_auto_off_stops_work_that_is_on_its_way(repo, crew, service):
    repo.configure(f'[worktrees]\nsetup = "touch {crew.folder}/setting-up; sleep 600"')
    repo.add_bead("a")
    repo.gemba("auto", "on")
    wait_for((crew.folder / "setting-up").exists)

    repo.gemba("auto", "off")
    [session] = crew.sessions("a")
    service.await_state(session.flow_run_id, "CANCELLED")
    assert crew.started() == []
    assert repo.gemba("beads", "show", "a")["status"] == "open"
