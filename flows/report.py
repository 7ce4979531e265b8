from pathlib import Path
from typing import Annotated, Any

from prefect import flow
from pydantic import Field

from gemba_tasks.core.errors import GembaError, explain
from gemba_tasks.core.project import present_projects
from gemba_tasks.reporting.report import MOST_HOURS
from gemba_tasks.runs.night_report import report_on
from gemba_tasks.runs.replies import with_request_context
from gemba_tasks.scm.layout import find_project


@flow(flow_run_name="nightly report")
@with_request_context
def report(
    project: Path | None = None, hours: Annotated[int, Field(gt=0, le=MOST_HOURS)] = 24
) -> list[dict[str, Any]]:
    """Sum up the night: what waits, epics, failures, time, retries, tokens, cost and checkpoints.

    Args:
        project: The absolute path of a repository. Default: every project.
        hours: How far back to look, from the time for which the run was scheduled.
    """
    totals, failures = [], []
    for each in [find_project(project)] if project else present_projects():
        try:
            totals.append(report_on(each, hours))
        except Exception as error:
            failures.append(f"{each.root}: {explain(error)}")
    if failures:
        raise GembaError("report_failed", "\n".join(failures), "Mend that, and Retry this run.")
    return totals
