"""The rules that bd 1.3 has and 0.62 lacks. `test_stores.py` runs on the same stand-in."""

import json
import os
import subprocess

import pytest

from gemba_tasks.beads.plan import Limits, Plan
from gemba_tasks.beads.stores import open_store
from gemba_tasks.core.errors import GembaError, Refused
from gemba_tasks.work.upkeep import renew_claims
from tests.support.sessions import stage_session

PAST = "2020-01-01T00:00:00Z"


@pytest.fixture
def bd(new_bd_repo):
    def run(command):
        variables = os.environ | new_bd_repo.env
        return subprocess.run(
            f"bd {command}", shell=True, cwd=new_bd_repo.path, env=variables, capture_output=True
        )

    return run


@pytest.fixture
def store(new_bd_repo):
    return open_store(new_bd_repo.project)


def test_another_actors_claim_is_taken_back_only_under_their_name(store, bd):
    bead = store.add("Held")
    before = store.snapshot()
    store.claim(bead.id, "ann")
    assert b"cannot reassign" in bd(f"update {bead.id} --status=open --assignee=").stderr
    store.reopen(bead.id, "bob")
    with pytest.raises(Refused, match=f"gemba beads reopen {bead.id}"):
        store.claim(bead.id, "ann")
    store.restore_states(before)
    assert store.load().is_dispatchable(store.load().get(bead.id))


def test_the_claim_of_a_live_session_outlasts_its_lease(new_bd_repo, store, bd):
    live, abandoned = store.add("Live"), store.add("Abandoned")
    store.claim(live.id, stage_session(new_bd_repo, live.id).actor)
    store.claim(abandoned.id, "ann")
    bd("wait 200")
    renew_claims()
    bd("wait 200")
    bd("reclaim")
    assert [bead.id for bead in store.load().ready()] == [abandoned.id]


def test_a_deleted_database_is_made_again_from_a_snapshot(new_bd_repo, store):
    bead = store.add("Keep me")
    snapshot = store.snapshot()
    (new_bd_repo.path / ".beads/embeddeddolt/stand-in.json").unlink()
    with pytest.raises(GembaError, match="has no database"):
        store.load()
    assert store.state_changes(snapshot) == [(bead.id, "deleted", "open")]
    store.restore_states(snapshot)
    assert store.load().get(bead.id).title == "Keep me"


def test_ready_agrees_with_bd(new_bd_repo, store, bd):
    new_bd_repo.add_bead("woken", status="deferred", defer_until=PAST)
    new_bd_repo.add_bead("icebox", status="deferred", issue_type="epic")
    new_bd_repo.add_bead("icebox.1", parent="icebox")
    new_bd_repo.add_bead("shipped", after=["external:api:login"])
    new_bd_repo.add_bead("awaited", after=["external:api:search"])
    new_bd_repo.add_bead("triaged", status="triaged")
    new_bd_repo.add_bead("in-review", status="review")
    bd("import .beads/issues.jsonl")
    bd("config set status.custom triaged:active,review:wip")
    bd("config set shipped external:api:login")

    ready = [bead.id for bead in store.load().ready()]
    assert ready == ["woken", "shipped", "triaged"]
    assert ready == [issue["id"] for issue in json.loads(bd("ready").stdout)]
    for bead_id in ready:
        store.claim(bead_id, "ann")
    assert store.load().ready() == []
    with pytest.raises(Refused, match=r"blocked by external:api:search"):
        store.load().require_dispatchable("awaited")
    with pytest.raises(Refused, match="deferred with no date"):
        store.load().require_dispatchable("icebox.1")


def test_a_deferral_that_has_ended_can_be_claimed_and_a_template_cannot(new_bd_repo, store, bd):
    new_bd_repo.add_bead("woken", status="deferred", defer_until=PAST)
    new_bd_repo.add_bead("form", is_template=True)
    bd("import .beads/issues.jsonl")
    assert [bead.id for bead in store.load().ready()] == ["woken"]
    store.claim("woken", "ann")
    assert store.load().get("woken").status == "in_progress"


def test_an_epic_goes_on_around_a_bead_that_waits_for_another_project(repo):
    repo.add_bead("e", issue_type="epic")
    repo.add_bead("e.1", parent="e", after=["external:api:search"])
    repo.add_bead("e.2", parent="e")
    plan = Plan(open_store(repo.project).load(), "e")
    assert [[bead.id for bead in each] for each in plan.rounds(Limits(2))] == [["e.2"]]
