"""Filling a worktree, in each kind of repository, with no service."""

import pytest

from gemba_tasks.scm.branches import lag_behind_upstream
from gemba_tasks.scm.layout import find_project
from gemba_tasks.scm.submodules import save_commit, unpushed_pointer
from gemba_tasks.scm.worktrees import add_worktree, all_checkouts
from gemba_tasks.worktrees.checkout import fill_checkout
from tests.support import kinds
from tests.support.kinds import passes
from tests.support.repo import Repo


def filled(repo, name="side"):
    side = repo.path.parent / name
    add_worktree(repo.project, side, None, "main")
    fill_checkout(repo.project, side)
    return Repo(side)


@pytest.mark.parametrize(
    "make",
    [kinds.submodules, kinds.git_crypt, kinds.own_filter, kinds.lfs, kinds.sparse_and_partial],
)
def test_a_checkout_is_as_its_owner_has_it_at_any_commit(make, tmp_path):
    kind = make(tmp_path)
    side = filled(kind.repo)
    assert passes(side.path, kind.has) and side.git("status", "--porcelain") == ""

    later = kind.repo.commit({"README.md": "Later\n"})
    assert passes(side.path, "git ls-files -z --recurse-submodules | xargs -0 rm -f")
    fill_checkout(kind.repo.project, side.path, commit=later)
    assert passes(side.path, kind.has) and side.git("status", "--porcelain") == ""
    assert side.git("rev-parse", "HEAD") == later


def test_a_filter_in_the_commit_cannot_write_the_main_checkout(tmp_path, monkeypatch):
    monkeypatch.setenv("GEMBA_SANDBOX__ENABLED", "true")
    kind = kinds.own_filter(tmp_path)
    kind.repo.commit({"flip.sh": f"touch {kind.repo.path}/escaped; tr a-z n-za-m\n"})
    (kind.repo.path / "escaped").unlink(missing_ok=True)
    assert passes(filled(kind.repo).path, kind.has)
    assert not (kind.repo.path / "escaped").exists()


def test_a_submodule_follows_a_merge_unless_the_agent_has_moved_it(tmp_path):
    repo = kinds.submodules(tmp_path).repo
    idle, busy = filled(repo, "idle"), filled(repo, "busy")
    own = Repo(busy.path / "ext/tiles").commit({"colour": "green\n"})
    theirs = Repo(repo.path / "ext/tiles").commit({"colour": "blue\n"})
    repo.git("commit", "-qam", "Take blue")
    for side, expected in ((idle, theirs), (busy, own)):
        side.git("merge", "-q", "main")
        fill_checkout(repo.project, side.path)
        assert side.git("-C", "ext/tiles", "rev-parse", "HEAD") == expected


def test_a_submodule_that_the_owner_left_empty_stays_empty(tmp_path):
    repo = kinds.submodules(tmp_path).repo
    repo.git("submodule", "-q", "deinit", "--force", "--all")
    assert list((filled(repo).path / "ext/tiles").iterdir()) == []


def test_a_pointer_is_published_only_once_a_remote_has_its_commit(repo, tmp_path):
    kinds.add_submodule(repo, Repo.create(tmp_path / "tiles"), "tiles")
    assert unpushed_pointer(repo.project, "main") is None
    side = filled(repo)
    commit = Repo(side.path / "tiles").commit({"colour": "blue\n"})
    side.git("commit", "-qam", "Take blue")
    save_commit(repo.project, side.path, "tiles", commit)
    repo.git("-C", "tiles", "gc", "-q", "--prune=now")

    refusal = unpushed_pointer(repo.project, side.git("rev-parse", "HEAD"))
    assert f"tiles is set to {commit[:12]}" in refusal.message
    assert passes(repo.path, refusal.fix.splitlines()[0].partition(":  ")[2])
    assert unpushed_pointer(repo.project, side.git("rev-parse", "HEAD")) is None


def test_beside_a_bare_repository_the_default_branch_has_the_main_checkout(tmp_path):
    main = kinds.bare(tmp_path).repo
    shop = main.path.parent
    for folder in (shop, shop / ".bare", shop / "feature", main.path):
        assert find_project(folder) == main.project
    assert [each.path for each in all_checkouts(main.project)] == [main.path, shop / "feature"]
    main.git("switch", "-qc", "other")
    assert find_project(shop / "feature") == main.project


def test_a_branch_that_is_behind_its_fetched_upstream_is_pointed_out(repo, tmp_path):
    repo.git("clone", "-q", ".", "../clone")
    clone = Repo(tmp_path / "clone")
    repo.commit({"later": ""})
    assert lag_behind_upstream(clone.project, "main") is None
    clone.git("fetch", "-q")
    assert "main is 1 commit behind origin/main" in lag_behind_upstream(clone.project, "main")
