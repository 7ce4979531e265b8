"""Starting points, with real git and no service."""

import pytest

from gemba_tasks.beads.stores import open_store
from gemba_tasks.core.errors import Refused
from gemba_tasks.ledger.trusted_beads import trusted_graph
from gemba_tasks.work.starting_point import starting_point
from tests.support.repo import Repo
from tests.support.sessions import force, stage_session


def work(repo, bead, files):
    """Commit files on the bead's branch, in a worktree of its own."""
    side = Repo(repo.path.with_name(bead))
    repo.git("worktree", "add", "-q", "-b", f"bead/{bead}", str(side.path), "main")
    side.commit(files, f"Do {bead}")
    return side


def start_of(repo, bead, epic=None):
    graph = open_store(repo.project).load()
    return starting_point(repo.project, graph, bead, base="main", epic_id=epic)


def files_in(repo, commit):
    return set(repo.git("ls-tree", "--name-only", commit).split()) - {"README.md"}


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


def test_a_blocker_counts_as_merged_however_the_lines_around_it_have_changed(repo):
    def lines(**changed):
        return {"f": "".join(f"{changed.get(name, name)}\n" for name in "abcdefg")}

    repo.commit(lines())
    repo.add_bead("a", status="closed")
    repo.add_bead("b", after=["a"])
    work(repo, "a", lines(b="the blocker's"))
    repo.commit(lines(d="nearby"))
    repo.git("merge", "--squash", "bead/a")
    repo.git("commit", "-m", "Squashed")
    assert repo.commit(lines(b="edited since", d="nearby")) == start_of(repo, "b")


def test_a_bead_that_its_own_agent_closed_still_blocks(repo):
    repo.add_bead("a", status="closed")
    repo.add_bead("b", after=["a"])
    session = stage_session(repo, "a")
    assert trusted_graph(repo.project).ready() == []
    force(session, accepted=True)
    assert [bead.id for bead in trusted_graph(repo.project).ready()] == ["b"]
