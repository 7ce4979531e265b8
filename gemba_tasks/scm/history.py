"""What a branch has added."""

from gemba_tasks.core.project import Project
from gemba_tasks.scm.git import git

_MOST_COMMITS = 200


def commits_between(project: Project, older: list[str], newer: str) -> list[tuple[str, str]]:
    """The id and subject of the commits that none of `older` has, oldest first, less merges."""
    from git import GitError, Repo

    try:
        with Repo(project.root) as repository:
            span = [newer, *(f"^{each}" for each in older)]
            found = repository.iter_commits(span, no_merges=True, max_count=_MOST_COMMITS)  # type: ignore[arg-type]
            return [(commit.hexsha, str(commit.summary)) for commit in found][::-1]
    except GitError:
        return []


def diff_summary(project: Project, older: str, newer: str) -> tuple[str, str]:
    """One line, and the table of files."""
    options = ("--stat=160", "--no-ext-diff", "--no-textconv", "--no-color")
    table = git(project.root, "diff", *options, older, newer, "--")
    return (table.rpartition("\n")[2].strip() or "No change"), table
