"""What an agent has done in submodules: committing it, and saving it in the project."""

from gemba_tasks.ledger.sessions import Session
from gemba_tasks.scm import submodules
from gemba_tasks.scm.user_config import STAND_IN_EMAIL, STAND_IN_NAME, identity_of
from gemba_tasks.worktrees import workspace
from gemba_tasks.worktrees.checkout import Checkout
from gemba_tasks.worktrees.workspace import worktree_git


def catch_up(session: Session) -> None:
    """Move each submodule that the agent left alone to the commit that a merge has brought.

    Git leaves it behind, and committing all changes would then undo the other bead's.
    """
    Checkout(session.project, session.worktree, session).fill_submodules()


def commit_leftovers(session: Session, paths: list[str], message: str) -> None:
    """Commit those of `paths` that lie in submodules, so that the worktree can name the commits."""
    # A submodule does not inherit a name that is set for the project alone.
    name, email = identity_of(session.project.root, "committer") or (STAND_IN_NAME, STAND_IN_EMAIL)
    identity = ("-c", f"user.name={name}", "-c", f"user.email={email}")
    for submodule in reversed(workspace.submodules_of(session)):
        inside = [path for path in paths if path.startswith(f"{submodule}/")]
        if names := [path.removeprefix(f"{submodule}/") for path in inside]:
            for start in range(0, len(names), 500):
                add = ("--literal-pathspecs", "add", "--all", "--", *names[start : start + 500])
                worktree_git(session, "-C", submodule, *add)
            commit = ("commit", "--quiet", "--no-gpg-sign", f"--message={message}")
            worktree_git(session, "-C", submodule, *identity, *commit)
            paths = [submodule, *(path for path in paths if path not in inside)]


def save_commits(session: Session) -> None:
    """Copy the commit that each submodule is set to into the project's own submodule."""
    for path, commit in workspace.submodules_of(session).items():
        submodules.save_commit(session.project, session.worktree, path, commit)
