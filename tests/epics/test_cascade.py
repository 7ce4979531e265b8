"""Whole epics, through the command and the service."""

import json
import random

import pytest

from gemba_tasks.beads.stores import open_store
from gemba_tasks.epics.progress import epic_progress
from tests.support.crew import Crew
from tests.support.github import GitHub
from tests.support.service import Service
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow


def statuses(repo):
    return {bead.id: bead.status for bead in open_store(repo.project).load().beads.values()}


def files_of(repo, branch):
    return set(repo.git("ls-tree", "--name-only", branch).split()) - {"README.md"}


def run_id(result):
    return result["flow_run_url"].rpartition("/")[2]


@pytest.mark.long
def test_thirty_beads_with_a_conflict_and_a_bead_that_never_passes(repo, crew, service):
    crew.hire("solo", max_parallel=1)
    repo.configure('[verify]\ncommand = "test ! -e broken"\nattempts = 2')
    repo.add_bead("e", issue_type="milestone")
    repo.add_bead("inner", issue_type="epic", parent="e")
    blockers = {"left": [], "right": [], "bad": [], "held": ["bad"], "held-too": ["held", "left"]}
    choose, good = random.Random(5), ["left", "right"]
    for number in range(25):
        blockers[f"b{number}"] = choose.sample(good, choose.randrange(3))
        good.append(f"b{number}")
    for bead, after in blockers.items():
        labels = ["agent:solo"] * bead.endswith(("0", "5"))
        parent = "inner" if bead.startswith("b1") else "e"
        priority = 0 if bead in ("left", "right") else 2
        repo.add_bead(bead, after=after, parent=parent, labels=labels, priority=priority)
    crew.instruct("bad", "touch broken")
    for side in ("left", "right"):
        resolve = "git merge epic/e; printf 'left\\nright\\n' > both"
        crew.instruct(side, f"if [ -e both ]; then {resolve}; else echo {side} > both; fi")
    crew.hold("left", "right")
    main = repo.git("rev-parse", "main")

    command = repo.start("--json", "dispatch", "e", "--limit", "4", "--wait")
    crew.await_start("left", "right")
    crew.release("left")
    crew.release("right")
    out, err = command.communicate(timeout=400)

    result = json.loads(out)
    assert command.returncode == 1, err
    assert (result["failed"], result["blocked"]) == (["bad"], ["held", "held-too"]), err
    assert set(result["done"]) == set(good)
    assert files_of(repo, result["branch"]) == {*good, "both"}
    assert repo.git("show", "epic/e:both") == "left\nright"
    assert crew.started().count("left") + crew.started().count("right") == 3
    assert crew.started().count("bad") == 2
    assert set(crew.started()) == {*good, "bad"}
    for bead in good:
        assert set(blockers[bead]) <= crew.saw(bead)
    assert 2 <= crew.most_at_once() <= 4
    assert crew.most_at_once("solo") == 1

    still_open = {bead for bead, status in statuses(repo).items() if status != "closed"}
    assert still_open == {"e", "bad", "held", "held-too"}
    assert [(each["bead"], each["kind"]) for each in repo.gemba("escalations")] == [
        ("bad", "check_failed")
    ]
    assert (repo.git("rev-parse", "HEAD"), repo.git("diff", "--stat")) == (main, "")
    [shown] = epic_progress(repo.project)
    assert [shown[key] for key in ("done", "failed", "blocked", "total")] == [27, 1, 2, 30]
    service.await_state(run_id(result), "FAILED")
    page = service.artifacts(run_id(result))["epic-progress-e"]
    assert "27 of 30 done" in page and crew.sessions("bad")[0].flow_run_id in page
    child = service.run(crew.sessions("b0")[0].flow_run_id)
    parent_task = service.api("GET", f"/task_runs/{child['parent_task_run_id']}")
    assert parent_task["flow_run_id"] == run_id(result)
    evidence = repo.gemba("evidence", "e")
    for bead in good[2:]:
        files = [item for item in evidence if (item["bead"], item["kind"]) == (bead, "file")]
        assert [item["summary"] for item in files] == ["1 file changed, 1 insertion(+)"]

    crew.instruct("bad", "rm broken")
    again = repo.gemba("dispatch", "e", "--wait")
    assert (len(again["done"]), again["failed"], again["blocked"]) == (30, [], [])
    assert set(statuses(repo).values()) == {"closed"}
    assert crew.started().count("b0") == 1
    service.await_state(run_id(again), "COMPLETED")
    triggers = [each["trigger"] for each in repo.gemba("checkpoint", "list", "--project")]
    assert (triggers.count("before-epic"), triggers.count("after-epic")) == (2, 2)


