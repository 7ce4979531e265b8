"""What an agent has done in submodules: committing it, and saving it in the project."""

from gemba_tasks.backends.registry import backend_of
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
    if (session.worktree / ".gitmodules").is_file():
        backend_of(session).sync_branch(session)  # A container has an index of its own.
        Checkout(session.project, session.worktree, session).fill_submodules()


def commit_leftovers(session: Session, paths: list[str], message: str) -> None:
    """Commit those of `paths` that lie in submodules, so that the worktree can name the commits."""
    # A submodule does not inherit a name that is set for the project alone.
    name, email = identity_of(session.project.root, "committer") or (STAND_IN_NAME, STAND_IN_EMAIL)
    identity = ("-c", f"user.name={name}", "-c", f"user.email={email}")
    for submodule in reversed(workspace.submodules_of(session)):
        # `update-index` takes what `add` refuses: a deletion that is staged already.
        if inside := _git_on(session, submodule, paths, "update-index", "--add", "--remove"):
            commit = ("commit", "--quiet", "--no-gpg-sign", "--allow-empty", f"--message={message}")
            worktree_git(session, "-C", submodule, *identity, *commit)
            paths = [submodule, *(path for path in paths if path not in inside)]


def discard_leftovers(session: Session, paths: list[str]) -> None:
    """Undo the uncommitted changes in submodules, and delete those of `paths` that are new."""
    for submodule in workspace.submodules_of(session):
        worktree_git(session, "-C", submodule, "reset", "--quiet", "--hard")
        _git_on(session, submodule, paths, "clean", "--quiet", "--force", "-d")


def save_commits(session: Session) -> None:
    """Copy the commit that each submodule is set to into the project's own submodule."""
    for path, commit in workspace.submodules_of(session).items():
        submodules.save_commit(session.project, session.worktree, path, commit)


def _git_on(session: Session, submodule: str, paths: list[str], *args: str) -> list[str]:
    """Run git in a submodule on those of `paths` that lie in it, and return them."""
    inside = [path for path in paths if path.startswith(f"{submodule}/")]
    for start in range(0, len(inside), 500):
        names = (path.removeprefix(f"{submodule}/") for path in inside[start : start + 500])
        worktree_git(session, "-C", submodule, "--literal-pathspecs", *args, "--", *names)
    return inside
