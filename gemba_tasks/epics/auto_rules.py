"""The `gemba auto` switch, and which ready beads may start without a person asking."""

import json
import time
from pathlib import Path

from gemba_tasks.beads.graph import Graph
from gemba_tasks.core.files import write_atomically
from gemba_tasks.core.home import state_folder
from gemba_tasks.core.project import Project
from gemba_tasks.ledger import database, epics
from gemba_tasks.ledger.trusted_beads import live_beads
from gemba_tasks.ledger.walks import rejected_work

# An announcement that has led to no session in this time was lost, as with a restart.
LOST_AFTER_SECONDS = 45


def switch_on(project: Project) -> None:
    """Beads whose dispatch was refused get another try."""
    database.query(project, "DELETE FROM ready_beads WHERE taken_by IS NULL")
    set_fault(project, None)
    setting = {"version": 1, "project": str(project.root)}
    write_atomically(_switch(project), json.dumps(setting).encode(), sync=True)


def switch_off(project: Project) -> None:
    _switch(project).unlink(missing_ok=True)


def is_on(project: Project) -> bool:
    return _switch(project).exists()


def projects_switched_on() -> list[Project]:
    projects = []
    for path in state_folder("auto").glob("*.json"):
        try:
            projects.append(Project(Path(json.loads(path.read_bytes())["project"])))
        except FileNotFoundError:
            continue
    return projects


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
    latest = "SELECT bead, max(rowid), finished, outcome FROM sessions WHERE launches GROUP BY bead"
    reasons = {
        bead_id: f"its last session {'failed' if outcome == 'failed' else 'was canceled'}"
        for bead_id, _, finished, outcome in database.query(project, latest)
        if outcome and not finished
    }
    reasons |= dict.fromkeys(rejected_work(project), "its work was rejected in a walk")
    for epic in epics.select(project, "ended_at IS NULL"):
        members = (bead.id for bead in graph.descendants(epic.id))
        reasons |= dict.fromkeys(members, f"its epic {epic.id} is running")
    return reasons


def refusals(project: Project) -> dict[str, str]:
    sql = "SELECT bead, refusal FROM ready_beads WHERE refusal NOTNULL"
    return dict(map(tuple, database.query(project, sql)))


def on_their_way(project: Project) -> set[str]:
    sql = "SELECT bead FROM ready_beads WHERE refusal IS NULL AND abs(? - at) < ?"
    return {row[0] for row in database.query(project, sql, time.time(), LOST_AFTER_SECONDS)}


def mark_announced(project: Project, bead_id: str) -> None:
    database.query(
        project, "REPLACE INTO ready_beads VALUES (?, ?, NULL, NULL)", bead_id, time.time()
    )


def take(project: Project, bead_id: str, flow_run_id: str) -> bool:
    """Become the one run that dispatches the bead, however many events name it."""
    others = "SELECT 1 FROM ready_beads WHERE bead = ? AND taken_by != ? AND abs(? - at) < ?"
    with database.transaction(project):
        taken = database.query(
            project, others, bead_id, flow_run_id, time.time(), LOST_AFTER_SECONDS
        )
        if taken or bead_id in live_beads(project):
            return False
        sql = "REPLACE INTO ready_beads VALUES (?, ?, ?, NULL)"
        database.query(project, sql, bead_id, time.time(), flow_run_id)
        return True


def let_go(project: Project, bead_id: str, refusal: str | None = None) -> None:
    """With a refusal, the bead is not announced again until `gemba auto on`."""
    if refusal:
        sql = "REPLACE INTO ready_beads VALUES (?, ?, NULL, ?)"
        database.query(project, sql, bead_id, time.time(), refusal)
    else:
        database.query(project, "DELETE FROM ready_beads WHERE bead = ?", bead_id)
