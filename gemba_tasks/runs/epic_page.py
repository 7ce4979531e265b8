"""An epic's progress, for the ledger, the waiting terminal and the run's page."""

from gemba_tasks.core import progress
from gemba_tasks.epics.cascade import Cascade
from gemba_tasks.ledger import epics
from gemba_tasks.ledger.epic_status import EpicStatus
from gemba_tasks.ledger.sessions import run_ids_of_epic
from gemba_tasks.runs import artifacts
from gemba_tasks.scm.branches import epic_branch

MAX_ROWS = 300


def show_progress(run: Cascade, status: EpicStatus | None = None) -> None:
    status = status or run.status()
    if status == run.shown:
        return
    epics.save_status(run.project, status)
    if before := run.shown:
        for bead_id in sorted({*status.done} - {*before.done}):
            progress.report(f"{bead_id} is done. {status.summary()}.")
        for bead_id in sorted({*status.failed} - {*before.failed}):
            progress.report(f"{bead_id} failed: {status.reasons[bead_id]}")
    run.shown = status
    artifacts.publish("epic-progress", _markdown(run, status), of=run.epic_id)


def _markdown(run: Cascade, status: EpicStatus) -> str:
    beads = run.plan.graph.beads
    listed = list(status.states().items())
    runs = run_ids_of_epic(run.project, run.epic_id)
    runs |= epics.children(run.project, run.epic_id)
    rows = (
        (
            artifacts.run_link(bead_id, runs.get(bead_id)),
            artifacts.Markdown(state),
            beads[bead_id].title,
            status.reasons.get(bead_id),
        )
        for bead_id, state in listed[:MAX_ROWS]
    )
    parts = [
        f"## {artifacts.code(run.epic_id)} {artifacts.code(run.plan.epic.title)}",
        f"{status.summary()}, on {artifacts.code(epic_branch(run.epic_id))}.",
        artifacts.code(status.reasons.get(run.epic_id)),
        artifacts.table(("Bead", "State", "Title", "Why"), rows),
        f"And {len(listed) - MAX_ROWS:,} more." if len(listed) > MAX_ROWS else "",
    ]
    return "\n\n".join(filter(None, parts))
