"""One bead's whole way, under the default sandbox, in each kind of repository."""

import os
from pathlib import Path

import pytest

from tests.support import kinds, tools
from tests.support.kinds import passes
from tests.support.repo import Repo

pytestmark = pytest.mark.slow


def moved(folder):
    """The test renames it once the bead has landed."""
    return kinds.Kind(Repo.create(folder / "app"))


KINDS = [
    *(kinds.submodules, kinds.husky, kinds.lefthook, kinds.pre_commit, kinds.hooks_outside),
    *(kinds.git_crypt, kinds.lfs, kinds.sparse_and_partial, kinds.sha256, kinds.reftable),
    *(kinds.bare, kinds.monorepo, moved),
]


@pytest.mark.parametrize("make", KINDS)
def test_a_bead_is_checked_landed_rolled_back_and_cleaned(make, service, tmp_path, monkeypatch):
    if make is kinds.reftable:
        (tmp_path / "bin").mkdir()
        (tmp_path / "bin/git").symlink_to(tools.new_git())
        monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    kind = make(tmp_path)
    repo = kind.repo
    repo.add_bead("e", issue_type="epic")
    repo.add_bead("e.1", parent="e")
    work = 'test "$PORT" = "$GEMBA_PORT"; echo "$PORT" > work; git add work; git commit -qm Work'
    repo.add_agent("script", f"set -e; {kind.has}\n{work}\n{kind.does}")
    repo.configure(
        f'[verify]\nattempts = 1\ncommand = "{kind.has} && {kind.leaves} && test -s work"'
    )

    repo.gemba("dispatch", "e", "--wait")

    session = repo.gemba("show", "e.1")
    assert session["sandbox"]["agent"] and repo.bead("e")["status"] == "closed"
    assert int(repo.git("show", "epic/e:work")) >= 20000
    worktree = Path(session["worktree"])
    assert not worktree.exists()
    if make is moved:
        repo = Repo(repo.path.rename(tmp_path / "renamed"))
        worktree = tmp_path / "renamed.worktrees" / worktree.name

    def roll_back(target):
        plan = repo.gemba("rollback", target, "--session", session["id"])
        repo.gemba("rollback", "--confirm", plan["nonce"])

    roll_back(session["start_checkpoint"])
    assert passes(worktree, f"{kind.has} && test ! -e work")
    roll_back("undo")
    assert passes(worktree, f"{kind.has} && {kind.leaves} && test -s work")

    top = Repo(Path(repo.git("rev-parse", "--show-toplevel")))
    top.git("merge", "-q", "epic/e")
    top.git("submodule", "-q", "update", "--recursive", "--no-fetch")
    assert passes(top.path, f"{kind.leaves} && test -s work")
    cleaned = repo.gemba("clean", "--branches")
    assert str(worktree) in cleaned["removed"], cleaned
    assert cleaned["deleted"] == ["bead/e.1", "epic/e"]
    assert list(worktree.parent.iterdir()) == []
