"""What a branch has added."""

from collections.abc import Sequence
from pathlib import Path

from gemba_tasks.core.project import Project
from gemba_tasks.scm.git import git, merge_base, run_git

_MOST_COMMITS = 200


def commits_between(
    project: Project,
    older: list[str],
    newer: str,
    *,
    paths: Sequence[str] = (),
    borrowed: Path | None = None,
) -> list[tuple[str, str]]:
    """List the id and subject of the commits that none of `older` has, oldest first, less merges.

    With `paths`, only those that touch them. `borrowed` is another folder of objects to look in.
    """
    form = ("-z", "--format=%H %s", "--encoding=UTF-8", "--no-show-signature", "--reverse")
    span = ("--no-merges", f"--max-count={_MOST_COMMITS}", "--ignore-missing", newer, "--not")
    env = {"GIT_LITERAL_PATHSPECS": "1", **borrowing(borrowed)}
    listed = run_git(project.root, "log", *form, *span, *older, "--", *paths, env=env).stdout
    return [entry.partition(" ")[::2] for entry in listed.decode(errors="replace").split("\0")[:-1]]


def fork_of(project: Project, base: str, head: str) -> str | None:
    """Return the newest commit of `base` that `head` has or, once merged there, had until then.

    After a fast-forward nothing shows that, and it is `head` itself.
    """
    fork = merge_base(project.root, base, head)
    if fork == head:
        since = ("--merges", "--ancestry-path", "--parents", "--reverse", f"{head}..{base}", "--")
        for line in git(project.root, "rev-list", *since).splitlines():
            _, first, *merged = line.split()
            if head in merged:
                return merge_base(project.root, first, head)
    return fork


def diff_summary(project: Project, older: str, newer: str) -> tuple[str, str]:
    """What changed between two commits: in one line, and as a table of files."""
    options = ("--stat=160", "--no-ext-diff", "--no-textconv", "--no-color")
    table = git(project.root, "diff", *options, older, newer, "--")
    return (table.rpartition("\n")[2].strip() or "No change"), table


def borrowing(objects: Path | None) -> dict[str, str]:
    """Return the variables with which git also reads this folder of objects."""
    escaped = str(objects).replace("\\", "\\\\").replace('"', '\\"')  # A colon would split it.
    return {"GIT_ALTERNATE_OBJECT_DIRECTORIES": f'"{escaped}"'} if objects else {}
