"""The ways in which other tools' restores have lost work."""

import os
import shutil

from gemba_tasks.ledger.checkpoints import list_checkpoints
from gemba_tasks.rollback.restore import confirm_restore
from tests.checkpoints.helpers import (
    actions,
    contents,
    failure,
    index_of,
    left_alone,
    plan,
    restore,
    take,
)
from tests.support import tools
from tests.support.repo import Repo


def test_a_folder_filled_and_ignored_after_the_checkpoint_survives_restore_and_undo(repo):
    before = take(repo)
    repo.write({"data/set.csv": "1,2\n", ".gitignore": "data/\n"})
    assert actions(restore(repo, before)) == {".gitignore": "delete"}
    assert (repo.path / "data/set.csv").read_text() == "1,2\n"
    assert actions(restore(repo, "undo")) == {".gitignore": "create"}
    assert (repo.path / "data/set.csv").read_text() == "1,2\n"


def test_what_was_ignored_at_the_checkpoint_survives_the_loss_of_its_rule(repo):
    repo.write({".gitignore": "*.log\n.env\n", ".env": "KEY=1", "venv/.gitignore": "*\n"})
    repo.write({".git/info/exclude": "notes\n", "notes": "mine", "venv/lib": "x"})
    before = take(repo)
    for rules in (".gitignore", "venv/.gitignore", ".git/info/exclude"):
        (repo.path / rules).unlink()
    repo.write({"logs/new.log": "later"})
    planned = restore(repo, before)
    assert left_alone(planned) == {".env", "notes", "venv/lib", "logs/new.log"}
    assert all((repo.path / path).exists() for path in left_alone(planned))


def test_a_saved_file_that_is_ignored_now_is_restored_and_undo_holds_what_it_replaced(repo):
    repo.write({"local.cfg": "old"})
    before = take(repo)
    repo.write({"local.cfg": "new", ".gitignore": "local.cfg\n"})
    assert actions(restore(repo, before))["local.cfg"] == "modify"
    assert (repo.path / "local.cfg").read_text() == "old"
    restore(repo, "undo")
    assert (repo.path / "local.cfg").read_text() == "new"


def test_untracked_output_is_listed_for_deletion_and_undo_brings_it_back(repo):
    before = take(repo)
    repo.write({"out/result.bin": b"\0\1\2"})
    later = contents(repo.path)
    assert actions(restore(repo, before)) == {"out/result.bin": "delete"}
    assert not (repo.path / "out").exists()
    restore(repo, "undo")
    assert contents(repo.path) == later


def test_an_ignored_file_in_the_place_of_a_tracked_folder_is_not_deleted(repo):
    before = take(repo)
    repo.commit({"out/a": "1"})
    shutil.rmtree(repo.path / "out")
    repo.write({".gitignore": "out\n", "out": "results"})
    restore(repo, before)
    assert (repo.path / "out").read_text() == "results"


def test_a_nested_repository_with_no_commit_is_covered(repo):
    nested = Repo(repo.path / "tool")
    nested.write({"main.py": "v1", ".gitignore": "cache\n", "cache": "kept"})
    nested.git("init", "-q")
    nested.git("add", "main.py")
    nested.write({"main.py": "v2"})
    saved, staged, before = contents(repo.path), index_of(nested), take(repo)
    assert [each["path"] for each in before.skipped] == ["tool/.git"]
    nested.write({"main.py": "v3", "extra": ""})
    nested.git("add", ".")
    nested.git("gc", "-q", "--prune=now")
    restore(repo, before)
    assert (contents(repo.path), index_of(nested)) == (saved, staged)
    assert nested.git("show", ":main.py") == "v1"


def test_edits_inside_a_submodule_come_back_even_after_it_is_deleted(repo, tmp_path):
    library = Repo.create(tmp_path / "library")
    repo.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", library.path, "lib")
    repo.git("config", "submodule.lib.ignore", "all")
    repo.git("commit", "-qm", "Add lib")
    repo.write({"lib/README.md": "edited", "lib/new": "untracked"})
    saved, before = contents(repo.path), take(repo)
    shutil.rmtree(repo.path / "lib")
    restore(repo, before)
    assert contents(repo.path) == saved
    assert Repo(repo.path / "lib").git("status", "--short") == "M README.md\n?? new"


