"""Ready beads on their way to a session, and those whose dispatch was refused."""

import time

from gemba_tasks.core.project import Project
from gemba_tasks.ledger import database
from gemba_tasks.ledger.sessions import live_beads

# An announcement that has led to no session in this time was lost, as with a restart.
LOST_AFTER_SECONDS = 45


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
    """Give up the bead. With a refusal, it is not announced again until `gemba auto on`."""
    if refusal:
        sql = "REPLACE INTO ready_beads VALUES (?, ?, NULL, ?)"
        database.query(project, sql, bead_id, time.time(), refusal)
    else:
        database.query(project, "DELETE FROM ready_beads WHERE bead = ?", bead_id)


def forget_refusals(project: Project) -> None:
    database.query(project, "DELETE FROM ready_beads WHERE taken_by IS NULL")
