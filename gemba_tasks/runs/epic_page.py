"""An epic's progress, for the ledger, the waiting terminal and the run's page."""

from gemba_tasks.core import progress
from gemba_tasks.epics.cascade import Cascade
from gemba_tasks.ledger import database, epics
from gemba_tasks.ledger.epic_status import EpicStatus
from gemba_tasks.runs import artifacts
from gemba_tasks.scm.branches import epic_branch

MAX_ROWS = 300
_STATES = ("failed", "running", "queued", "blocked", "done")


def show_progress(run: Cascade, standing: EpicStatus | None = None) -> None:
    standing = standing or run.standing()
    if standing == run.shown:
        return
    epics.save_standing(run.project, standing)
    if before := run.shown:
        for bead_id in sorted({*standing.done} - {*before.done}):
            progress.report(f"{bead_id} is done. {standing.summary()}.")
        for bead_id in sorted({*standing.failed} - {*before.failed}):
            progress.report(f"{bead_id} failed: {standing.reasons[bead_id]}")
    run.shown = standing
    artifacts.publish("epic-progress", _markdown(run, standing), of=run.epic_id)


def _markdown(run: Cascade, standing: EpicStatus) -> str:
    beads = run.plan.graph.beads
    listed = [(bead_id, state) for state in _STATES for bead_id in getattr(standing, state)]
    sql = "SELECT bead, flow_run_id FROM sessions WHERE epic = ? ORDER BY rowid"
    runs = dict(map(tuple, database.query(run.project, sql, run.epic_id)))
    runs |= epics.children(run.project, run.epic_id)
    rows = (
        (
            artifacts.run_link(bead_id, runs.get(bead_id)),
            artifacts.Markdown(state),
            beads[bead_id].title,
            standing.reasons.get(bead_id),
        )
        for bead_id, state in listed[:MAX_ROWS]
    )
    parts = [
        f"## {artifacts.code(run.epic_id)} {artifacts.code(run.plan.epic.title)}",
        f"{standing.summary()}, on {artifacts.code(epic_branch(run.epic_id))}.",
        artifacts.code(standing.reasons.get(run.epic_id)),
        artifacts.table(("Bead", "State", "Title", "Why"), rows),
        f"And {len(listed) - MAX_ROWS:,} more." if len(listed) > MAX_ROWS else "",
    ]
    return "\n\n".join(filter(None, parts))
