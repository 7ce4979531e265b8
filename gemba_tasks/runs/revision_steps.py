"""Having an agent change a branch from inside a run, and waiting for what comes of it."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from gemba_tasks.core import progress
from gemba_tasks.core.errors import GembaError
from gemba_tasks.core.project import Project
from gemba_tasks.core.text import one_line
from gemba_tasks.core.waiting import wait_until
from gemba_tasks.ledger import revisions
from gemba_tasks.ledger.escalations import open_escalations
from gemba_tasks.ledger.revisions import Revision
from gemba_tasks.ledger.sessions import sessions_of
from gemba_tasks.runs import current
from gemba_tasks.runs.prefect_internals import link_to_child
from gemba_tasks.runs.steps import step
from gemba_tasks.service.calls import join_run
from gemba_tasks.work.revision import ask, start, verified_commit, why_not

_GLANCE_SECONDS = 0.3


@dataclass(frozen=True)
class Revised:
    commit: str | None
    """The branch's new verified tip."""
    failure: str = ""
    """Why there is none."""


def revise_and_wait(
    project: Project,
    bead_id: str,
    text: str,
    *,
    key: str,
    merge: str | None = None,
    wanted: Callable[[], bool] = lambda: True,
) -> Revised:
    """Give the text to an agent, once for each key. With `merge`, it must merge that commit."""
    if not revisions.find(project, key) and (refusal := why_not(project, bead_id)):
        raise refusal
    return await_revision(project, ask(project, bead_id, text, key=key, to_merge=merge), wanted)


@step("await the revision", task_run_name="await {revision.bead}")
def await_revision(project: Project, revision: Revision, wanted: Callable[[], bool]) -> Revised:
    """Wait for the revision's run, and for its agent, which outlives a run that breaks off."""
    told: set[str] = set()

    def given_up() -> bool:
        time.sleep(_GLANCE_SECONDS)
        for each in open_escalations(project):
            if each.bead == revision.bead and each.blocking and each.id not in told:
                told.add(each.id)
                asked = one_line(each.prompt, 300)
                progress.report(f"{each.bead} waits for you ({each.id}): {asked}")
        return not wanted()

    def as_child(name: str) -> dict[str, str]:
        link = link_to_child(current.client(), current.flow_run().id, name)
        return {"parent_task_run_id": str(link)}

    failure, revision = "", revisions.find(project, revision.key) or revision
    try:
        if not (revision.flow_run_id or revision.done):
            start(project, revision, as_child).wait(given_up)
        elif revision.flow_run_id and (call := join_run(revision.flow_run_id)):
            call.wait(given_up)
    except GembaError as error:
        failure = error.message
    wait_until(lambda: not _is_at_work(project, revision) or given_up())
    return _outcome(project, revision, failure)


def _is_at_work(project: Project, revision: Revision) -> bool:
    return any(not (each.settled or each.ended_at) for each in sessions_of(project, revision.bead))


def _outcome(project: Project, revision: Revision, failure: str) -> Revised:
    if (now := revisions.find(project, revision.key)) and now.done:
        commit = verified_commit(project, revision.bead)
        is_new = commit != revision.start
        return Revised(commit) if is_new else Revised(None, "the agent changed nothing")
    since = [each for each in sessions_of(project, revision.bead) if each.outcome]
    if since and (since[-1].ended_at or revision.at) >= revision.at:
        return Revised(None, since[-1].detail)
    return Revised(None, failure or "no agent has finished it")
