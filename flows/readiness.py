import time
from pathlib import Path
from typing import Any

from prefect import flow

from gemba_tasks.runs import current
from gemba_tasks.runs.publish_steps import check_locally, check_remotes, show_readiness
from gemba_tasks.runs.replies import with_request_context
from gemba_tasks.scm.layout import find_project


@flow(flow_run_name="readiness of {project.name}")
@with_request_context
def readiness(project: Path, session: str | None = None) -> dict[str, Any]:
    """Report on source control, Beads and analysis. Nothing is changed.

    Args:
        project: The absolute path of the repository.
        session: A session, bead or epic. Default: the project and all its worktrees.
    """
    repository = find_project(project)
    found = check_locally(repository, session)
    report = check_remotes(repository, found, started=time.monotonic())
    current.tag(project=repository.name, bead=report["bead"])
    show_readiness(repository, report)
    return report
