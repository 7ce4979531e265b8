"""The steps of a session, as Prefect tasks."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import httpx
from prefect import get_run_logger
from prefect.exceptions import ObjectNotFound

from gemba_tasks.agents import controls
from gemba_tasks.agents.providers import provider_of, refresh
from gemba_tasks.core import progress
from gemba_tasks.core.errors import GembaError, Refused, explain
from gemba_tasks.core.locks import Lock, locked
from gemba_tasks.ledger import budgets, escalations, evidence, failed_starts, turns
from gemba_tasks.ledger.session_settings import session_settings
from gemba_tasks.ledger.sessions import Session, Stage, control_lock, reload
from gemba_tasks.rollback.recovery import recover_interrupted_restore
from gemba_tasks.runs import children, current, session_page, slots
from gemba_tasks.runs.patch_page import show_patch
from gemba_tasks.runs.paused_run import Pause
from gemba_tasks.runs.replies import Canceled
from gemba_tasks.runs.steps import step, verdict_step
from gemba_tasks.scm.epic_branches import listed
from gemba_tasks.scm.layout import find_project
from gemba_tasks.scm.local_health import main_checkout_health
from gemba_tasks.sessions import agent_process, checkpoints, lifecycle, views
from gemba_tasks.sessions.freeze import working_in
from gemba_tasks.sessions.lifecycle import Action
from gemba_tasks.sessions.transcript import last_lines
from gemba_tasks.work import (
    acceptance,
    claim,
    ending,
    fallback,
    hand_over,
    merge_queue,
    review,
    supervision,
    verdict,
)
from gemba_tasks.work.gate import Check
from gemba_tasks.work.merge_queue import Batch
from gemba_tasks.work.starting_point import move_up
from gemba_tasks.work.verdict import Verdict
from gemba_tasks.worktrees import preparation, setup, spares

# Faults of the machine or the server, which the next run may not meet.
_TRANSIENT = (OSError, sqlite3.OperationalError, httpx.HTTPError, ObjectNotFound)
_LAST_LINES, _LINE_WIDTH = 15, 300


def _named(template: str, number: Callable[[Session], int]) -> Callable[[dict[str, Any]], str]:
    def name(parameters: dict[str, Any]) -> str:
        return template.format(number(parameters["session"]))

    return name


def _attempt(session: Session) -> int:
    return int(budgets.attempts(session.project, session.bead, session_settings(session)).used) + 1


@step("claim the bead")
def claim_bead(project: Path, order: claim.Order) -> Session:
    found = find_project(project)
    with failed_starts.noting(found, order.bead, current.run_id()):
        session = claim.claim(found, order, current.run_id(), current.url(), current.asked_at)
    return fallback.look_ahead(session)


@contextmanager
def supervising(session: Session) -> Iterator[None]:
    """Be the session's one run. An error fails the session, unless its agent can work on."""
    with locked(session.folder / Lock.SESSION_RUN):
        try:
            yield
        except Exception as error:
            session = reload(session)
            if not isinstance(error, GembaError) and (session.launches or session.outcome):
                # The fault is not the agent's, so the service hands the session to a new run.
                supervision.note_fault(session, error, transient=isinstance(error, _TRANSIENT))
            elif not session.outcome:
                lifecycle.set_outcome(session, "failed", " ".join(str(explain(error)).split()))
                with suppress(GembaError):
                    settle_bead(session)
            raise


def actions(session: Session) -> Iterator[tuple[Session, Action]]:
    """Yield the session as it is now with its next action, until it is time to settle its bead."""
    while True:
        session, action = supervision.next_step(session, session_settings(session))
        if action is Action.WAIT:
            session_page.show_session(session)
            session, action = _await_turn(session)
        if action is Action.SETTLE:
            return
        if action is Action.PASS_ON:
            _pass_on(session)
        else:
            yield session, action


@step("pass it on", task_run_name="find the next agent")
def _pass_on(session: Session) -> None:
    settings = session_settings(session)
    session = fallback.pass_on(session, settings)
    if session.stage is Stage.PASSING:
        slots.give_back(current.client(), session)
        last, story = session.earlier[-1], hand_over.story(session)
        session_page.emit(
            session, "session.passed_on", previous=last.agent, turns=last.turns, detail=story
        )
        progress.report(f"{story}.")
        if session.launches:
            take_slot(session)
        fallback.make_ready(session, settings)
        if session.role == "author":
            session_page.tag_run(session)


@step("check readiness")
def report_readiness(session: Session) -> None:
    """Say how the main checkout stands, since the agent will not see what is uncommitted."""
    health = main_checkout_health(session.project)
    progress.report(f"Main checkout: {health.summary()}")
    if health.clean is False:
        progress.report("Its uncommitted changes stay there; the agent will not see them.")