def test_a_capture_that_fails_is_not_recorded(repo):
    os.mkfifo(repo.path / ".gitignore")
    assert ".gitignore" in failure(take, repo).message
    assert list_checkpoints(repo.project) == []


def test_staged_and_unstaged_versions_and_intent_to_add_come_back(repo):
    repo.commit({"gone": "x"})
    repo.write({"README.md": "staged", "planned": "soon", "empty": ""})
    repo.git("add", "README.md", "empty")
    repo.git("add", "-N", "planned")
    repo.git("rm", "-q", "--cached", "gone")
    repo.write({"README.md": "on disk"})
    saved = contents(repo.path), repo.git("status", "--porcelain=2")
    before = take(repo)
    repo.git("reset", "-q", "--hard")
    repo.git("gc", "-q", "--prune=now")
    restore(repo, before)
    assert (contents(repo.path), repo.git("status", "--porcelain=2")) == saved
    assert repo.git("show", ":README.md") == "staged"
    repo.git("fsck")


def test_bytes_come_back_whatever_git_would_convert_or_overlook(repo):
    repo.commit({".gitattributes": "* text=auto\n*.id ident\n", "assumed": "1", "run": "1"})
    repo.commit({"crlf.txt": b"a\r\nb\r\n", "x.id": "$Id: mine $", "sparse": "1"})
    for setting in ("core.autocrlf=input", "core.fileMode=false", "core.symlinks=false"):
        repo.git("config", *setting.split("="))
    repo.git("update-index", "--assume-unchanged", "assumed")
    repo.git("update-index", "--skip-worktree", "sparse")
    repo.write({"assumed": "2", "sparse": "2"})
    (repo.path / "run").chmod(0o755)
    (repo.path / "link").symlink_to("run")
    saved, before = contents(repo.path), take(repo)
    repo.write({"crlf.txt": b"a\nb\n", "x.id": "$Id$", "assumed": "3", "sparse": "3"})
    (repo.path / "run").chmod(0o644)
    (repo.path / "link").unlink()
    restore(repo, before)
    assert contents(repo.path) == saved


def test_a_git_lfs_file_comes_back_as_its_content_from_a_checkpoint_and_a_commit(repo):
    tools.require("git-lfs")
    repo.git("lfs", "install", "--local")
    repo.git("lfs", "track", "*.bin")
    repo.git("add", ".gitattributes")
    commit = repo.commit({"model.bin": b"first" * 100})
    repo.write({"model.bin": b"second" * 100})
    before = take(repo)
    repo.commit({"model.bin": b"third"})
    restore(repo, before)
    assert (repo.path / "model.bin").read_bytes() == b"second" * 100
    restore(repo, commit)
    assert (repo.path / "model.bin").read_bytes() == b"first" * 100


def test_an_untracked_file_over_the_limit_is_listed_and_never_overwritten_or_deleted(repo):
    def grow(name):
        with (repo.path / name).open("ab") as file:
            file.truncate(101 * 2**20)

    repo.write({"grows": "small"})
    grow("shrinks")
    before = take(repo)
    assert [(s["path"], "100 MB" in s["reason"]) for s in before.skipped] == [("shrinks", True)]
    repo.write({"shrinks": "small now"})
    grow("grows")
    grow("new")
    planned = restore(repo, before)
    assert (actions(planned), left_alone(planned)) == ({}, {"grows", "shrinks", "new"})
    assert (repo.path / "grows").stat().st_size == (repo.path / "new").stat().st_size > 10**8


def test_a_tracked_file_over_the_limit_is_saved(repo):
    repo.configure("[checkpoints]\nmax_file_mb = 1")
    repo.commit({"big": "small at first"})
    content = os.urandom(1000) * 9000
    repo.write({"big": content})
    before = take(repo)
    repo.write({"big": "lost"})
    restore(repo, before)
    assert (repo.path / "big").read_bytes() == content


