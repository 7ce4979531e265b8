"""Branches, tags, the stash and git's own folders."""

import os
import shutil

import pytest

from gemba_tasks.checkpoints.capture import checkpoint_project, forget_worktree
from gemba_tasks.checkpoints.health import verify
from gemba_tasks.checkpoints.retention import prune
from gemba_tasks.checkpoints.store import open_store
from gemba_tasks.rollback.restore import confirm_restore
from gemba_tasks.rollback.wording import describe_plan
from tests.checkpoints.helpers import (
    actions,
    bead_worktree,
    collect_garbage,
    contents,
    failure,
    index_of,
    plan,
    refs_of,
    restore,
    take,
)
from tests.support import tools
from tests.support.kinds import add_submodule
from tests.support.repo import Repo


def take_all(repo):
    return checkpoint_project(repo.project, trigger="manual")


def add_refs(repo):
    repo.git("switch", "-qc", "mine")
    repo.commit({"only-on-mine": "1"})
    repo.git("tag", "-am", "A release", "v1")
    repo.git("switch", "-q", "main")
    for text in ("first", "second"):
        repo.write({"README.md": text})
        repo.git("stash", "push", "-qm", text)


def delete_refs(repo):
    repo.git("branch", "-qD", "mine")
    repo.git("tag", "-d", "v1")
    repo.git("stash", "clear")
    collect_garbage(repo)


@pytest.mark.parametrize("kind", ["sha1", "sha256", "shallow", "partial", "bare"])
def test_deleted_refs_come_back_after_garbage_collection_and_go_with_undo(tmp_path, kind):
    origin = Repo(tmp_path / "origin")
    origin.path.mkdir()
    origin.git("init", "-qb", "main", f"--object-format={'sha256' if kind == 'sha256' else 'sha1'}")
    origin.git("config", "uploadpack.allowFilter", "true")
    origin.commit({"README.md": "old"})
    origin.commit({"README.md": "new"})
    options = {"shallow": ["--depth=1"], "partial": ["--filter=blob:none"], "bare": ["--bare"]}
    place = tmp_path / "a:pp" / (".bare" if kind == "bare" else "")
    origin.git("clone", "-q", *options.get(kind, ()), origin.path.as_uri(), place)
    repo = Repo(place.parent / "main" if kind == "bare" else place)
    if kind == "bare":
        Repo(place).git("worktree", "add", "-q", repo.path, "main")
    add_refs(repo)
    saved, before = refs_of(repo), take_all(repo)
    delete_refs(repo)
    repo.git("branch", "made-since")
    later = refs_of(repo)
    prune(repo.project)
    assert verify(repo.project)["ok"]
    planned = restore(repo, before, whole_project=True)
    assert (actions(planned), planned["counts"]["refs"]) == ({}, 4)
    assert all(
        name in describe_plan(planned) for name in ("mine", "tags/v1", "first", "made-since")
    )
    assert set(refs_of(repo)) == {*saved, *later}
    repo.git("fsck")
    restore(repo, "undo")
    assert refs_of(repo) == later


def test_so_they_do_in_a_reftable_repository(tmp_path, monkeypatch):
    newer = os.path.dirname(tools.new_git())
    monkeypatch.setenv("PATH", f"{newer}{os.pathsep}{os.environ['PATH']}")
    repo = Repo(tmp_path)
    repo.git("init", "-qb", "main", "--ref-format=reftable")
    repo.commit({"README.md": "1"})
    add_refs(repo)
    saved, before = refs_of(repo), take_all(repo)
    for wreck in (lambda: delete_refs(repo), lambda: shutil.rmtree(repo.path / ".git")):
        wreck()
        restore(repo, before, whole_project=True)
        assert refs_of(repo) == saved


def test_a_branch_of_the_users_moves_only_with_head_and_never_over_a_pushed_commit(repo):
    add_refs(repo)
    repo.git("branch", "pushed")
    saved, before = repo.git("rev-parse", "mine"), take_all(repo)
    tip = repo.git("commit-tree", "-m", "Later", "-p", "main", "main^{tree}")
    for name in ("refs/heads/pushed", "refs/remotes/origin/pushed"):
        repo.git("update-ref", name, tip)
    repo.git("branch", "-f", "mine", "main")
    repo.git("tag", "-d", "v1")
    collect_garbage(repo)
    planned = plan(repo, before, whole_project=True)
    assert all("--head" in each["reason"] for each in planned["refs_untouched"])
    assert [each["ref"] for each in planned["refs"]] == ["refs/tags/v1"]
    (kept,) = restore(repo, before, whole_project=True, head=True)["refs_untouched"]
    assert "pushed commit" in kept["reason"]
    assert repo.git("rev-parse", "mine", "pushed").split() == [saved, tip]
    restore(repo, "undo")
    assert repo.git("rev-parse", "mine") == repo.git("rev-parse", "main")


