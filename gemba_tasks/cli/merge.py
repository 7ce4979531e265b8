from gemba_tasks.cli import context, output
from gemba_tasks.service.api import call_api
from gemba_tasks.service.calls import start_flow
from gemba_tasks.work.merge import describe, outcome_of, plan_merge


def merge(bead: str, /, *, into: str | None = None) -> None:
    """Merge finished work into a branch of yours, once the result has passed the check.

    Conflicts go to an agent. Your uncommitted changes are kept, and nothing is pushed.

    Args:
        bead: A finished bead or epic.
        into: A local branch. Default: the one that the work started from.
    """
    project = context.project()
    plan = plan_merge(project, bead, into)
    if plan.already:
        outcome = outcome_of(plan)
    else:
        asked = {"project": project.root, "bead_id": plan.bead.id, "into": plan.into}
        call = start_flow("merge", asked)
        try:
            outcome = call.wait()
        except KeyboardInterrupt:
            cancel = {"state": {"type": "CANCELLING"}}
            call_api(call.endpoint, "POST", f"/flow_runs/{call.flow_run_id}/set_state", cancel)
            output.note("Cancelling the merge. An agent that has begun works on:  gemba status")
            raise
    output.show(outcome, describe(outcome))