@step("take a slot")
def take_slot(session: Session) -> bool:
    """Wait for a slot. False if the session was ended first."""
    settings, told = session_settings(session), False
    while not reload(session).outcome:
        if slots.try_to_take(current.client(), session, settings):
            return True
        if not told:
            told = True
            waiting = f'waiting for a slot: "{session.agent}" or this host is at its limit'
            lifecycle.describe(session, waiting)
            progress.report(f"{waiting.capitalize()}.")
            if session.role == "author":
                session_page.tag_run(session)
        with slots.freed:
            slots.freed.wait(5)
    return False


@step("prepare the worktree")
def prepare_worktree(session: Session) -> None:
    if not reload(session).outcome:
        session = move_up(session)
        with working_in(session):
            preparation.make_worktree(session)
            setup.set_up(session, session_settings(session))


@step("checkpoint before the start")
def take_checkpoint(session: Session) -> None:
    if not (session := reload(session)).outcome:
        checkpoints.checkpoint_start(session)


@step("launch the agent")
def launch_agent(session: Session) -> None:
    session = agent_process.start_agent(session, provider_of(session))
    if not session.launches:
        return  # It was ended while its worktree was being prepared.
    if session_settings(session).worktrees.spare:
        spares.order_spares(session)
    session_page.emit(session, "bead.claimed")
    session_page.emit(session, "session.started", fidelity=session.traits.fidelity)
    session_page.tag_run(session)


@step(
    "await the turn",
    task_run_name=_named("await turn {}", lambda each: max(turns.count_turns(each), 1)),
)
def _await_turn(session: Session) -> tuple[Session, Action]:
    pause, settings = Pause(), session_settings(session)

    def follow(session: Session) -> None:
        session_page.announce_escalations(session)
        slots.follow(current.client(), session, settings)
        pause.follow(session)

    found = supervision.await_step(session, settings, follow)
    pause.lift()
    return found


@step("checkpoint the turn", task_run_name=_named("checkpoint turn {}", turns.count_turns))
def _checkpoint_turn(session: Session) -> None:
    checkpoints.checkpoint_turn(session)


def checkpoint_turn(session: Session) -> None:
    """Checkpoint the turn that has ended. If that fails the evidence says so, and work goes on."""
    try:
        _checkpoint_turn(session)
    except (GembaError, OSError) as error:
        turn_id = turns.awaiting_checkpoint(session) or 0
        cause = f"No checkpoint of a turn: {explain(error).message}"
        evidence.add(session, "custom", f"no-checkpoint-{turn_id}", cause)
        turns.set_checkpoint(session, turn_id, None)
    session_page.emit(session, "turn.ended", number=turns.count_turns(session))


def hand_in(session: Session) -> Verdict:
    """Commit the session's work, unless it has been taken back since it was handed in."""
    recover_interrupted_restore(session.project)
    with working_in(session):
        handed_in = supervision.hand_in(session, session_settings(session))
        return _commit_work(handed_in) if handed_in else Verdict("void")


@verdict_step("commit the work")
def _commit_work(session: Session) -> Verdict:
    return acceptance.commit_work(session, session_settings(session))


def has_reviewer(session: Session) -> bool:
    return review.is_wanted(session, session_settings(session))


@verdict_step("verify the work", task_run_name=_named("verify, attempt {}", _attempt))
def verify_work(session: Session, commit: str) -> Verdict:
    return acceptance.check_work(session, commit, session_settings(session))


@verdict_step("review the work", task_run_name=_named("review, round {}", review.round_of))
def review_work(session: Session, commit: str) -> Verdict:
    return review.review(session, commit, session_settings(session), _run_reviewer)


def _run_reviewer(author: Session, reviewer: Session) -> None:
    """See a reviewer through to its end, on the slot that its idle author gives up."""
    slots.hand_over(current.client(), author, reviewer, session_settings(author))
    try:
        for now, action in actions(reviewer):
            match action:
                case Action.START:
                    take_slot(now)
                    review.prepare(now)
                    agent_process.start_agent(now, provider_of(now))
                case Action.RESTART:
                    restart_agent(now)
                case Action.SEND:
                    _send_feedback(now)
                case Action.CHECK:
                    lifecycle.set_outcome(now, "completed", "")
    except GembaError as error:
        lifecycle.set_outcome(reviewer, "failed", " ".join(str(error).split()))
    slots.give_back(current.client(), ending.finalize(reviewer))
    session_page.announce_escalations(reviewer)