def test_changes_on_the_way_are_picked_up(repo, crew, service):
    repo.add_bead("e", issue_type="epic")
    repo.add_bead("alone", parent="e")
    repo.add_bead("choice", parent="e", issue_type="decision")
    repo.add_bead("chosen", parent="e", after=["choice"])
    repo.add_bead("cheat", parent="e")
    repo.add_bead("trusting", parent="e", after=["cheat"])
    repo.gemba("dispatch", "alone", "--wait")
    crew.hold("cheat")
    beads = open_store(repo.project)

    first = repo.gemba("dispatch", "e", env={"COLOUR": "teal"})
    assert (first["done"], first["running"]) == (["alone"], ["cheat"])
    crew.await_start("cheat")
    beads.close("cheat", "says its agent")
    text = beads.snapshot()

    def a_half_saved_file_is_noticed():
        repo.write({".beads/issues.jsonl": text + b'{"half": "sav'})
        return "not valid JSON" in service.logs(run_id(first))

    try:
        wait_for(a_half_saved_file_is_noticed, lambda: service.logs(run_id(first)))
    finally:  # Left broken, it would keep the shared service from ending its work.
        repo.write({".beads/issues.jsonl": text})
    crew.instruct("e.1", 'echo "$COLOUR" > colour')
    beads.add("Added late", parent="e")
    beads.close("choice", "decided")
    crew.await_start("chosen", "e.1")
    assert "trusting" not in crew.started()

    following = repo.start("--json", "dispatch", "e", "--wait")
    assert any("already running" in line for line in following.stderr)
    crew.release("cheat")
    assert run_id(json.loads(following.communicate(timeout=200)[0])) == run_id(first)
    assert following.returncode == 0
    assert files_of(repo, "epic/e") == {"alone", "chosen", "cheat", "trusting", "e.1", "colour"}
    assert repo.git("show", "epic/e:colour") == "teal"


def test_cancelling_an_epic_ends_its_children(repo, crew, service):
    repo.add_bead("e", issue_type="epic")
    for bead in "abc":
        repo.add_bead(bead, parent="e")
    crew.hold("a", "b")
    started = repo.gemba("dispatch", "e", "--limit", "2")
    crew.await_start("a", "b")

    service.set_state(run_id(started), "CANCELLING")
    service.await_state(run_id(started), "CANCELLED")
    for bead in "ab":
        [session] = crew.sessions(bead)
        assert session.state == "canceled"
        service.await_state(session.flow_run_id, "CANCELLED")
    assert set(statuses(repo).values()) == {"open"}
    assert crew.sessions("c") == []


def test_an_epic_waits_for_the_epic_that_blocks_it(repo, crew, service):
    repo.add_bead("first", issue_type="epic")
    repo.add_bead("second", issue_type="epic", after=["first"])
    repo.add_bead("a", parent="first")
    repo.add_bead("b", parent="first", after=["a"])
    repo.add_bead("c", parent="second")
    assert "blocked by first" in repo.refused("dispatch", "second")["message"]

    crew.hold("a")
    repo.gemba("dispatch", "first")
    second = repo.gemba("dispatch", "second")
    crew.release("a")
    service.await_state(run_id(second), "COMPLETED")
    assert files_of(repo, "epic/second") == set("abc")


def test_what_cannot_work_is_refused_before_anything_starts(repo, crew, service):
    repo.add_bead("empty", issue_type="epic")
    repo.add_bead("typo", issue_type="epic")
    repo.add_bead("a", parent="typo")
    repo.add_bead("b", parent="typo", after=["a"], labels=["agent:wroker"])
    assert repo.refused("dispatch", "empty")["code"] == "epic_empty"
    assert repo.refused("dispatch", "typo")["code"] == "unknown_agent"
    assert "cannot publish" in repo.refused("dispatch", "typo", "--publish")["message"]
    assert repo.git("branch", "--format=%(refname:short)") == "main"
    assert crew.sessions("a") == []


def test_a_finished_epic_is_published_as_one_pull_request(repo, crew, service, tmp_path):
    repo.add_bead("e", issue_type="epic")
    repo.add_bead("a", parent="e")
    with GitHub(tmp_path / "github") as github:
        github.host(repo)
        result = repo.gemba("dispatch", "e", "--wait", "--publish")
        assert len(github.pulls) == 1 and result["review_url"].endswith("/pull/1")
        assert github.commit_at("acme/app", "epic/e") == repo.git("rev-parse", "epic/e")
    for name in ("epic.started", "checkpoint.taken", "epic.completed"):
        wait_for(lambda name=name: service.events(f"gemba.{name}", repo.path), name)


def test_the_hosts_limit_holds_across_an_epic_and_a_lone_bead(repo, crew, service):
    repo.env["GEMBA_HOST__MAX_SESSIONS"] = "1"
    repo.add_bead("lone")
    repo.add_bead("e", issue_type="epic")
    repo.add_bead("a", parent="e")
    crew.hold("lone")
    repo.gemba("dispatch", "lone")
    started = repo.gemba("dispatch", "e")
    wait_for(lambda: any("waiting for a slot" in each.detail for each in crew.sessions("a")))
    crew.release("lone")
    service.await_state(run_id(started), "COMPLETED")
    assert (crew.started(), crew.most_at_once()) == (["lone", "a"], 1)


def test_a_restarted_service_carries_on_with_the_same_agents(bd_repo, tmp_path):
    repo, crew = bd_repo, Crew(bd_repo, tmp_path / "gates")
    epic = repo.create_bead("Epic", "--type=epic")
    first = repo.create_bead("First", f"--parent={epic}")
    second = repo.create_bead("Second", f"--parent={epic}", f"--deps={first}")
    crew.hold(first)
    with Service(tmp_path / "home") as service:
        repo.env |= service.env
        started = repo.gemba("dispatch", epic)
        crew.await_start(first)
        service.process("executor").kill()
        crew.release(first)
        service.await_state(run_id(started), "COMPLETED")
    assert crew.started() == [first, second]
    assert repo.bd_json("show", epic)[0]["status"] == "closed"
    assert {first, second} <= files_of(repo, started["branch"])
