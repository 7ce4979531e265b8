"""What the git remote decides between hosts. No server is needed for it."""

import time
from dataclasses import replace

import pytest
import yaml

from gemba_tasks.beads.stores import open_store
from gemba_tasks.core.errors import GembaError, Refused
from gemba_tasks.core.settings import load_settings
from gemba_tasks.hosts import pool, tickets
from gemba_tasks.hosts.remote_epic import (
    fetch_epic,
    gather_epic,
    remote_of,
    repository_name,
    share_epic,
)
from gemba_tasks.hosts.remote_owner import RemoteOwner
from gemba_tasks.ledger import budgets, placements
from gemba_tasks.ledger.landings import Landing
from gemba_tasks.ledger.lease import Lease
from gemba_tasks.ledger.sessions import reload
from gemba_tasks.scm.remotes import Remote
from tests.hosts.fleet import clone_of, make_remote
from tests.support import tools
from tests.support.sessions import stage_session


@pytest.fixture
def origin(repo, tmp_path):
    return make_remote(repo, tmp_path / "app.git")


@pytest.fixture
def clone(origin, tmp_path):
    return clone_of(origin, tmp_path / "beta/app")


def at(repo):
    return repo.project, remote_of(repo.project)


def offer(repo, bead):
    repo.git("branch", "epic/e", check=False)
    start = share_epic(*at(repo), "e")
    ticket = tickets.Ticket(tickets.new_id(), bead, "e", "beta", start, None, None, 60, [])
    assert tickets.offer(*at(repo), ticket, new_code=False)
    return ticket


def holder(clone, ticket):
    return stage_session(clone, ticket.bead, epic="e", ticket=ticket.id)


def tip_for(session):
    return RemoteOwner(session).epic_tip()


def land(old, *stack):
    """Land pairs of a session and its commit, each on top of the one before."""
    below = [old, *(commit for _, commit in stack)]
    steps = [
        (session, Landing("e", session.bead, session.id, onto, commit))
        for onto, (session, commit) in zip(below, stack, strict=False)
    ]
    return RemoteOwner(stack[0][0]).move_epic(old, steps, lambda: True, lambda: None)


def test_of_two_changes_to_a_ticket_only_the_first_counts(repo, clone):
    first = offer(repo, "a")
    assert not tickets.offer(*at(clone), replace(first, id="t-other"), new_code=False)
    lead_saw, host_saw = tickets.read(*at(repo), "a"), tickets.read(*at(clone), "a")
    assert tickets.mark(*at(clone), host_saw, "taken")
    assert not tickets.mark(*at(repo), lead_saw, "withdrawn")
    assert tickets.read(*at(repo), "a").state == "taken"


def test_a_batch_lands_with_all_of_its_tickets_or_not_at_all(repo, origin, clone):
    a, b, c = (holder(clone, offer(repo, bead)) for bead in "abc")
    tip, stale = tip_for(a), [tickets.read(*at(clone), bead) for bead in "ac"]
    stack = [(each, clone.commit({each.bead: ""})) for each in (a, b, c)]
    assert tickets.mark(*at(repo), tickets.read(*at(repo), "c"), "withdrawn")
    assert not tickets.mark_landed(*at(clone), stale, "refs/heads/epic/e", tip, stack[2][1])
    assert not land(tip, *stack)
    assert "no longer this host's" in reload(c).detail and not reload(a).outcome
    assert origin.git("rev-parse", "epic/e") == tip and not RemoteOwner(a).has_landed()

    assert land(tip, *stack[:2]) and RemoteOwner(a).has_landed()
    landed = tickets.read(*at(repo), "b")
    assert (landed.state, landed.onto, landed.head) == ("landed", stack[0][1], stack[1][1])


def test_a_landing_on_a_tip_that_has_moved_changes_nothing(repo, origin, clone):
    slow, quick = holder(clone, offer(repo, "a")), holder(repo, offer(repo, "b"))
    assert (tip := tip_for(slow)) == tip_for(quick)
    theirs = repo.commit({"b": "first"})
    assert land(tip, (quick, theirs))
    assert not land(tip, (slow, clone.commit({"a": "second"})))
    assert tickets.read(*at(clone), "a").state == "offered"
    # The agent is told to merge the local branch.
    assert tip_for(slow) == theirs == origin.git("rev-parse", "epic/e")
    assert clone.git("rev-parse", "epic/e") == theirs


