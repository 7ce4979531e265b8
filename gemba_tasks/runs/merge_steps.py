"""The steps of a merge into a branch of the user's."""

import itertools

import httpx
from prefect.exceptions import ObjectNotFound

from gemba_tasks.core import progress
from gemba_tasks.core.errors import GembaError, Refused
from gemba_tasks.core.project import Project
from gemba_tasks.core.settings import load_settings
from gemba_tasks.core.text import fenced, one_line
from gemba_tasks.ledger import revisions
from gemba_tasks.ledger.revisions import Revision
from gemba_tasks.runs import artifacts, current, events
from gemba_tasks.runs.replies import Canceled, Conclusion
from gemba_tasks.runs.revision_steps import await_revision
from gemba_tasks.runs.steps import step, verdict_step
from gemba_tasks.work import merge, revision
from gemba_tasks.work.merge import MergePlan
from gemba_tasks.work.verdict import Verdict


@step("plan the merge")
def plan_merge(project: Project, bead_id: str, into: str | None) -> MergePlan:
    return merge.plan_merge(project, bead_id, into)


@verdict_step("check the merge")
def check_merge(plan: MergePlan) -> Verdict:
    verdict = merge.check_merge(plan, _is_wanted)
    _require_wanted()
    return verdict


@step("move the branch")
def move_branch(plan: MergePlan, commit: str) -> bool:
    if not (moved := merge.carry_out(plan, commit)):
        progress.report(f"{plan.into} or {plan.branch} has moved meanwhile. Merging again.")
    return moved


def send_to_agent(plan: MergePlan, verdict: Verdict) -> None:
    """Have an agent bring the target into the work, and mend what that breaks."""
    project, rounds = plan.project, len(_revisions_so_far(plan.project))
    if rounds >= load_settings(project).verify.attempts:
        raise GembaError(
            "merge_failed",
            f"{plan.into} is unchanged: after {rounds} revisions, {verdict.cause}",
            f"Say how to mend it:  gemba revise {plan.bead.id} TEXT",
        )
    if revision.why_not(project, plan.bead.id):
        raise Refused("merge_failed", verdict.cause, f"Merge it yourself:  git merge {plan.branch}")
    asked = revision.ask(
        project, plan.bead.id, verdict.feedback, key=_key(rounds), to_merge=plan.tip
    )
    progress.report(f"{one_line(verdict.cause, 300)}\nThat goes to an agent, as bead {asked.bead}.")
    _await(project, asked)


def resume_waiting(project: Project) -> None:
    """Wait for the agent that this run had asked, before a restart or a Retry."""
    for asked in _revisions_so_far(project)[-1:]:
        _await(project, asked)


def show_merge(plan: MergePlan) -> Conclusion:
    outcome = merge.outcome_of(plan)
    artifacts.publish("merged", fenced(merge.describe(outcome)), of=plan.bead.id)
    if not plan.already:
        facts = {name: outcome[name] for name in ("bead", "into", "commit", "undo_checkpoint")}
        events.emit("bead.merged", plan.project, plan.bead.id, **facts)
    return Conclusion(outcome, merge.describe(outcome))


def _await(project: Project, asked: Revision) -> None:
    revised = await_revision(project, asked, _is_wanted)
    _require_wanted()
    if not revised.commit:
        again = asked.epic or f"{asked.bead} --reuse"
        raise GembaError(
            "merge_failed",
            f"nothing is merged, since bead {asked.bead} did not mend it: {revised.failure}",
            f"Say what to do:  gemba revise {asked.bead} TEXT\n"
            f"Or try again:    gemba dispatch {again}\nThen merge again.",
        )


def _key(number: int) -> str:
    return f"merge-{current.run_id()}-{number}"


def _revisions_so_far(project: Project) -> list[Revision]:
    found = (revisions.find(project, _key(number)) for number in itertools.count())
    return list(filter(None, itertools.takewhile(bool, found)))


def _is_wanted() -> bool:
    """Tell whether the run still stands. Its thread outlives a Cancel."""
    try:
        state = current.client().read_flow_run(current.flow_run().id).state
    except ObjectNotFound:
        return False
    except httpx.HTTPError:  # The server is restarting.
        return True
    return not (state and (state.is_cancelling() or state.is_cancelled()))


def _require_wanted() -> None:
    if not _is_wanted():
        raise Canceled("canceled", "the merge was cancelled, and nothing is merged.")
