"""Finding a project, and the folders in which git keeps it."""

import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from gemba_tasks.core.errors import Refused
from gemba_tasks.core.files import read_plain
from gemba_tasks.core.project import Project, known_projects
from gemba_tasks.scm.git import GitError, git, git_command, run_git, try_git
from gemba_tasks.scm.sandboxed import without_filters


def find_project(path: Path) -> Project:
    """The project that `path` belongs to, from its main checkout or any worktree."""
    path = path.expanduser().resolve()
    if not path.is_dir():
        raise Refused("no_such_folder", f"{path} is not a folder.", "Check the path after -C.")
    asked = ("--path-format=absolute", "--git-dir", "--git-common-dir", "--show-toplevel")
    answer = run_git(path, "rev-parse", *asked, ok=None)
    # In a bare repository, git prints the two folders and then fails.
    match [Path(os.fsdecode(line)) for line in answer.stdout.splitlines()]:
        case [own, common, top] if own == common:
            return Project(top)
        case [_, common, *_] if root := _main_checkout(common):
            return Project(root)
    # Checkpoints outlive `rm -rf .git`, so a folder that Gemba knows is still a project.
    for project in known_projects():
        if path.is_relative_to(project.root) or path.is_relative_to(f"{project.root}.worktrees"):
            return project
    raise Refused(
        "not_a_repository",
        f"{path} is not in a git checkout ({answer.stderr.decode(errors='replace').strip()}).",
        "Go to your project, or name it:  gemba -C PATH ...\nOr start a repository:  git init",
    )


def find_common_folder(project: Project) -> Path | None:
    """The folder that holds the repository's objects and refs. None once it has been deleted."""
    dot_git = project.root / ".git"
    if (dot_git / "HEAD").is_file():
        return dot_git
    if dot_git.is_file() or (project.root / "HEAD").is_file():
        with suppress(GitError):
            return git_folders(project.root)[1]
    return None


def common_folder(project: Project) -> Path:
    """As `find_common_folder`, for callers that cannot do without the repository."""
    if folder := find_common_folder(project):
        return folder
    raise Refused(
        "not_a_repository",
        f"{project.root} has lost its git folder.",
        "Its files are still in the checkpoints:  gemba checkpoint list",
    )


def linked_worktrees(project: Project) -> dict[Path, Path]:
    """Each linked worktree, with the folder in which the repository keeps its HEAD and index.

    This is the repository's own record. An agent can rewrite the `.git` file in a worktree.
    """
    common = find_common_folder(project)
    return _worktrees_in(common) if common else {}


def _worktrees_in(common: Path) -> dict[Path, Path]:
    found = {}
    for pointer in sorted(common.glob("worktrees/*/gitdir")):
        # It is missing or empty while the worktree is being added or removed.
        if recorded := os.fsdecode(read_plain(pointer, 8192)).rstrip("\r\n"):
            found[(pointer.parent / recorded).parent.resolve()] = pointer.parent
    return found


def own_folder(project: Project, worktree: Path) -> Path:
    """The folder that holds the HEAD and index of the main checkout or a linked worktree."""
    if worktree == project.root:  # Beside a bare repository, it is a linked worktree too.
        is_plain = (worktree / ".git").is_dir()
        return (not is_plain and linked_worktrees(project).get(worktree)) or common_folder(project)
    if not worktree.is_dir():
        raise Refused(
            "worktree_gone",
            f"the worktree {worktree} is gone.",
            git_command(project.root, "worktree", "prune"),
        )
    if folder := linked_worktrees(project).get(worktree.resolve()):
        return folder
    raise Refused(
        "not_a_worktree",
        f"{worktree} is not one of the repository's worktrees.",
        git_command(project.root, "worktree", "repair", str(worktree)),
    )


def untrusted_git(
    git_folder: Path,
    worktree: Path,
    *args: str | Path,
    stdin: bytes = b"",
    env: Mapping[str, str] | None = None,
) -> str:
    """Run git on the host in a worktree that an agent has written, and return what it prints.

    Git is given `git_folder`, from `own_folder`, and never reads the worktree's `.git` file.
    """
    pinned = (*without_filters(git_folder), f"--git-dir={git_folder}", f"--work-tree={worktree}")
    return os.fsdecode(run_git(worktree, *pinned, *args, stdin=stdin, env=env).stdout)


def git_folders(checkout: Path) -> tuple[Path, Path]:
    """A checkout's own git folder and the common one, as its `.git` says. So it must be trusted."""
    listed = git(checkout, "rev-parse", "--path-format=absolute", "--git-dir", "--git-common-dir")
    own, common = listed.split("\n")
    return Path(own), Path(common)


def _main_checkout(common: Path) -> Path | None:
    """Find the checkout that stands for a repository. None for a bare one that has no worktree."""
    is_bare = git(common, f"--git-dir={common}", "config", "--default=no", "--bool", "core.bare")
    if common.name == ".git" and is_bare == "false":
        return common.parent
    if named := try_git(common, f"--git-dir={common}", "config", "core.worktree"):
        return (common / named).resolve()  # That of a submodule.
    # The one that was chosen before stays, whichever branch it is on now.
    for project in known_projects():
        if (project.root / ".git").is_file() and find_common_folder(project) == common:
            return project.root
    own = {path: folder for path, folder in _worktrees_in(common).items() if path.is_dir()}

    def branch(folder: Path) -> str | None:
        return try_git(folder, f"--git-dir={folder}", "symbolic-ref", "-q", "HEAD")

    default = branch(common)
    return min(own, key=lambda path: branch(own[path]) != default, default=None)
