"""Starting points and landings, with real git and no service."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from gemba_tasks.agents.providers import provider_named
from gemba_tasks.beads.plan import Plan
from gemba_tasks.beads.stores import open_store
from gemba_tasks.core.errors import GembaError, Refused
from gemba_tasks.epics.cascade import Cascade, EpicOrder
from gemba_tasks.ledger import escalations, evidence
from gemba_tasks.ledger.profile import Profile
from gemba_tasks.ledger.sessions import create
from gemba_tasks.ledger.trusted_beads import trusted_graph
from gemba_tasks.work.landing import Landing, land
from gemba_tasks.work.starting_point import starting_point
from tests.support.repo import Repo
from tests.support.sessions import force
from tests.support.waiting import wait_for


def work(repo, bead, files):
    """Commit files on the bead's branch, in a worktree of its own."""
    side = Repo(repo.path.with_name(bead))
    repo.git("worktree", "add", "-q", "-b", f"bead/{bead}", str(side.path), "main")
    side.commit(files, f"Do {bead}")
    return side


def session_with(repo, bead, files):
    side = work(repo, bead, files)
    profile = Profile("sh", "sh", "generic")
    traits = provider_named(profile.provider).traits(profile)
    place = {"worktree": side.path, "branch": f"bead/{bead}", "base": "main", "base_commit": ""}
    names = {"bead": bead, "title": f"Do {bead}", "epic": "e"}
    return create(repo.project, profile=profile, traits=traits, keep=False, **place, **names)


def start_of(repo, bead, epic=None):
    graph = open_store(repo.project).load()
    return starting_point(repo.project, graph, bead, base="main", epic_id=epic)


def files_in(repo, commit):
    return set(repo.git("ls-tree", "--name-only", commit).split()) - {"README.md"}


def never(commit):
    raise AssertionError("the merge changed nothing, so the check should not run")


def test_a_lone_bead_starts_from_its_closed_blockers_branches(repo):
    for bead in "abc":
        repo.add_bead(bead, status="closed")
        work(repo, bead, {bead: bead})
    repo.add_bead("choice", status="closed", issue_type="decision", after=["b"])
    repo.add_bead("one", after=["a"])
    repo.add_bead("two", after=["a", "choice"])

    assert start_of(repo, "one") == repo.git("rev-parse", "bead/a")
    repo.commit({"newer": "on main"})
    assert files_in(repo, start_of(repo, "two")) == {"a", "b", "newer"}


def test_a_squashed_blocker_is_not_merged_again(repo):
    repo.add_bead("a", status="closed")
    repo.add_bead("b", after=["a"])
    work(repo, "a", {"a": "first\n"}).commit({"a": "second\n"})
    repo.git("merge", "--squash", "bead/a")
    repo.git("commit", "-m", "Squashed")
    assert repo.commit({"a": "third\n"}) == start_of(repo, "b")


def test_blockers_in_conflict_are_refused_with_the_file(repo):
    for bead in "ab":
        repo.add_bead(bead, status="closed")
        work(repo, bead, {"both": bead})
    repo.add_bead("c", after=["a", "b"])
    with pytest.raises(Refused, match=r"bead/b .* conflict in both"):
        start_of(repo, "c")


def test_a_bead_of_an_epic_gets_outside_blockers_but_no_unverified_work(repo):
    repo.add_bead("e", issue_type="epic", after=["outside"])
    repo.add_bead("outside", status="closed")
    repo.add_bead("given-up", status="closed", parent="e")
    repo.add_bead("next", parent="e", after=["given-up"])
    work(repo, "outside", {"outside": ""})
    work(repo, "given-up", {"broken": ""})
    assert files_in(repo, start_of(repo, "next", epic="e")) == {"outside"}


def test_the_epic_moves_only_once_the_merged_result_passes(repo):
    first, second = (session_with(repo, bead, {bead: bead}) for bead in "ab")
    main = repo.git("rev-parse", "main")
    assert land(repo.project, first, never) == Landing(merged=True)

    def check(verdict):
        assert (second.worktree / "a").exists()
        assert files_in(repo, "epic/e") == {"a"}
        return verdict

    assert land(repo.project, second, lambda _: check(False)) == Landing(merged=False)
    # As after a crash: the worktree already holds the merge, which has yet to pass.
    assert land(repo.project, second, lambda _: check(False)) == Landing(merged=False)
    assert land(repo.project, second, lambda _: check(True)).merged
    assert land(repo.project, second, never).merged

    log = repo.git("log", "--first-parent", "--format=%s", "main..epic/e")
    assert log.splitlines() == ["Merge bead/b: Do b", "Merge bead/a: Do a"]
    assert (repo.git("rev-parse", "HEAD"), repo.git("status", "--short")) == (main, "")


