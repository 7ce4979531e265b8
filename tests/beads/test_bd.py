import json
import os
import random
import socket

import pytest

from gemba_tasks.beads.stores import open_store
from gemba_tasks.core import caller
from gemba_tasks.core.errors import TransientError
from tests.support.repo import Repo

pytestmark = pytest.mark.slow


def generated_beads(seed, size):
    choose = random.Random(seed)
    statuses = ["open"] * 8 + ["closed"] * 5 + ["in_progress", "deferred", "blocked", "pinned"]
    types = ["task"] * 8 + ["bug", "epic", "epic", "decision", "gate", "molecule", "message"]
    kinds = ["blocks"] * 3 + ["parent-child"] * 3 + ["related", "waits-for", "conditional-blocks"]
    for number in range(size):
        bead = {"id": f"app-{number}", "title": f"Bead {number}", "priority": choose.randrange(5)}
        bead |= {"status": choose.choice(statuses), "issue_type": choose.choice(types)}
        bead |= {"created_at": "2025-01-01T00:00:00Z", "updated_at": "2025-01-01T00:00:00Z"}
        if bead["status"] == "closed":
            bead["closed_at"] = "2025-01-02T00:00:00Z"
        if choose.random() < 0.1:
            bead["defer_until"] = choose.choice(["2020-01-01T00:00:00Z", "2099-01-01T00:00:00Z"])
        if choose.random() < 0.03:
            bead["pinned"] = True
        earlier = choose.sample(range(number), min(number, choose.choice([0, 1, 1, 2])))
        bead["dependencies"] = [
            {"issue_id": bead["id"], "depends_on_id": f"app-{other}", "type": kind}
            for other, kind in zip(earlier, choose.sample(kinds, 2), strict=False)
        ]
        for edge in bead["dependencies"]:
            if edge["type"] == "waits-for" and choose.random() < 0.5:
                edge["metadata"] = '{"gate":"any-children"}'
        yield bead


def ids(beads):
    return {bead["id"] for bead in beads}


def test_ready_agrees_with_the_real_bd(bd_repo, tmp_path):
    beads = list(generated_beads(seed=1, size=300))
    plain = Repo.create(tmp_path / "plain")
    plain.write({".beads/issues.jsonl": "".join(json.dumps(bead) + "\n" for bead in beads)})
    bd_repo.bd("config", "set", "types.custom", "gate,molecule,message")
    bd_repo.bd("import", str(plain.path / ".beads/issues.jsonl"))

    expected = ids(bd_repo.bd_json("ready", "-n", "0"))
    ready = ids(bd_repo.gemba("beads", "ready"))
    assert len(ready) > 30
    assert ready == ids(plain.gemba("beads", "ready"))
    # Unlike later ones and Gemba, this bd leaves a bead deferred after its date,
    graph = open_store(plain.project).load()
    for bead in map(graph.get, ready - expected):
        assert (bead.status, bead.fields["defer_until"][:4]) == ("deferred", "2020")
    # and overlooks a blocked grandparent, and a parent that is deferred with no date.
    blocked = ids(bd_repo.bd_json("blocked"))
    for bead_id in expected - ready:
        shelved = [it for it in graph.parents(bead_id) if it.status == "deferred"]
        assert shelved or blocked & {bead.id for bead in graph.ancestors(bead_id)}


def test_a_bd_with_no_leases_and_no_other_projects_is_still_followed(bd_repo):
    bead_id = bd_repo.create_bead("Needs the API")
    bd_repo.bd("dep", "add", bead_id, "external:api:login")
    store = open_store(bd_repo.project)
    with caller.acting_for(os.environ | bd_repo.env):
        assert {bead.id for bead in store.load().ready()} == ids(bd_repo.bd_json("ready"))
        store.claim(bead_id, "ann")
        store.renew_claim(bead_id, "ann")
        assert store.load().get(bead_id).assignee == "ann"


def test_bd_is_asked_and_its_export_is_left_alone(bd_repo):
    stale = '{"id": "app-old", "title": "Only in a stale export"}\n'
    bd_repo.write({".beads/issues.jsonl": stale})
    added = bd_repo.gemba("beads", "add", "New", env={"BD_JSON_ENVELOPE": "1"})

    assert ids(bd_repo.gemba("beads", "list")) == {added["id"]}
    assert bd_repo.bd_json("show", added["id"])[0]["title"] == "New"
    assert (bd_repo.path / ".beads/issues.jsonl").read_text() == stale

    error = bd_repo.refused("beads", "list", env={"PATH": "/usr/bin:/bin"})
    assert error["code"] == "bd_missing"


def test_comments_reach_bd_and_a_deleted_bead_is_restored(bd_repo):
    bead_id = bd_repo.create_bead("Keep me")
    store = open_store(bd_repo.project)
    with caller.acting_for(os.environ | bd_repo.env):
        store.comment(bead_id, "--all is well")
        assert [each["text"] for each in bd_repo.bd_json("comments", bead_id)] == ["--all is well"]
        snapshot = store.snapshot()
        bd_repo.bd("delete", "--force", bead_id)
        assert store.state_changes(snapshot) == [(bead_id, "deleted", "open")]
        store.restore_states(snapshot)
        assert store.load().get(bead_id).title == "Keep me"


def test_a_database_that_is_down_is_a_passing_fault(bd_repo):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        down = {"BEADS_DOLT_SERVER_PORT": str(unheard.getsockname()[1])}
        with caller.acting_for(os.environ | bd_repo.env | down), pytest.raises(TransientError):
            open_store(bd_repo.project).load()
