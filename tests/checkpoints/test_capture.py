import base64
import os
import shutil

import pytest

from gemba_tasks.checkpoints import objects, packs
from gemba_tasks.checkpoints.capture import checkpoint_project, forget_worktree
from gemba_tasks.checkpoints.compare import changed_files, diff_text
from gemba_tasks.checkpoints.health import verify
from gemba_tasks.checkpoints.retention import prune
from gemba_tasks.checkpoints.store import open_store
from gemba_tasks.checkpoints.writer import export
from tests.checkpoints.helpers import (
    actions,
    await_tidying,
    bead_worktree,
    contents,
    failure,
    index_of,
    restore,
    take,
)
from tests.support.repo import Repo


def test_capture_changes_nothing_in_the_repository(repo):
    def everything():
        times = {path: path.lstat().st_mtime_ns for path in repo.path.rglob("*")}
        return contents(repo.path, skip=()), times

    repo.git("update-index", "--split-index")
    repo.write({"README.md": "staged", "untracked": "x"})
    repo.git("add", "README.md")
    before = everything()
    assert checkpoint_project(repo.project, trigger="manual").skipped == []
    assert everything() == before


def test_checkpoints_outlive_the_repository(repo):
    repo.commit({"src/main.py": "committed"})
    repo.write({"notes": "untracked"})
    saved, before = contents(repo.path), take(repo)
    shutil.rmtree(repo.path / ".git")
    shutil.rmtree(repo.path / "src")
    assert verify(repo.project)["ok"]
    restore(repo, before)
    assert contents(repo.path) == saved


def test_a_deleted_worktree_comes_back_as_a_working_one(repo):
    bead = bead_worktree(repo)
    bead.write({"work": "unsaved"})
    bead.git("add", "work")
    saved, before = contents(bead.path), take(repo, worktree=bead.path)
    shutil.rmtree(bead.path)
    restore(repo, before, worktree=bead.path)
    assert (contents(bead.path), bead.git("status", "--short")) == (saved, "A  work")


def test_a_checkpoint_of_a_removed_worktree_and_branch_can_be_exported(repo, tmp_path):
    bead = bead_worktree(repo)
    bead.commit({"work": "only on this branch"})
    saved, before = contents(bead.path), take(repo, worktree=bead.path)
    repo.git("worktree", "remove", bead.path)
    forget_worktree(repo.project, bead.path)
    repo.git("branch", "-D", "bead/app-1")
    repo.git("gc", "-q", "--prune=now")
    export(repo.project, before.parts[0], tmp_path / "out")
    assert contents(tmp_path / "out") == saved
    assert failure(export, repo.project, before.parts[0], tmp_path / "out").code == "not_empty"


def test_ignored_files_are_saved_only_if_tracked_or_named_by_worktreeinclude(repo, tmp_path):
    repo.commit({"build/tracked": "1"})
    repo.write({".gitignore": ".env\nbuild/\n", ".worktreeinclude": "\ufeff.env\r\n"})
    repo.write({".env": "1", "build/deep/.env": "2", "build/out": "3", "backup~": "4"})
    (tmp_path / "global").write_text("*~\n")
    repo.git("config", "core.excludesFile", tmp_path / "global")
    before = take(repo)
    export(repo.project, before.parts[0], tmp_path / "out")
    assert contents(repo.path).keys() - contents(tmp_path / "out") == {"build/out", "backup~"}
    repo.write({".env": "wrecked", "later/.env": "ignored, so never deleted"})
    assert actions(restore(repo, before)) == {".env": "modify"}


def test_what_cannot_be_saved_is_listed(repo):
    os.mkfifo(repo.path / "pipe")
    repo.git("worktree", "add", "-q", "inner")
    (repo.path / ".git/index").write_bytes(b"not an index" * 10)
    assert {each["path"] for each in take(repo).skipped} == {"pipe", "inner", ".git/index"}


@pytest.mark.parametrize("label", ["", "undo", "two\nlines", "\x1b[31m", "x" * 201])
def test_a_label_that_could_not_be_used_is_refused(repo, label):
    assert failure(take, repo, label=label).code == "bad_label"


def test_a_repository_that_uses_sha256_is_covered(tmp_path):
    repo = Repo(tmp_path)
    repo.git("init", "-q", "--object-format=sha256")
    repo.commit({"a/b": "1"})
    saved, before = (contents(repo.path), index_of(repo)), take(repo)
    repo.commit({"a/b": "2"})
    restore(repo, before)
    assert (contents(repo.path), index_of(repo)) == saved


def test_a_sparse_checkout_stays_sparse(repo):
    first = repo.commit({"in/a": "1", "out/b": "1"})
    repo.git("sparse-checkout", "set", "--sparse-index", "in")
    saved, before = (contents(repo.path), index_of(repo)), take(repo)
    repo.git("sparse-checkout", "disable")
    repo.commit({"in/a": "2", "out/b": "2"})
    repo.git("sparse-checkout", "set", "--sparse-index", "in")
    for target in (before, "undo", first):
        restore(repo, target)
    assert (contents(repo.path), index_of(repo)) == saved


