from pathlib import Path
from typing import Any

from prefect import flow

from gemba_tasks.core import progress
from gemba_tasks.runs.auto_dispatch import await_agent, reason_to_pass, start_dispatch
from gemba_tasks.runs.replies import with_request_context
from gemba_tasks.scm.layout import find_project


@flow(flow_run_name="ready {bead_id}")
@with_request_context
def on_bead_ready(project: Path, bead_id: str, source: str = "") -> dict[str, Any]:
    """Dispatch the bead of a `gemba.bead.ready` event, unless that would repeat something.

    Args:
        project: The absolute path of the repository.
        bead_id: The bead that the event names.
        source: `auto` for Gemba's own events, which `gemba auto off` stops.
    """
    found = find_project(project)
    reason = reason_to_pass(found, bead_id, source)
    if reason is None:
        reason = await_agent(found, bead_id, start_dispatch(found, bead_id), source)
    progress.report(f"Nothing started: {reason}" if reason else f"An agent has {bead_id}.")
    return {"started": reason is None, "reason": reason}
