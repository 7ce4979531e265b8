import os

import pytest

from gemba_tasks.core import caller
from tests.support.github import GitHub
from tests.support.repo import Repo


@pytest.fixture
def github(tmp_path):
    with GitHub(tmp_path / "github") as server:
        yield server


@pytest.fixture
def hosted(repo, github):
    """A repository on the loopback GitHub, with one bead, app-1."""
    repo.add_bead("app-1", "Add a greeting", description="Say hello.")
    repo.git("add", "-A")
    repo.git("commit", "-q", "-m", "Add a bead")
    github.host(repo)
    return repo


@pytest.fixture
def branch_off(repo):
    def add(bead="app-1", kind="bead", commit=True):
        path = repo.path.with_name("app.worktrees") / f"{kind}-{bead}"
        repo.git("worktree", "add", "-q", "-b", f"{kind}/{bead}", str(path))
        worktree = Repo(path)
        if commit:
            worktree.commit({f"{bead}.txt": "hello\n"}, f"Do {bead}")
        return worktree

    return add


@pytest.fixture
def work(hosted, branch_off):
    return branch_off()


@pytest.fixture
def as_user(repo):
    """Call a function in this process, with the variables that `gemba` would get."""

    def call(function, *args, **options):
        with caller.acting_for(dict(os.environ) | repo.env):
            return function(repo.project, *args, **options)

    return call
