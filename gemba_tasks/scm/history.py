"""What a branch has added."""

from gemba_tasks.project import Project
from gemba_tasks.scm.git import git, try_git

_MOST_COMMITS = 200


def commits_between(project: Project, older: str, newer: str) -> list[tuple[str, str]]:
    """The id and subject of the branch's own commits, oldest first."""
    from git import GitError, Repo

    try:
        with Repo(project.root) as repository:
            span = f"{older}..{newer}"
            found = repository.iter_commits(span, first_parent=True, max_count=_MOST_COMMITS)
            return [(commit.hexsha, str(commit.summary)) for commit in found][::-1]
    except GitError:
        return []


def diff_summary(project: Project, older: str, newer: str) -> tuple[str, str]:
    """One line, and the table of files. What the branch merged in from its base is left out."""
    merged_in = try_git(
        project.root, "rev-list", "--first-parent", "--merges", "-1", f"{older}..{newer}"
    )
    options = ("--stat=160", "--no-ext-diff", "--no-textconv", "--no-color")
    table = git(
        project.root, "diff", *options, f"{merged_in}^2" if merged_in else older, newer, "--"
    )
    return (table.rpartition("\n")[2].strip() or "No change"), table