@verdict_step("land the work", task_run_name=_named("land, attempt {}", _attempt))
def land_work(session: Session, commit: str, verified: bool) -> Verdict:
    """Wait in the epic's merge queue, which applies the verdict itself."""
    return merge_queue.land(session, commit, verified=verified, check=_check_batch, attend=_attend)


def _attend(session: Session) -> None:
    session_page.announce_escalations(refresh(session))


def _check_batch(batch: Batch) -> Check:
    """Check a batch as a task of its own, which shows as failed if the check does."""
    checks = []

    @verdict_step("check a batch", task_run_name=_literal(f"check {listed(batch.beads)}"))
    def check() -> Verdict:
        checks.append(found := merge_queue.check_batch(batch))
        return Verdict("passed" if found.passed else "failed", "", "check_failed", found.report)

    check()
    return checks[-1]


def _literal(name: str) -> Callable[[], str]:
    """Keep Prefect from reading a bead's id as a template."""
    return lambda: name


def apply_verdict(session: Session, found: Verdict) -> None:
    verdict.apply_verdict(refresh(session), found, session_settings(session))


def show_verdict(session: Session, found: Verdict) -> None:
    if not found.passed and found.result != "void":
        session_page.show_output(reload(session))


@step("verify the later commits")
def _verify_later_commits(session: Session) -> None:
    acceptance.check_later_commits(session, session_settings(session))


def verify_later_commits(session: Session) -> None:
    """Check what a kept agent has committed. If that cannot be done, the evidence says so."""
    with suppress(GembaError):
        _verify_later_commits(reload(session))


@step("send feedback")
def _send_feedback(session: Session) -> None:
    try:
        controls.deliver_follow_up(session)
    except Refused as error:
        get_run_logger().warning("Not sent yet: %s", error)
        lifecycle.set_follow_up(session, "")
        prompt = f"Gemba could not give the agent this ({error.message})\n\n{session.follow_up}"
        escalations.escalate(session, "provider_error", prompt)


def send_feedback(session: Session) -> None:
    """Give the agent its follow-up. To start again, it needs the slot that it gave up."""
    if session.process != "running" and not (session.slots or session.accepted):
        take_slot(session)
    _send_feedback(session)


def restart_agent(session: Session) -> None:
    agent_process.start_agent(session, provider_of(session))


@step("settle the bead")
def settle_bead(session: Session) -> Session:
    """Close the bead or give it back. With `keep`, the agent lives on under a run of its own."""
    session = reload(session)
    if session.accepted and session.keep and session.process == "running" and not session.outcome:
        slots.give_back(current.client(), session)
        session = ending.close_or_release_bead(session)
        parameters = {"project": str(session.project.root), "session_id": session.id}
        children.start_run("keep", parameters, name=f"keep {session.id}", child=False)
    else:
        with control_lock(lifecycle.set_outcome(session, "completed", "")) as session:
            ending.stop_and_checkpoint(session)
            # Before the bead closes, so that its dependents find the slot free.
            slots.give_back(current.client(), session)
            session = ending.finalize(session)
    if session.accepted:
        budgets.forget_grants(session.project, session.bead)
    session_page.announce_escalations(session)
    session_page.emit(session, "bead.closed" if session.accepted else "bead.released")
    session_page.emit(session, f"session.{session.state}", detail=session.detail)
    session_page.show_session(session)
    if session.launches:
        session_page.show_output(session)
        session_page.show_evidence(session)
        show_patch(session.project, session.bead, [session])
    return session


def outcome_of(session: Session) -> dict[str, Any]:
    """Return the session as JSON if its bead is done, and otherwise raise why it is not."""
    if session.accepted:
        return views.session_json(session)
    kept = "The bead is open again."
    if session.worktree.is_dir():
        kept = f"The bead is open again, and the work is kept in {session.worktree}."
    if session.outcome == "canceled":
        how = "canceled" if session.launches else "cancelled before it started"
        raise Canceled("canceled", f"{session.bead} was {how}: {session.detail}.", kept)
    cause = [f"{session.bead} failed: {session.detail.rstrip('.')}."]
    if session.exit_status and (output := last_lines(session, _LAST_LINES)):
        cause += ["Its last lines:", *(f"  {line[:_LINE_WIDTH]}" for line in output.splitlines())]
    fix = [
        kept,
        *([f"Read its output:  gemba peek {session.id}"] if session.launches else []),
        f"Carry on:         gemba dispatch {session.bead} --reuse  (or Retry this run)",
    ]
    raise GembaError("session_failed", "\n  ".join(cause), "\n".join(fix))
