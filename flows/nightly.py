from prefect import flow

from gemba_tasks.checkpoints.nightly import projects_owed
from gemba_tasks.core.errors import GembaError, explain
from gemba_tasks.runs.checkpoint_steps import take_nightly_checkpoint, thin_checkpoints
from gemba_tasks.runs.replies import with_request_context


@flow(flow_run_name="nightly checkpoints")
@with_request_context
def nightly() -> list[str]:
    """Checkpoint each project that has not had tonight's, and thin its old checkpoints."""
    taken, failures = [], []
    for project in projects_owed():
        try:
            if checkpoint := take_nightly_checkpoint(project):
                taken.append(checkpoint.id)
                thin_checkpoints(project)
        except Exception as error:
            failures.append(f"{project.root}: {explain(error)}")
    if failures:
        raise GembaError("nightly_failed", "\n".join(failures), "It is tried again in an hour.")
    return taken
