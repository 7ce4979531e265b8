"""Restores on a disk that ignores letter case and Unicode form, as macOS's does."""

import pytest

from gemba_tasks.rollback.recovery import recover_interrupted_restore
from tests.checkpoints.helpers import confirm_and_die, contents, plan, restore, take
from tests.support.folding_disk import folding_disk
from tests.support.repo import Repo


@pytest.fixture
def repo(tmp_path):
    with folding_disk(tmp_path) as disk:
        # Git's own folder is on the ordinary disk, which is much quicker.
        repo = Repo(disk / "app")
        repo.path.mkdir()
        repo.git("init", "-q", "--separate-git-dir", tmp_path / "git")
        repo.git("config", "core.ignoreCase", "true")
        yield repo


def respell(repo, old, new):
    (repo.path / old).rename(repo.path / "aside")
    (repo.path / "aside").rename(repo.path / new)


@pytest.mark.parametrize(("old", "new"), [("Components", "components"), ("caf\xe9", "cafe\u0301")])
def test_a_folder_whose_spelling_changed_keeps_its_files(repo, old, new):
    repo.commit({f"{old}/Button": "1", f"{old}/Deep/Card": "1", ".gitignore": "*.log\n"})
    repo.write({f"{old}/untracked": "1", f"{old}/ignored.log": "1", f"{old}.md": "1"})
    saved, before = contents(repo.path), take(repo)
    respell(repo, old, new)
    respell(repo, f"{old}.md", f"{new}.md")
    repo.write({f"{new}/Button": "2"})
    later = contents(repo.path)
    assert (repo.path / old / "untracked").exists()
    restore(repo, before)
    assert contents(repo.path) == saved
    restore(repo, "undo")
    assert contents(repo.path) == later


def test_so_it_does_for_a_commit_and_in_a_restore_that_was_killed(repo):
    commit = repo.commit({"Components/Button": "1", "Components/Card": "1"})
    saved = contents(repo.path)
    repo.git("mv", "Components", "aside")
    repo.git("mv", "aside", "components")
    repo.git("commit", "-qm", "Lower case")
    later = contents(repo.path)
    for event, name in (("os.remove", "Button"), ("os.rename", "Card")):
        confirm_and_die(repo, plan(repo, commit)["nonce"], event, name)
        assert "is now finished" in recover_interrupted_restore(repo.project)
        assert contents(repo.path) == saved
        restore(repo, "undo")
        assert contents(repo.path) == later
