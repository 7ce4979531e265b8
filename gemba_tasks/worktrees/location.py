"""Noting where a project is and where its beads are, and following it when it has been moved."""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from gemba_tasks.core import progress
from gemba_tasks.core.errors import Refused
from gemba_tasks.core.files import write_atomically
from gemba_tasks.core.home import home
from gemba_tasks.core.project import Project
from gemba_tasks.scm.git import run_git
from gemba_tasks.scm.layout import find_common_folder, find_project, linked_worktrees


def open_project(folder: Path) -> Project:
    """Find the project that a user in `folder` means, and bring its record up to date."""
    project = find_project(folder)
    if not (common := find_common_folder(project)):
        return project
    mark = _mark_of(common)
    if not project.is_known and (before := _moved_from(mark)):
        project = _follow(before, project.root)
    subfolder = _subfolder(project, folder)
    with suppress(OSError):  # In a sandbox, Gemba's state cannot be written.
        project.note(mark=mark, subfolder=subfolder)
    return project


def _mark_of(common: Path) -> str:
    """Return what tells this repository from any other clone, and goes with it when it moves.

    Git writes `description` once, so its time serves, and nothing need be added to the repository.
    """
    files = (common / name for name in ("description", "objects/info", "HEAD"))
    return str(next(filter(Path.exists, files)).stat().st_mtime_ns)


def _moved_from(mark: str) -> Project | None:
    for record in home().glob("locations/*.json"):
        noted = json.loads(record.read_bytes())
        if noted.get("mark") == mark and not os.path.lexists(noted["root"]):
            return before if (before := Project(Path(noted["root"]))).is_known else None
    return None


def _follow(before: Project, root: Path) -> Project:
    """Give the history of a project that is gone to the one at `root`. It is safe to repeat."""
    from gemba_tasks.ledger.worktrees import move_paths

    moved = _mover(before.root, root)
    move_paths(before, moved)
    # Git's own record of each worktree, and each worktree's of the repository, is a full path.
    worktrees = [moved(path) for path in linked_worktrees(Project(root))]
    run_git(root, "worktree", "repair", *filter(Path.is_dir, worktrees), ok=None)
    write_atomically(before.state / "root", os.fsencode(root), sync=True)
    Project(root).note(key=before.key, subfolder=before.location.get("subfolder", ""))
    before.note(key=os.urandom(6).hex(), mark="")  # Whatever comes to the old place starts afresh.
    progress.report(f"This project was moved from {before.root}, and has its history again.")
    return Project(root)


def _mover(old: Path, new: Path) -> Callable[[Path], Path]:
    """Return a function that says where a checkout of the project is now, or would be."""
    beside = Path(f"{old}.worktrees")

    def moved(path: Path) -> Path:
        if path.is_relative_to(old):
            return new / path.relative_to(old)
        places = [path, Path(os.path.normpath(new / os.path.relpath(path, old)))]
        usual = Path(f"{new}.worktrees") / path.name if path.parent == beside else path
        return next(filter(Path.exists, places), usual)

    return moved


def _subfolder(project: Project, folder: Path) -> str:
    """Find the folder of a monorepo that holds `.beads`: as bd does, the nearest one above."""
    root, noted = project.root, project.beads.parent
    if folder.is_relative_to(root):
        inside = folder
    else:
        prefix = run_git(folder, "rev-parse", "--show-prefix", ok=None).stdout
        inside = root / os.fsdecode(prefix).removesuffix("\n")
    above = (each for each in (inside, *inside.parents) if each.is_relative_to(root))
    nearest = next((each for each in above if (each / ".beads").is_dir()), None)
    if not project.beads.is_dir():
        return os.path.relpath(nearest or _only_tracker(root), root)
    if nearest in (None, root) or (nearest / ".beads").samefile(project.beads):
        return os.path.relpath(noted, root)
    if linked_worktrees(project).keys() & {nearest, *nearest.parents} - {root}:
        return os.path.relpath(noted, root)  # It is a copy, in a worktree below the checkout.
    raise Refused(
        "second_tracker",
        f"{nearest} has beads of its own, but in this repository Gemba follows {project.beads}.",
        f"Run it from {noted}, or give the other tracker a clone of its own.",
    )


def _only_tracker(root: Path) -> Path:
    near = (each.parent for pattern in ("*/.beads", "*/*/.beads") for each in root.glob(pattern))
    own = [
        each for each in near if not (each / ".git").exists() and "node_modules" not in each.parts
    ]
    return own[0] if len(own) == 1 else root
