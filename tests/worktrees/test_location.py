import shutil

import pytest

from tests.support import kinds
from tests.support.repo import Repo


@pytest.mark.slow
@pytest.mark.usefixtures("service")
@pytest.mark.parametrize("destination", ["home/renamed", "elsewhere/app"])
def test_a_project_that_was_moved_finds_its_history_and_its_worktrees(tmp_path, destination):
    repo = Repo.create(tmp_path / "home/app")
    repo.git("worktree", "add", "-q", "-b", "bead/b", "../app.worktrees/bead-b")
    repo.write({"notes": "first", "../app.worktrees/bead-b/draft": "first"})
    repo.gemba("checkpoint", "create", "--project", "--label", "before")
    moved = Repo(tmp_path / destination)
    if moved.path.parent.exists():
        repo.path.rename(moved.path)
    else:
        repo.path.parent.rename(moved.path.parent)
    side = Repo(moved.path.parent / "app.worktrees/bead-b")
    moved.write({"notes": "second"})
    side.write({"draft": "second"})

    plan = moved.gemba("rollback", "before", "--project")
    moved.gemba("rollback", "--confirm", plan["nonce"])
    assert (moved.path / "notes").read_text() == (side.path / "draft").read_text() == "first"
    assert side.git("branch", "--show-current") == "bead/b"
    assert Repo.create(repo.path).gemba("checkpoint", "list") == []


def test_neither_a_copy_nor_another_clone_takes_the_history(repo, tmp_path):
    repo.gemba("beads", "add", "Known")
    shutil.copytree(repo.path, tmp_path / "copy")
    repo.git("clone", "-q", ".", "../clone")
    key = repo.project.key
    Repo(tmp_path / "copy").gemba("status")
    repo.path.rename(tmp_path / "renamed")
    for name in ("clone", "renamed"):
        Repo(tmp_path / name).gemba("status")
    keys = [Repo(tmp_path / name).project.key == key for name in ("copy", "clone", "renamed")]
    assert keys == [False, False, True]


def test_a_monorepo_has_one_tracker_which_may_be_in_a_subfolder(tmp_path):
    api = kinds.monorepo(tmp_path).repo
    top, web = Repo(tmp_path / "app"), Repo(tmp_path / "app/web")
    api.add_bead("api-1")
    for place in (top, api):
        assert [bead["id"] for bead in place.gemba("beads", "list")] == ["api-1"]
    top.gemba("beads", "add", "More")
    assert not (top.path / ".beads").exists()

    web.write({".beads/issues.jsonl": ""})
    assert web.refused("beads", "list")["code"] == "second_tracker"
