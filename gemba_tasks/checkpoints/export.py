"""Writing a checkpoint's files to a new folder."""

import shutil
from pathlib import Path

from gemba_tasks.checkpoints import trees
from gemba_tasks.checkpoints.objects import open_objects
from gemba_tasks.checkpoints.snapshots import Snapshot
from gemba_tasks.checkpoints.writer import write_files
from gemba_tasks.core.errors import Refused
from gemba_tasks.core.project import Project
from gemba_tasks.ledger.checkpoints import Part


def export(project: Project, part: Part, folder: Path) -> int:
    """Return the number of files."""
    is_new = not folder.exists()
    if not is_new and (not folder.is_dir() or any(folder.iterdir())):
        raise Refused("not_empty", f"{folder} already exists.", "Name a new or empty folder.")
    with open_objects(project) as objects:
        snapshot = Snapshot.load(objects, part.snapshot)
        steps = list(trees.differences(objects, None, snapshot.files))
        # Files of a private worktree rely on its folder to keep others out.
        hidden = part.worktree.is_dir() and not part.worktree.stat().st_mode & 0o077
        folder.mkdir(0o700 if hidden else 0o777, parents=True, exist_ok=True)
        try:
            write_files(objects, folder, steps, snapshot.private, "export", again=False)
        except BaseException:
            if is_new:
                shutil.rmtree(folder, ignore_errors=True)
            raise
    return sum(not step.is_folder for step in steps)
