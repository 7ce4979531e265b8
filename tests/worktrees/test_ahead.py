"""Worktrees that are set up before their beads start."""

from dataclasses import replace
from pathlib import Path

import pytest

from gemba_tasks.core.settings import settings_from
from gemba_tasks.ledger.profile import Profile
from gemba_tasks.sessions.agent_files import lay_out
from gemba_tasks.worktrees.ahead import Preparer
from gemba_tasks.worktrees.preparation import make_worktree, plan_placement
from gemba_tasks.worktrees.setup import is_current
from gemba_tasks.worktrees.workspace import uncommitted_work
from tests.support.repo import Repo
from tests.support.sessions import stage_session
from tests.support.waiting import wait_for

PROFILE = Profile("writer", "sh", provider="generic")
INSTALL = "mkdir -p vendor; echo $PWD > vendor/place"


@pytest.fixture
def preparer(repo):
    repo.commit({".gitignore": "vendor\ndist", "package.json": "{}"})
    made = Preparer(repo.project)
    yield made
    made.close()


def set_up_ahead(repo, preparer, command, *, wait=True):
    settings = settings_from([{"worktrees": {"setup": command}}])
    preparer.prepare({"next": PROFILE}, [], repo.git("rev-parse", "HEAD"), settings)
    if wait:
        preparer._jobs["next"].join()
    return settings, Path(f"{repo.path}.worktrees/bead-next")


def start(repo, settings, profile=PROFILE):
    place = plan_placement(
        repo.project, "next", repo.git("rev-parse", "HEAD"), settings, reuse=False
    )
    session = replace(stage_session(repo, "next", **vars(place)), profile=profile)
    lay_out(session, "A task")
    make_worktree(session)
    return session


@pytest.mark.parametrize(("changed", "is_set_up"), [("lib.py", True), ("package.json", False)])
def test_it_gets_its_blockers_work_and_keeps_what_was_installed(repo, preparer, changed, is_set_up):
    settings, path = set_up_ahead(repo, preparer, INSTALL)
    landed = repo.commit({changed: "landed"})

    session = start(repo, settings)
    preparer.close()

    assert Repo(path).git("rev-parse", "HEAD", "--symbolic-full-name", "HEAD").split() == [
        landed,
        "refs/heads/bead/next",
    ]
    assert ((path / changed).read_text(), uncommitted_work(session)) == ("landed", [])
    assert (path / "vendor/place").read_text() == f"{path}\n"
    assert is_current(session, settings) is is_set_up


@pytest.mark.parametrize("command", ["mkdir dist; cp package.json dist", "exit 1"])
def test_a_setup_that_builds_or_fails_is_left_to_the_bead(repo, preparer, command):
    _, path = set_up_ahead(repo, preparer, command)

    assert not path.exists() and "bead-next" not in repo.git("worktree", "list")


@pytest.mark.parametrize("change", ["another agent", "an included file", "a user's file"])
def test_one_that_no_longer_fits_is_not_used_and_no_work_is_lost(repo, preparer, change):
    settings, path = set_up_ahead(repo, preparer, INSTALL)
    if change == "an included file":
        repo.write({".worktreeinclude": ".env", ".env": "KEY=1"})
    elif change == "a user's file":
        (path / "vendor/notes").write_text("mine")

    start(repo, settings, replace(PROFILE, name="other") if change == "another agent" else PROFILE)

    assert (path / "package.json").exists() and not (path / "vendor").exists()
    kept = [each.read_text() for each in path.parent.glob("kept-*/vendor/notes")]
    assert kept == (["mine"] if change == "a user's file" else [])


def test_the_end_of_the_run_stops_a_setup_and_leaves_nothing(repo, preparer):
    _, path = set_up_ahead(repo, preparer, "touch begun; sleep 600", wait=False)
    wait_for((path / "begun").exists, "the setup")

    preparer.close()

    assert not path.exists() and not list(repo.project.state.glob("sessions/ahead-*"))


@pytest.mark.slow
def test_in_a_chain_only_the_first_bead_runs_the_setup_itself(service, repo):
    repo.commit({".gitignore": "vendor"})
    repo.add_bead("e", issue_type="epic")
    for bead, blockers in {"a": [], "b": ["a"], "c": ["b"], "never": ["c", "held"]}.items():
        repo.add_bead(bead, parent="e", after=blockers)
    repo.add_bead("held", parent="e", after=["c"])
    repo.add_agent("writer", '[ $GEMBA_BEAD_ID != held ] && cp vendor/by "$GEMBA_BEAD_ID"')
    setup = "mkdir vendor; echo $GEMBA_SESSION_ID > vendor/by"
    repo.configure(f'[worktrees]\nsetup = "{setup}"\n[verify]\ncommand = "test -e vendor/by"')

    assert repo.gemba("dispatch", "e", "--wait", status=1)["failed"] == ["held"]

    ahead = [repo.git("show", f"epic/e:{bead}").startswith("ahead-") for bead in "abc"]
    assert ahead == [False, True, True]
    assert "bead-never" not in repo.git("worktree", "list")
