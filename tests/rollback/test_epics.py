"""Taking back a whole epic, or one bead with those that depend on it, after a real run."""

import pytest

from gemba_tasks.ledger import landings
from gemba_tasks.ledger.trusted_beads import trusted_graph
from tests.checkpoints.helpers import collect_garbage

pytestmark = pytest.mark.slow


@pytest.fixture
def night(service, repo):
    """The epic `e` is done. `user` needs `lib`. Gives its `before-epic` checkpoint."""
    repo.add_bead("e", issue_type="epic")
    repo.add_bead("lib", parent="e")
    repo.add_bead("user", parent="e", after=["lib"])
    repo.add_agent("adder", 'echo feature >> "$GEMBA_BEAD_ID"')
    repo.configure('[verify]\ncommand = "test ! -e user || test -e lib"')
    repo.gemba("dispatch", "e", "--wait")
    return next(c["id"] for c in repo.gemba("checkpoint", "list") if c["trigger"] == "before-epic")


def state(repo):
    statuses = {each.status for each in trusted_graph(repo.project).beads.values()}
    landed = [each.bead for each in landings.of_epic(repo.project, "e") if not each.undone_by]
    return statuses, landed, repo.git("for-each-ref", "refs/heads/epic", "refs/heads/bead")


def restore(repo, *target):
    plan = repo.gemba("rollback", *target)
    repo.gemba("rollback", "--confirm", plan["nonce"])
    return plan


def test_the_branch_the_beads_and_the_ledger_go_back_and_forward_together(repo, night):
    morning = state(repo)
    assert morning[:2] == ({"closed"}, ["user", "lib"])
    # One worktree is still there, as a failed bead's is, and has an untracked file.
    worktree = repo.path.with_name(f"{repo.path.name}.worktrees") / "bead-user"
    repo.git("worktree", "add", "-q", worktree, "bead/user", check=not worktree.exists())
    (worktree / "notes").write_text("unsaved")

    repo.git("update-ref", "refs/remotes/origin/epic/e", "epic/e")
    pushed = repo.gemba("rollback", night, "--project")
    assert (pushed["beads"], pushed["refs"], pushed["heads"]) == ([], [], [])
    repo.git("update-ref", "-d", "refs/remotes/origin/epic/e")

    no_beads = repo.gemba("checkpoint", "create")["id"]
    repo.git("branch", "-f", "epic/e", "epic/e^")
    assert repo.gemba("rollback", no_beads, "--project", "--head")["refs"] == []
    repo.git("branch", "-f", "epic/e", "epic/e@{1}")

    assert restore(repo, night, "--project")["counts"]["beads"] == 3
    assert state(repo)[:2] == ({"open"}, [])
    collect_garbage(repo)
    restore(repo, "undo")
    assert (state(repo), (worktree / "notes").exists()) == (morning, True)

    restore(repo, night, "--project")
    repo.write({"fix": "made since"})
    repo.git("add", "fix")
    repo.git("commit", "-qm", "Mend the cause")
    repo.gemba("dispatch", "e", "--wait")
    assert repo.git("show", "epic/e:lib", "epic/e:user").split() == ["feature", "feature"]
    assert repo.git("show", "epic/e:fix") == "made since"


def test_one_epic_goes_back_and_later_work_stays(repo, night):
    repo.add_bead("later", issue_type="epic")
    repo.add_bead("extra", parent="later")
    repo.gemba("dispatch", "later", "--wait")
    repo.write({"mine": "made since"})
    morning, later = state(repo), repo.git("rev-parse", "epic/later")

    repo.git("branch", "release", "epic/e")
    assert "release" in repo.refused("rollback", "--epic", "e")["message"]
    repo.git("branch", "-D", "release")
    assert repo.refused("rollback", "--epic", "lib")["code"] == "unknown_epic"

    plan = restore(repo, "--epic", "E")
    assert (sorted(each["id"] for each in plan["beads"]), plan["changes"]) == (
        ["e", "lib", "user"],
        [],
    )
    assert repo.git("rev-parse", "epic/e") == repo.git("rev-parse", "main")
    assert (repo.git("rev-parse", "epic/later"), state(repo)[1]) == (later, [])

    repo.write({"mine": "edited after the restore"})
    restore(repo, "undo")
    assert (state(repo), (repo.path / "mine").read_text()) == (morning, "edited after the restore")


@pytest.mark.parametrize("alone_first", [False, True])
def test_taking_a_bead_back_names_its_dependents_and_offers_to_take_those_too(
    repo, night, alone_first
):
    offer = repo.gemba("walk", "lib", "reject")["take_back"]
    assert offer["dependents"] == ["user"]
    assert "--dependents" in repo.refused("walk", "lib", "--take-back")["fix"]
    if alone_first:
        repo.write({".gemba/config.toml": '[verify]\ncommand = "true"'})
        assert "stay: user" in repo.gemba("walk", "lib", "--take-back")["outcome"]
    repo.gemba(*offer["with_dependents"]["command"][1:])
    assert repo.git("ls-tree", "--name-only", "epic/e") == "README.md"
    assert state(repo)[:2] == ({"open"}, [])