def test_a_conflicted_cherry_pick_comes_back_with_its_three_sides(repo):
    repo.git("switch", "-qc", "other")
    theirs = repo.commit({"README.md": "theirs\n"})
    repo.git("switch", "-q", "main")
    repo.commit({"README.md": "ours\n"})
    repo.git("cherry-pick", theirs, check=False)
    saved, before = (contents(repo.path), index_of(repo)), take(repo)
    assert len(saved[1].splitlines()) == 3
    repo.write({"README.md": "badly resolved\n"})
    repo.git("add", ".")
    assert any("cherry-pick" in note for note in restore(repo, before)["notes"])
    assert (contents(repo.path), index_of(repo)) == saved
    restore(repo, "undo")
    assert repo.git("show", ":README.md") == "badly resolved"


def test_someone_elses_index_lock_is_named_and_left_and_nothing_changes(repo):
    before = take(repo)
    repo.write({"README.md": "changed"})
    planned = plan(repo, before)
    repo.write({".git/index.lock": ""})
    take(repo)
    untouched = contents(repo.path, skip=())
    for error in (
        failure(plan, repo, before),
        failure(confirm_restore, repo.project, planned["nonce"]),
    ):
        assert (error.exit_status, str(repo.path / ".git/index.lock") in error.message) == (3, True)
    assert contents(repo.path, skip=()) == untouched
    (repo.path / ".git/index.lock").unlink()
    assert confirm_restore(repo.project, planned["nonce"])["changed"] == 1


def test_later_commits_stay_on_their_branch(repo):
    saved, before = contents(repo.path), take(repo)
    later = repo.commit({"README.md": "later", "new": "x"})
    planned = restore(repo, before)
    assert any("uncommitted changes" in note for note in planned["notes"])
    assert (repo.git("rev-parse", "main"), contents(repo.path)) == (later, saved)


def test_files_and_folders_that_swapped_kinds_come_back(repo):
    repo.commit({"a": "file", "b/inner": "in a folder"})
    saved, before = contents(repo.path), take(repo)
    (repo.path / "a").unlink()
    shutil.rmtree(repo.path / "b")
    repo.write({"a/deep/x": "1", "b": "2"})
    later = contents(repo.path)
    restore(repo, before)
    assert contents(repo.path) == saved
    restore(repo, "undo")
    assert contents(repo.path) == later


def test_a_folder_with_ignored_files_is_not_replaced_by_a_file(repo):
    repo.commit({"a": "file", ".gitignore": "*.db\n"})
    before = take(repo)
    (repo.path / "a").unlink()
    repo.write({"a/precious.db": "1"})
    assert left_alone(restore(repo, before)) == {"a"}
    assert (repo.path / "a/precious.db").exists()


def test_nothing_is_written_through_a_link_that_leads_outside(repo, tmp_path):
    outside = Repo(tmp_path / "outside")
    outside.write({"x": "not ours", "hard": "not ours"})
    repo.write({"folder/x": "1", "file": "2", "hidden/x": "3", "hard": "4"})
    saved, before = contents(repo.path), take(repo)
    for name in ("folder", "hidden"):
        shutil.rmtree(repo.path / name)
        (repo.path / name).symlink_to(outside.path)
    for name in ("file", "hard"):
        (repo.path / name).unlink()
    (repo.path / "file").symlink_to(outside.path / "x")
    (repo.path / "hard").hardlink_to(outside.path / "hard")
    repo.write({".git/info/exclude": "hidden\n"})
    assert left_alone(restore(repo, before)) == {"hidden", "hidden/x"}
    assert contents(outside.path) == dict.fromkeys(("x", "hard"), (False, b"not ours"))
    assert contents(repo.path, skip=(".git", "hidden")).items() <= saved.items()


def test_a_private_file_does_not_come_back_readable_by_others(repo):
    repo.write({"key": "secret", "keys/other": "secret"})
    (repo.path / "key").chmod(0o600)
    (repo.path / "keys").chmod(0o700)
    before = take(repo)
    (repo.path / "key").unlink()
    shutil.rmtree(repo.path / "keys")
    restore(repo, before)
    assert [(repo.path / name).stat().st_mode & 0o777 for name in ("key", "keys")] == [0o600, 0o700]