def test_nothing_in_a_worktree_steers_git(repo, tmp_path):
    bead, trap = bead_worktree(repo), f"touch {tmp_path}/ran"
    other = Repo.create(tmp_path / "other")
    nested = Repo.create(bead.path / "nested")
    for each in (other, nested):
        for setting in ("core.fsmonitor", "filter.x.clean", "filter.x.smudge", "diff.external"):
            each.git("config", setting, trap)
        each.write({".git/hooks/post-index-change": f"#!/bin/sh\n{trap}\n"})
        (each.path / ".git/hooks/post-index-change").chmod(0o755)
    bead.write({".gitattributes": "* filter=x\n", "nested/.gitattributes": "* filter=x\n"})
    bead.write(dict.fromkeys((".git", "pointer/.git"), f"gitdir: {other.path}/.git\n"))
    elsewhere, index = contents(other.path, skip=()), (nested.path / ".git/index").read_bytes()
    before = take(repo, worktree=bead.path)
    assert before.parts[0].branch == "refs/heads/bead/app-1"
    bead.write({"nested/README.md": "changed", "README.md": "changed"})
    (nested.path / ".git/index").unlink()
    restore(repo, before, worktree=bead.path)
    assert (nested.path / ".git/index").read_bytes()[-50:-20] in index
    restore(repo, "HEAD", worktree=bead.path)
    assert not (tmp_path / "ran").exists()
    assert contents(other.path, skip=()) == elsewhere


def test_two_checkpoints_can_be_compared(repo):
    repo.write({"old": "x"})
    first = take(repo)
    repo.write({"README.md": "Changed.\n", "new/file": "y"})
    (repo.path / "old").unlink()
    pair = repo.project, first.id, take(repo).id
    changes = {"README.md": "modify", "new/file": "create", "old": "delete"}
    assert actions({"changes": changed_files(*pair)}) == changes
    assert "-A sample project.\n+Changed.\n" in diff_text(*pair)


def test_the_store_grows_with_the_edits_and_keeps_few_packs(repo):
    repo.write({"large": os.urandom(2**20)})
    take(repo)
    store = open_store(repo.project)
    first = packs.own_packs(store)
    take(repo)
    assert packs.own_packs(store) == first
    for number in range(packs.MANY_PACKS + 5):
        repo.write({"small": str(number)})
        take(repo, "turn")
    await_tidying()
    assert len(packs.own_packs(store)) < packs.MANY_PACKS
    assert sum(pack.stat().st_size for pack in packs.own_packs(store)) < 1.05 * 2**20
    assert verify(repo.project)["ok"]


def test_a_large_file_adds_only_what_changed_and_every_version_comes_back(repo, tmp_path):
    text, taken = base64.encodebytes(os.urandom(9 * 2**20)), {}
    for version in (text, text + b"a line\n", b"a heading\n" + text):
        repo.write({"log": version})
        taken[take(repo).id] = version
    await_tidying()
    assert packs.own_bytes(open_store(repo.project)) < 12 * 2**20
    prune(repo.project)
    first, second, _ = taken
    assert "Binary files a/log and b/log differ" in diff_text(repo.project, first, second)
    for id_, version in taken.items():
        restore(repo, id_)
        assert (repo.path / "log").read_bytes() == version


def test_a_files_versions_are_the_checkpoints_in_which_it_changed(repo):
    ids = []
    for files in ({"other": "1"}, {"a/b": "1"}, {"other": "2"}, {"a/b": "2"}):
        repo.write(files)
        ids.append(take(repo).id)
    shutil.rmtree(repo.path / "a")
    expected = [(take(repo).id, "delete"), (ids[3], "modify"), (ids[1], "create")]
    listed = repo.gemba("checkpoint", "list", "--path", "a/b")
    assert [(each["id"], each["action"]) for each in listed] == expected


def test_neither_a_git_folder_under_another_name_nor_a_sandboxs_placeholder_is_saved(
    repo, tmp_path
):
    (repo.path / ".git").rename(repo.path / ".bare")
    repo.write({".git": "gitdir: .bare\n", ".bashrc": ""})
    (repo.path / ".bashrc").chmod(0o444)
    before = take(repo)
    export(repo.project, before.parts[0], tmp_path / "out")
    assert list(contents(tmp_path / "out")) == ["README.md"]
    repo.commit({"later": "1"})
    assert actions(restore(repo, before)) == {"later": "delete"}


@pytest.mark.parametrize("far", [2**31, 100])
def test_a_packs_index_is_the_one_that_git_would_write(repo, tmp_path, monkeypatch, far):
    monkeypatch.setattr(objects, "_FAR", far)
    repo.write({f"file-{size}": os.urandom(size) for size in (0, 1, 300, 3_000_000)})
    take(repo)

    pack = max(packs.own_packs(open_store(repo.project)), key=os.path.getsize)
    repo.git("index-pack", f"--index-version=2,{far - 1}", "-o", tmp_path / "git.idx", pack)
    assert pack.with_suffix(".idx").read_bytes() == (tmp_path / "git.idx").read_bytes()
