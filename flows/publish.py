from pathlib import Path

from prefect import flow

from gemba_tasks.runs.publish_steps import publish_branch
from gemba_tasks.runs.replies import with_request_context
from gemba_tasks.scm.layout import find_project


@flow(flow_run_name="publish {bead_id}")
@with_request_context
def publish(
    project: Path, bead_id: str, draft: bool = False, push_only: bool = False, follow: bool = False
) -> dict[str, str | None]:
    """Push a bead's or an epic's branch, and open or update its pull request.

    Args:
        project: The absolute path of the repository.
        bead_id: The bead or epic to publish.
        draft: Open the pull request as a draft.
        push_only: Push, and leave pull requests alone.
        follow: Give its failed checks, conflicts and reviews to an agent, and push the fixes.
    """
    repository = find_project(project)
    return {"url": publish_branch(repository, bead_id, draft, push_only, follow) or None}
