"""What a branch has added."""

from gemba_tasks.core.project import Project
from gemba_tasks.scm.git import git, run_git

_MOST_COMMITS = 200


def commits_between(project: Project, older: list[str], newer: str) -> list[tuple[str, str]]:
    """The id and subject of the commits that none of `older` has, oldest first, less merges."""
    form = ("-z", "--format=%H %s", "--encoding=UTF-8", "--no-show-signature", "--reverse")
    span = ("--no-merges", f"--max-count={_MOST_COMMITS}", "--ignore-missing", newer, "--not")
    listed = run_git(project.root, "log", *form, *span, *older, "--").stdout
    return [entry.partition(" ")[::2] for entry in listed.decode(errors="replace").split("\0")[:-1]]


def diff_summary(project: Project, older: str, newer: str) -> tuple[str, str]:
    """What changed between two commits: in one line, and as a table of files."""
    options = ("--stat=160", "--no-ext-diff", "--no-textconv", "--no-color")
    table = git(project.root, "diff", *options, older, newer, "--")
    return (table.rpartition("\n")[2].strip() or "No change"), table