def test_simultaneous_landings_lose_nothing(repo):
    sessions = [session_with(repo, bead, {bead: bead}) for bead in "abcd"]
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda each: land(repo.project, each, lambda _: True).merged, sessions))
    assert files_in(repo, "epic/e") == set("abcd")


def test_a_conflict_goes_back_until_its_markers_are_gone(repo):
    first, second = (session_with(repo, bead, {"both": f"{bead}\n"}) for bead in "ab")
    side = Repo(second.worktree)
    land(repo.project, first, never)

    assert "both\nRun `git merge epic/e`" in land(repo.project, second, never).conflict
    assert side.git("status", "--short") == ""
    side.git("merge", "epic/e", check=False)
    side.git("commit", "-am", "Left unresolved")
    assert "markers from a merge are still in: both" in land(repo.project, second, never).conflict
    side.commit({"both": "a\nb\n"})
    assert land(repo.project, second, never).merged
    assert repo.git("show", "epic/e:both") == "a\nb"


def test_evidence_has_a_beads_own_work_whatever_was_merged_into_it(repo):
    files = {"a": {"a": "", "both": "a\n"}, "b": {"b": ""}, "c": {"both": "c\n"}, "d": {"d": ""}}
    repo.git("branch", "epic/e")
    start = {"base": "epic/e", "base_commit": repo.git("rev-parse", "main")}
    a, b, c, d = (force(session_with(repo, *each), **start) for each in files.items())

    def recorded(session):
        evidence.record_commits(session)
        items = evidence.evidence_of(session)
        [table] = (item["detail"] for item in items if item["kind"] == "file")
        subjects = [item["summary"][18:] for item in items if item["kind"] == "commit"]
        return subjects, [line.split()[0] for line in table.splitlines()[:-1]]

    for session in (a, b):
        land(repo.project, session, lambda _: True)
    Repo(c.worktree).git("merge", "-X", "ours", "--no-edit", "epic/e")
    land(repo.project, c, lambda _: True)
    assert not land(repo.project, d, lambda _: False).merged

    assert [recorded(session) for session in (a, b, c, d)] == [
        ([f"Do {bead}"], list(own)) for bead, own in files.items()
    ]


def test_uncommitted_work_in_the_way_of_a_merge_is_kept(repo):
    first, second = (session_with(repo, bead, {bead: bead}) for bead in "ab")
    land(repo.project, first, never)
    (second.worktree / "a").write_text("mine")
    assert "overwritten" in land(repo.project, second, never).conflict
    assert (second.worktree / "a").read_text() == "mine"


def test_a_landing_waits_while_the_user_has_the_epic_checked_out(repo):
    session = session_with(repo, "a", {"a": "a"})
    repo.git("switch", "-c", "epic/e")
    with ThreadPoolExecutor(1) as pool:
        landing = pool.submit(land, repo.project, session, lambda _: True)
        try:
            [asked] = wait_for(lambda: escalations.open_escalations(repo.project))
            assert "git switch --detach" in asked.prompt
            assert files_in(repo, "epic/e") == set()
            repo.commit({"mine": "the user's"})
        finally:
            repo.git("switch", "--detach")
    assert landing.result().merged
    assert files_in(repo, "epic/e") == {"a", "mine"}
    assert escalations.open_escalations(repo.project) == []


def test_a_lone_beads_work_reaches_its_epic_after_a_passing_fault(repo):
    repo.add_bead("e", issue_type="epic")
    repo.add_bead("a", parent="e", status="closed")
    force(session_with(repo, "a", {"a": "a"}), epic=None, accepted=True, ended_at=1)
    repo.git("branch", "epic/e")
    repo.write({".git/refs/heads/epic/e.lock": ""})
    run = Cascade(repo.project, EpicOrder("e"), "main", Plan(trusted_graph(repo.project), "e"))
    with pytest.raises(GembaError, match=r"e\.lock"):
        run.look()
    (repo.path / ".git/refs/heads/epic/e.lock").unlink()
    run.look()
    assert files_in(repo, "epic/e") == {"a"}


def test_a_bead_that_its_own_agent_closed_still_blocks(repo):
    repo.add_bead("a", status="closed")
    repo.add_bead("b", after=["a"])
    session = session_with(repo, "a", {"a": "a"})
    assert trusted_graph(repo.project).ready() == []
    force(session, accepted=True)
    assert [bead.id for bead in trusted_graph(repo.project).ready()] == ["b"]
