"""A session that is not in the ledger, so that a backend confines commands where no agent works."""

import json
import shutil
from pathlib import Path

from gemba_tasks.core.files import write_atomically
from gemba_tasks.core.project import Project
from gemba_tasks.ledger.profile import Profile, Traits
from gemba_tasks.ledger.sessions import Session
from gemba_tasks.scm.worktrees import remove_path

# What a session remembers of its settings and its sandbox, which hold for its stand-in too.
_INHERITED = ("settings.json", "sandbox.json")


def stand_in_for(
    project: Project, name: str, profile: Profile, worktree: Path, bead_id: str
) -> Session:
    return Session(
        project=project,
        id=name,
        claim_id=name,
        work_id=name,
        role="check",
        bead=bead_id,
        title="",
        profile=profile,
        traits=Traits("Invoked", hooks="none", mcp=False),
        worktree=worktree,
        branch="",
        base="",
        base_commit="",
    )


def lay_out(stand_in: Session, like: Session | None, variables: dict[str, str]) -> None:
    """Give the stand-in fresh folders, these variables, and the settings of a live session."""
    for folder in (stand_in.kit, stand_in.kit / "bin", stand_in.spool):
        remove_path(folder)
        folder.mkdir(parents=True)
    for name in _INHERITED:
        (stand_in.folder / name).unlink(missing_ok=True)
        if like and not like.ended_at and (like.folder / name).exists():
            shutil.copyfile(like.folder / name, stand_in.folder / name)
    write_atomically(stand_in.folder / "environment.json", json.dumps(variables).encode())
