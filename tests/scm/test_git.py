import shutil

import pytest

from gemba_tasks.scm.git import GitError, commit_of, is_ancestor, merge_base, try_git
from gemba_tasks.scm.history import commits_between
from gemba_tasks.scm.layout import find_common_folder, linked_worktrees
from tests.support.repo import Repo


def test_a_commit_that_is_not_there_is_a_no_and_a_damaged_one_is_a_failure(repo):
    first = repo.git("rev-parse", "HEAD")
    middle, last = repo.commit({"a": "1"}), repo.commit({"a": "2"})
    assert is_ancestor(repo.path, first, last) and not is_ancestor(repo.path, last, first)
    assert not is_ancestor(repo.path, "1" * 40, last)
    assert merge_base(repo.path, "no-such-branch", last) is None

    stored = repo.path / ".git/objects" / middle[:2] / middle[2:]
    stored.unlink()
    stored.write_bytes(b"damaged")
    with pytest.raises(GitError):
        is_ancestor(repo.path, first, last)


def test_a_broken_configuration_is_not_read_as_an_answer(repo):
    assert try_git(repo.path, "config", "no.such") is None
    (repo.path / ".git/config").write_text("[broken")
    with pytest.raises(GitError, match="bad config"):
        commit_of(repo.path, "HEAD")


def test_a_deleted_repository_has_no_folders_and_no_commits(repo):
    beside = repo.path.with_name("beside")
    repo.git("worktree", "add", "--detach", beside)
    assert linked_worktrees(repo.project) == {beside: repo.path / ".git/worktrees/beside"}
    shutil.rmtree(repo.path / ".git")
    assert find_common_folder(repo.project) is None
    assert linked_worktrees(repo.project) == {}
    assert commit_of(repo.path, "HEAD") is None


@pytest.mark.parametrize("algorithm", ["sha1", "sha256"])
def test_a_branchs_own_commits_are_listed_oldest_first(tmp_path, algorithm):
    repo = Repo(tmp_path)
    repo.git("init", "-q", f"--object-format={algorithm}")
    base = repo.commit({"a": "0"})
    added = [(repo.commit({"a": name}, f"{name}\n\nWhy."), name) for name in ("Añadir", "Two")]
    assert commits_between(repo.project, [base], "HEAD") == added
