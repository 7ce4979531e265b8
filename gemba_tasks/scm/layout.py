"""Finding a project, and the folders in which git keeps it."""

import os
from pathlib import Path

from gemba_tasks.core.errors import Refused
from gemba_tasks.core.project import Project, known_projects
from gemba_tasks.scm.git import run_git, try_git


def find_project(path: Path) -> Project:
    """The project that `path` belongs to, from its main checkout or any worktree."""
    path = path.expanduser().resolve()
    if not path.is_dir():
        raise Refused("no_such_folder", f"{path} is not a folder.", "Check the path after -C.")
    asked = ("--path-format=absolute", "--git-dir", "--git-common-dir", "--show-toplevel")
    answer = run_git(path, "rev-parse", *asked, ok=None)
    if answer.returncode == 0:
        own, common, top = (Path(os.fsdecode(line)) for line in answer.stdout.splitlines())
        return Project(top if own == common else _main_checkout(common))
    # Checkpoints outlive `rm -rf .git`, so a folder that Gemba knows is still a project.
    for project in known_projects():
        if path.is_relative_to(project.root) or path.is_relative_to(f"{project.root}.worktrees"):
            return project
    raise Refused(
        "not_a_repository",
        f"{path} is not in a git checkout ({answer.stderr.decode(errors='replace').strip()}).",
        "Go to your project, or name it:  gemba -C PATH ...\nOr start a repository:  git init",
    )


def _main_checkout(git_folder: Path) -> Path:
    if git_folder.name == ".git":
        return git_folder.parent
    # A submodule's git folder names its checkout; a bare repository has none.
    return (git_folder / (try_git(git_folder, "config", "core.worktree") or ".")).resolve()