def test_what_only_the_lead_has_of_the_epic_is_merged_with_the_rest(repo, origin, clone):
    session = holder(clone, offer(repo, "a"))
    assert land(tip_for(session), (session, clone.commit({"a": "there"})))
    repo.git("branch", "-f", "epic/e", repo.commit({"lone": "here"}))
    repo.git("switch", "-q", "epic/e")
    with pytest.raises(Refused, match="is checked out"):
        gather_epic(repo.project, "e")
    repo.git("switch", "-q", "main")
    gather_epic(repo.project, "e")
    assert repo.git("rev-parse", "epic/e") == fetch_epic(*at(clone), "e")
    assert origin.git("ls-tree", "--name-only", "epic/e").split() == ["README.md", "a", "lone"]


def test_a_push_that_the_users_hook_refuses_is_an_error_and_no_race(repo, origin):
    repo.write({".git/hooks/pre-push": "#!/bin/sh\necho found a key >&2; exit 1\n"})
    (repo.path / ".git/hooks/pre-push").chmod(0o755)
    with pytest.raises(GembaError, match="found a key"):
        offer(repo, "a")
    assert origin.git("for-each-ref", "--format=%(refname)") == "refs/heads/main"


def test_a_ticket_carries_the_task_and_no_other_field_or_bead(repo):
    repo.add_bead("e", "Paint", issue_type="epic")
    repo.add_bead("x", "Unrelated", status="closed")
    repo.add_bead("a", parent="e", after=["x"], labels=["agent:codex"], owner="someone")
    graph = open_store(repo.project).load()
    task = tickets.task_of(graph, graph.get("a"), ["Less blue."])
    assert "someone" not in str(task) and "Unrelated" not in str(task)
    there = tickets.Ticket("t", "a", "e", "beta", "", None, None, 60, task).graph()
    bead = there.require_dispatchable("a")
    assert (bead.agent, bead.notes) == ("codex", "Less blue.")
    assert [each.title for each in there.ancestors("a")] == ["Paint"]


@pytest.mark.parametrize(
    "url",
    [
        "https://token:secret@example.com/Acme/app.git",
        "git@example.com:acme/app",
        "ssh://git@example.com:2222/srv/acme/app.git/",
        "/srv/acme/app/.git",
    ],
)
def test_clones_are_matched_however_the_address_is_written(url):
    assert repository_name(Remote("origin", (url, url))) == "acme/app"


def test_a_lease_lapses_with_time_and_when_the_clock_goes_back(repo):
    lease = Lease(repo.project, "t")
    assert not lease.holds()
    for age, holds in ((0, True), (700, False), (-700, False)):
        lease.extend(time.time() - age, 600)
        assert lease.holds() == holds


def test_an_epics_budget_counts_what_other_hosts_used(repo):
    repo.configure("[budget.epic]\nturns = 5")
    for bead, turns in (("a", 2), ("b", 3)):
        assert not budgets.spent(repo.project, "e", "e", load_settings(repo.project), starting=True)
        about = {"epic": "e", "bead": bead, "host": "beta", "lease_seconds": 60, "session": bead}
        placements.add(repo.project, bead, receipt=f'{{"used": {{"turns": {turns}}}}}', **about)
    spent = budgets.spent(repo.project, "e", "e", load_settings(repo.project), starting=True)
    assert str(spent) == "epic e has used 5 of its 5 turns"


def test_a_worker_without_a_pool_or_a_remote_is_refused(repo):
    assert repo.run("worker", status=3).stderr.startswith("gemba: several hosts need both")
    settings = {
        "GEMBA_PREFECT__API_URL": "http://127.0.0.1:1/api",
        "GEMBA_PREFECT__WORK_POOL": "gemba",
        "GEMBA_HOST__PROJECTS": f'["{repo.path}"]',
    }
    assert "has no git remote" in repo.run("worker", status=3, env=settings).stderr


def test_a_run_for_another_host_is_refused(monkeypatch):
    monkeypatch.setenv("GEMBA_HOST__NAME", "beta")
    pool.require_own_run(["host:mine", "gemba-host:beta"])
    with pytest.raises(Refused, match="is for the host alpha, and was taken by beta"):
        pool.require_own_run(["gemba-host:alpha"])


def test_prefect_yaml_has_every_flow():
    manifest = yaml.safe_load((tools.CHECKOUT / "deployments/prefect.yaml").read_text())
    flows = {path.stem for path in (tools.CHECKOUT / "flows").glob("[a-z]*.py")}
    listed = {each["entrypoint"] for each in manifest["deployments"]}
    assert listed == {f"gemba_flows.{name}.{name}" for name in flows}
