"""The steps of a session, as Prefect tasks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from prefect import get_run_logger

from gemba_tasks.agents import controls
from gemba_tasks.agents.providers import provider_of, refresh
from gemba_tasks.core import progress
from gemba_tasks.core.errors import GembaError, Refused, explain
from gemba_tasks.core.locks import locked
from gemba_tasks.ledger import budgets, escalations, evidence, turns
from gemba_tasks.ledger.session_settings import session_settings
from gemba_tasks.ledger.sessions import Session, control_lock, reload, update
from gemba_tasks.rollback.recovery import recover_interrupted_restore
from gemba_tasks.runs import children, current, session_page, slots
from gemba_tasks.runs.paused_run import Pause
from gemba_tasks.runs.replies import Canceled
from gemba_tasks.runs.steps import step
from gemba_tasks.scm.layout import find_project
from gemba_tasks.scm.local_health import local_health
from gemba_tasks.sessions import agent_process, checkpoints, views
from gemba_tasks.sessions.freeze import working_in
from gemba_tasks.work import acceptance, claim, ending, supervision
from gemba_tasks.worktrees import preparation, spares


def _named(template: str, number: Callable[[Session], int]) -> Callable[[dict[str, Any]], str]:
    def name(parameters: dict[str, Any]) -> str:
        return template.format(number(parameters["session"]))

    return name


def _attempt(session: Session) -> int:
    return int(budgets.attempts(session.project, session.bead, session_settings(session)).used) + 1


@step("claim the bead")
def claim_bead(project: Path, order: claim.Order) -> Session:
    return claim.claim(
        find_project(project), order, current.run_id(), current.url(), current.asked_at
    )


@contextmanager
def supervising(session: Session) -> Iterator[None]:
    """Be the session's one run. An error fails the session, unless its agent can work on."""
    with locked(session.folder / "run.lock"):
        try:
            yield
        except Exception as error:
            working = reload(session).process == "running"
            if working and not isinstance(error, GembaError):
                raise  # The fault is not the agent's; the service hands the session to a new run.
            ending.set_outcome(session, "failed", " ".join(str(explain(error)).split()))
            with suppress(GembaError):
                settle_bead(session)
            raise


@step("check readiness")
def check_readiness(session: Session) -> None:
    health = local_health(session.project, session.project.root)
    progress.report(f"Main checkout: {health.summary()}")
    if health.clean is False:
        progress.report("Its uncommitted changes stay there; the agent will not see them.")


@step("take a slot")
def take_slot(session: Session) -> None:
    settings, told = session_settings(session), False
    while not reload(session).outcome and not slots.try_to_take(
        current.client(), session, settings
    ):
        if not told:
            told = True
            waiting = f'waiting for a slot: "{session.agent}" or this host is at its limit'
            update(session, detail=waiting)
            progress.report(f"{waiting.capitalize()}.")
        with slots.freed:
            slots.freed.wait(5)


@step("prepare the worktree")
def prepare_worktree(session: Session) -> None:
    if not reload(session).outcome:
        with working_in(session):
            preparation.make_worktree(session)
            preparation.set_up_worktree(session, session_settings(session))


@step("checkpoint before the start")
def take_checkpoint(session: Session) -> None:
    checkpoints.checkpoint_start(session)


@step("launch the agent")
def launch_agent(session: Session) -> None:
    session = agent_process.start_agent(session, provider_of(session))
    if session_settings(session).worktrees.spare:
        spares.order_spare(session)
    session_page.emit(session, "bead.claimed")
    session_page.emit(session, "session.started", fidelity=session.traits.fidelity)


@step(
    "await the turn",
    task_run_name=_named("await turn {}", lambda each: max(turns.count_turns(each), 1)),
)
def _await_turn(session: Session) -> Session:
    pause = Pause()

    def follow(session: Session) -> None:
        session_page.announce_escalations(session)
        pause.follow(session)

    session = supervision.await_news(session, session_settings(session), follow)
    pause.lift()
    return session


def await_turn(session: Session) -> bool:
    """Wait until the agent has done something to judge. False once the session is over."""
    session = reload(session)
    if session.outcome or (session.finished and not (session.folder / "settled").exists()):
        return False
    session_page.show_session(session)
    return not _await_turn(session).outcome


