"""Where a project's beads are kept: with `bd`, or in `.beads/issues.jsonl`."""

import json

from gemba_tasks.beads.contract import BeadStore
from gemba_tasks.core.errors import Refused
from gemba_tasks.core.files import read_text
from gemba_tasks.core.project import Project


def open_store(project: Project) -> BeadStore:
    if _owned_by_bd(project):
        from gemba_tasks.beads.bd import BdStore

        return BdStore(project)
    from gemba_tasks.beads.jsonl import JsonlStore

    return JsonlStore(project)


def _owned_by_bd(project: Project) -> bool:
    """Whether bd has a database here, of which `issues.jsonl` is only an export."""
    folder = project.beads
    if any((folder / name).exists() for name in ("redirect", "beads.db")):
        return True
    path = folder / "metadata.json"
    try:
        metadata = json.loads(read_text(path).strip() or "{}")
        return "dolt" in (str(metadata.get(key)).lower() for key in ("backend", "database"))
    except (ValueError, AttributeError) as error:
        raise Refused(
            "bad_beads",
            f"{path} is not a JSON object, so Gemba cannot tell whether bd owns the beads.",
            "Correct it, or take it back from git:  git checkout -- .beads/metadata.json",
        ) from error
