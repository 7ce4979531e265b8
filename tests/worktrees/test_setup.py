"""When the setup runs again."""

import pytest

from gemba_tasks.core.settings import settings_from
from gemba_tasks.sessions.agent_files import lay_out
from gemba_tasks.worktrees.setup import SetupFailed, set_up, setup_inputs
from gemba_tasks.worktrees.workspace import uncommitted_work
from tests.support.repo import Repo
from tests.support.sessions import stage_session

LOGS = "echo ran >> setup.log"


@pytest.fixture
def worktree(repo, tmp_path):
    repo.commit({"api/package.json": "{}", "install.sh": LOGS, "app.py": ""})
    repo.git("worktree", "add", "-q", "-b", "bead/app-1", str(tmp_path / "worktree"))
    return Repo(tmp_path / "worktree")


@pytest.fixture
def session(repo, worktree):
    session = stage_session(repo, "app-1", worktree=worktree.path)
    lay_out(session, "A task")
    return session


def runs_after(session, command):
    set_up(session, settings_from([{"worktrees": {"setup": command}}]))
    log = session.worktree / "setup.log"
    return log.read_text().count("ran") if log.exists() else 0


def test_it_runs_again_only_when_it_or_its_inputs_have_changed(session, worktree):
    assert runs_after(session, None) == 0
    assert runs_after(session, LOGS) == 1
    worktree.commit({"app.py": "changed"})
    assert runs_after(session, LOGS) == 1
    worktree.commit({"api/package.json": '{"name": "api"}'})
    assert runs_after(session, LOGS) == 2
    assert runs_after(session, "sh ./install.sh") == 3
    worktree.commit({"install.sh": f"{LOGS} # changed"})
    assert runs_after(session, "sh ./install.sh") == 4
    assert uncommitted_work(session) == []


def test_a_setup_that_rewrites_its_own_input_runs_once(session):
    command = f"{LOGS}; echo >> api/package.json"

    assert [runs_after(session, command), runs_after(session, command)] == [1, 1]


def test_a_failure_undoes_the_last_success_and_leaves_nothing_to_commit(session):
    runs_after(session, LOGS)
    with pytest.raises(SetupFailed, match="exited with 2"):
        runs_after(session, "touch half-made; exit 2")

    assert runs_after(session, LOGS) == 2
    assert uncommitted_work(session) == []


def test_a_file_that_is_included_later_is_copied(repo, session):
    runs_after(session, LOGS)
    repo.write({".worktreeinclude": ".env", ".env": "KEY=1"})

    assert runs_after(session, LOGS) == 1
    assert (session.worktree / ".env").read_text() == "KEY=1"
    assert uncommitted_work(session) == []


def test_the_inputs_are_manifests_lock_files_and_files_that_it_names():
    inputs = ["uv.lock", "web/pnpm-lock.yaml", "requirements/dev.txt", "go.sum", "tools/deps"]
    others = ["README.md", "src/lock.py", "my-package.json", "tools/other"]

    assert setup_inputs("cat tools/deps;true", [*inputs, *others]) == inputs
