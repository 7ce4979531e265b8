"""The `gemba auto` switch, and which ready beads may start without a person asking."""

import json
from pathlib import Path

from gemba_tasks.beads.graph import Graph
from gemba_tasks.core.files import write_atomically
from gemba_tasks.core.home import state_folder
from gemba_tasks.core.project import Project, known_projects
from gemba_tasks.ledger import epics, ready_beads
from gemba_tasks.ledger.sessions import latest_unaccepted
from gemba_tasks.ledger.walks import rejected_work


def switch_on(project: Project) -> None:
    """Switch auto on. Beads whose dispatch was refused get another try."""
    ready_beads.forget_refusals(project)
    set_fault(project, None)
    setting = {"version": 1, "project": str(project.root)}
    write_atomically(_switch(project), json.dumps(setting).encode(), sync=True)


def switch_off(project: Project) -> None:
    _switch(project).unlink(missing_ok=True)


def is_on(project: Project) -> bool:
    return _switch(project).exists()


def projects_switched_on() -> list[Project]:
    if not any(state_folder("auto").glob("*.json")):
        return []
    return [project for project in known_projects() if _switch(project).exists()]


def _switch(project: Project) -> Path:
    return state_folder("auto") / f"{project.key}.json"


def fault(project: Project) -> str | None:
    """Why the service, whose environment is not the user's, could not look for ready beads."""
    try:
        return _switch(project).with_suffix(".fault").read_text()
    except FileNotFoundError:
        return None


def set_fault(project: Project, cause: str | None) -> None:
    path = _switch(project).with_suffix(".fault")
    if cause:
        write_atomically(path, cause.encode(errors="replace"))
    else:
        path.unlink(missing_ok=True)


def held_back(project: Project, graph: Graph) -> dict[str, str]:
    """Why each of these beads waits for a person, or for its epic, even if it is ready."""
    reasons = {
        each.bead: f"its last session {'failed' if each.outcome == 'failed' else 'was canceled'}"
        for each in latest_unaccepted(project)
    }
    reasons |= dict.fromkeys(rejected_work(project), "its work was rejected in a walk")
    for epic in epics.running_epics(project):
        members = (bead.id for bead in graph.descendants(epic.id))
        reasons |= dict.fromkeys(members, f"its epic {epic.id} is running")
    return reasons