@step("checkpoint the turn", task_run_name=_named("checkpoint turn {}", turns.count_turns))
def _checkpoint_turn(session: Session) -> None:
    checkpoints.checkpoint_turn(session)


@step("commit the work")
def commit_work(session: Session) -> bool:
    return acceptance.commit_work(session, session_settings(session))


@step("verify the work", task_run_name=_named("verify, attempt {}", _attempt))
def verify_work(session: Session) -> None:
    acceptance.check_work(session, session_settings(session))


@step("merge into the epic")
def merge_into_epic(session: Session) -> None:
    acceptance.merge_work(session, session_settings(session))


@contextmanager
def judging_turn(session: Session) -> Iterator[Session | None]:
    """Checkpoint the turn, and yield the session if its work is handed in.

    A failed attempt is a failed task in the UI, after which the run goes on.
    """
    session = refresh(session)
    if turns.awaiting_checkpoint(session):
        try:
            _checkpoint_turn(session)
        except (GembaError, OSError) as error:
            cause = f"No checkpoint of a turn: {explain(error).message}"
            evidence.add(session, "custom", f"no-checkpoint-{session.signals}", cause)
            turns.set_checkpoint(session, turns.awaiting_checkpoint(session) or 0, None)
        session_page.emit(session, "turn.ended", number=turns.count_turns(session))
    recover_interrupted_restore(session.project)
    with working_in(session), suppress(acceptance.AttemptFailed):
        session = reload(session)
        yield session if acceptance.is_handed_in(session) else None
    update(session, reviewed=session.signals)


@step("send feedback")
def _send_feedback(session: Session) -> None:
    try:
        controls.deliver_follow_up(session)
    except Refused as error:
        get_run_logger().warning("Not sent yet: %s", error)
        update(session, follow_up="")
        prompt = f"Gemba could not give the agent this ({error.message})\n\n{session.follow_up}"
        escalations.escalate(session, "provider_error", prompt)


def send_feedback(session: Session) -> None:
    """Give the agent what is waiting for it, if anything is: a new turn, or a new start."""
    session = reload(session)
    if session.outcome:
        return
    if not session.finished:
        session_page.show_output(session)
    if controls.can_take_follow_up(session):
        session = supervision.stop_at_cap(session, session_settings(session), starting=True)
        _send_feedback(session)
    elif session.process in ("none", "stopping"):
        agent_process.start_agent(session, provider_of(session))  # A restart was cut short.


@step("settle the bead")
def settle_bead(session: Session) -> Session:
    """Close the bead or give it back. With `keep`, the agent lives on under a run of its own."""
    session = reload(session)
    if session.finished and session.keep and session.process == "running" and not session.outcome:
        slots.give_back(current.client(), session)
        ending.close_or_release_bead(session)
        session = update(session, phase="completed", state_source="backend", detail="")
        parameters = {"project": str(session.project.root), "session_id": session.id}
        children.start_run("follow", parameters, name=f"follow {session.id}", child=False)
    else:
        with control_lock(ending.set_outcome(session, "completed", "")) as session:
            if not session.ended_at:
                ending.stop_and_checkpoint(session)
            # Before the bead closes, so that its dependents find the slot free.
            slots.give_back(current.client(), session)
            session = ending.finalize(session)
    if session.finished:
        budgets.forget_grants(session.project, session.bead)
    session_page.announce_escalations(session)
    session_page.emit(session, "bead.closed" if session.finished else "bead.released")
    session_page.emit(session, f"session.{session.state}", detail=session.detail)
    session_page.show_session(session)
    if session.launches:
        session_page.show_output(session)
        session_page.show_evidence(session)
    return session


def outcome_of(session: Session) -> dict[str, Any]:
    """The session, if its bead is done. Anything else is no Completed run."""
    if session.finished:
        return views.session_json(session)
    kept = f"The bead is open again, and the work is kept in {session.worktree}."
    if session.outcome == "canceled":
        raise Canceled("canceled", f"{session.bead} was canceled: {session.detail}.", kept)
    raise GembaError(
        "session_failed",
        f"{session.bead} failed: {session.detail.rstrip('.')}.",
        f"{kept}\nRead its output:  gemba peek {session.id}\n"
        f"Carry on:         gemba dispatch {session.bead} --reuse  (or Retry this run)",
    )
