from pathlib import Path
from typing import Any

from prefect import Flow, flow
from prefect.client.schemas.objects import FlowRun, State

from gemba_tasks.ledger.sessions import Session
from gemba_tasks.runs.current import is_first_try, why_stopped
from gemba_tasks.runs.publish_steps import check_publishing, publish_finished
from gemba_tasks.runs.replies import with_request_context
from gemba_tasks.runs.session_steps import (
    actions,
    apply_verdict,
    checkpoint_turn,
    claim_bead,
    hand_in,
    has_reviewer,
    land_work,
    launch_agent,
    outcome_of,
    prepare_worktree,
    report_readiness,
    restart_agent,
    review_work,
    send_feedback,
    settle_bead,
    show_verdict,
    supervising,
    take_checkpoint,
    take_slot,
    verify_work,
)
from gemba_tasks.scm.layout import find_project
from gemba_tasks.sessions.lifecycle import Action
from gemba_tasks.work.claim import Order
from gemba_tasks.work.ending import end_sessions_of_run
from gemba_tasks.work.verdict import Verdict


def end_the_session(flow: Flow[..., Any], flow_run: FlowRun, state: State[Any]) -> None:
    end_sessions_of_run(str(flow_run.id), why_stopped(state))


@flow(flow_run_name="dispatch {bead_id}", on_cancellation=[end_the_session])
@with_request_context
def dispatch(
    project: Path,
    bead_id: str,
    agent: str | None = None,
    base: str | None = None,
    keep: bool = False,
    reuse: bool = False,
    publish: bool = False,
    epic: str | None = None,
) -> dict[str, Any]:
    """Give one bead to an agent and see it through to a verified commit.

    Args:
        project: The absolute path of the repository.
        bead_id: The bead to work on.
        agent: A name from `gemba agents`. Default: the bead's label, or the first installed.
        base: The branch or commit to start from. Default: the default branch.
        keep: Leave the finished agent alive for more turns.
        reuse: Carry on in the bead's worktree even if it is dirty or stale.
        publish: Push the branch and open its pull request at the end.
        epic: The epic whose branch the work starts from and is merged into.
    """
    if publish and is_first_try():
        check_publishing(find_project(project))
    session = claim_bead(project, Order(bead_id, agent, base, epic, keep, reuse))
    outcome = see_through(session)
    if publish:
        outcome["review_url"] = publish_finished(session.project, session.bead)
    return outcome


def see_through(session: Session) -> dict[str, Any]:
    """Do what the session's lifecycle asks for, until its bead is closed or given back."""
    with supervising(session):
        for now, action in actions(session):
            match action:
                case Action.START:
                    report_readiness(now)
                    if take_slot(now):
                        prepare_worktree(now)
                        take_checkpoint(now)
                        launch_agent(now)
                case Action.RESTART:
                    restart_agent(now)
                case Action.CHECKPOINT:
                    checkpoint_turn(now)
                case Action.SEND:
                    send_feedback(now)
                case Action.CHECK:
                    show_verdict(now, judge(now))
        session = settle_bead(session)
    return outcome_of(session)


def judge(session: Session) -> Verdict:
    """Take work that is handed in through the gate. A bead of an epic is checked in its queue."""
    verdict, reviewed = hand_in(session), has_reviewer(session)
    if verdict.passed and (reviewed or not session.epic):
        verdict = verify_work(session, verdict.commit)
    if verdict.passed and reviewed:
        verdict = review_work(session, verdict.commit)
    if verdict.passed and session.epic:
        return land_work(session, verdict.commit, verified=reviewed)
    apply_verdict(session, verdict)
    return verdict