def test_a_plan_is_void_once_one_of_its_refs_has_changed(repo):
    add_refs(repo)
    before = take_all(repo)
    delete_refs(repo)
    nonce = plan(repo, before, whole_project=True)["nonce"]
    repo.git("branch", "mine")
    later = refs_of(repo)
    assert failure(confirm_restore, repo.project, nonce).exit_status == 3
    assert refs_of(repo) == later


def test_a_deleted_git_folder_is_made_again_with_its_worktrees(repo):
    add_refs(repo)
    repo.git("remote", "add", "origin", "../elsewhere")
    bead = bead_worktree(repo)
    bead.commit({"work": "1"})
    for each in (repo, bead):
        each.write({"staged": "1"})
        each.git("add", "staged")

    def state():
        places = [(index_of(e), e.git("status", "-sb"), contents(e.path)) for e in (repo, bead)]
        return refs_of(repo), repo.git("remote", "-v"), places

    saved, before = state(), take_all(repo)
    shutil.rmtree(repo.path / ".git")
    restore(repo, before, whole_project=True)
    assert state() == saved
    repo.git("fsck")
    restore(repo, "undo")
    assert state() == saved


def test_a_repository_that_is_made_again_works_without_its_submodules_history(repo, tmp_path):
    add_submodule(repo, Repo.create(tmp_path / "tiles"), "tiles")
    before = take_all(repo)
    shutil.rmtree(repo.path / ".git")
    assert "submodule tiles" in describe_plan(restore(repo, before, whole_project=True))
    assert repo.git("status", "--porcelain") == "" and (repo.path / "tiles/README.md").exists()


def test_an_epic_that_the_ledger_has_lost_goes_back_with_its_beads_branches(repo):
    repo.add_bead("e", issue_type="epic")
    repo.add_bead("a", parent="e")
    repo.git("branch", "epic/e")
    saved, before = refs_of(repo), take_all(repo)
    work = repo.git("commit-tree", "-p", "HEAD", "-m", "Do a", "HEAD^{tree}")
    for branch in ("bead/a", "epic/e"):
        repo.git("branch", "-f", branch, work)
    restore(repo, before, whole_project=True)
    assert refs_of(repo) == saved


def test_a_removed_worktree_comes_back_from_its_last_checkpoint(repo):
    bead = bead_worktree(repo)
    last = take(repo, worktree=bead.path)
    repo.git("worktree", "remove", bead.path)
    assert "Nothing differs" not in describe_plan(restore(repo, last, worktree=bead.path))
    assert (bead.path / "README.md").exists()


def test_the_main_checkouts_own_checkpoint_says_how_to_get_its_branches(repo):
    add_refs(repo)
    saved, before = refs_of(repo), take(repo)
    delete_refs(repo)
    assert f"gemba rollback {before.id} --project" in describe_plan(plan(repo, before))
    restore(repo, before, whole_project=True)
    assert refs_of(repo) == saved


def test_history_is_shared_with_the_repository_also_after_it_is_repacked(repo):
    def own_size():
        packs = open_store(repo.project).packs.iterdir()
        return sum(file.stat().st_size for file in packs if file.stat().st_nlink == 1)

    repo.commit({"old": os.urandom(2 * 2**20)})
    repo.commit({"old": "replaced"})
    repo.git("gc", "-q")
    take_all(repo)
    assert own_size() < 100_000
    repo.commit({"new": "1"})
    repo.git("gc", "-q")
    prune(repo.project)
    assert own_size() < 100_000
    shutil.rmtree(repo.path / ".git")
    prune(repo.project)
    assert verify(repo.project)["ok"]


@pytest.mark.parametrize("branch_deleted", [False, True])
def test_a_worktree_that_was_removed_after_landing_can_be_rolled_back(repo, branch_deleted):
    bead = bead_worktree(repo)
    saved, start = contents(bead.path), take(repo, worktree=bead.path)
    tip = bead.commit({"work": "1"})
    take(repo, worktree=bead.path)
    take(repo)
    repo.git("worktree", "remove", bead.path)
    forget_worktree(repo.project, bead.path)
    if branch_deleted:
        repo.git("branch", "-qD", "bead/app-1")
        collect_garbage(repo)
    planned = plan(repo, start, worktree=bead.path, head=True)
    assert (actions(planned), bead.path.exists()) == ({"work": "delete"}, False)
    confirm_restore(repo.project, planned["nonce"])
    assert (contents(bead.path), bead.git("status", "-sb")) == (saved, "## bead/app-1")
    restore(repo, "undo", worktree=bead.path)
    assert (bead.git("rev-parse", "HEAD"), bead.git("status", "-s")) == (tip, "")
