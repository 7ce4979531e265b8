"""Moving a worktree's branch."""

from gemba_tasks.checkpoints.objects import Objects
from gemba_tasks.checkpoints.repos import Repo
from gemba_tasks.core.errors import GembaError
from gemba_tasks.core.text import count
from gemba_tasks.scm.status import operation_in


def operation_in_progress(repo: Repo) -> str | None:
    return operation_in(repo.git_folder) if repo.git_folder else None


def has_commit(repo: Repo, commit: str) -> bool:
    return repo.ask("cat-file", "-e", f"{commit}^{{commit}}") is not None


def why_branch_stays(repo: Repo, head: str | None, wanted: str | None) -> str | None:
    """Say why the branch may not move from `head` to `wanted`, if there is a reason."""
    if not head or not wanted:
        return "it had no commit then, or has none now"
    if operation := operation_in_progress(repo):
        return f"a {operation} is in progress"
    if not has_commit(repo, wanted):
        return f"commit {wanted[:10]} is no longer in the repository"
    dropped = ("rev-list", "--no-commit-header", "--format=%h %s", head, f"^{wanted}")
    unpushed = set(repo.git(*dropped, "--not", "--remotes", "--").stdout.splitlines())
    if pushed := [c for c in repo.git(*dropped, "--").stdout.splitlines() if c not in unpushed]:
        newest = pushed[0].decode(errors="replace")
        return f"it would lose {count(len(pushed), 'pushed commit')}, the newest being {newest}"
    return None


def pack_commits(objects: Objects, repo: Repo, older: str, newer: str) -> str:
    """Save the commits that a move takes off their branch, so that undo outlives `git gc`."""
    revisions = f"{newer}\n^{older}\n".encode()
    return objects.add(repo.git("pack-objects", "--revs", "--stdout", stdin=revisions).stdout)


def move_head(objects: Objects, repo: Repo, old: str, new: str, pack: str | None) -> None:
    if repo.head()[0] == new:
        return
    if pack and not has_commit(repo, new):
        repo.git("index-pack", "--stdin", stdin=objects.read(pack))
    if not has_commit(repo, new):
        raise GembaError("commit_lost", f"commit {new} is no longer in the repository.")
    repo.git("update-ref", "-m", "gemba rollback", "HEAD", new, old)
