"""The steps of a session, as Prefect tasks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from prefect import get_run_logger

from gemba_tasks import progress
from gemba_tasks.checkpoints.recovery import recover_interrupted_restore
from gemba_tasks.errors import GembaError, Refused, explain
from gemba_tasks.locks import locked
from gemba_tasks.project import find_project
from gemba_tasks.runs import children, current, slots
from gemba_tasks.runs.pausing import Pause
from gemba_tasks.runs.replies import Canceled
from gemba_tasks.runs.steps import step
from gemba_tasks.scm.local_health import local_health
from gemba_tasks.sessions import (
    agent_process,
    announcing,
    budgets,
    claiming,
    controls,
    ending,
    escalations,
    evidence,
    placement,
    review,
    snapshots,
    spares,
    store,
    supervision,
    turns,
    views,
)
from gemba_tasks.sessions.last_settings import session_settings
from gemba_tasks.sessions.model import Session
from gemba_tasks.sessions.stillness import working_in
from gemba_tasks.sessions.sync import sync


def _named(template: str, number: Callable[[Session], int]) -> Callable[[dict[str, Any]], str]:
    def name(parameters: dict[str, Any]) -> str:
        return template.format(number(parameters["session"]))

    return name


def _attempt(session: Session) -> int:
    return int(budgets.attempts(session.project, session.bead, session_settings(session)).used) + 1


@step("claim the bead")
def claim_bead(project: Path, order: claiming.Order) -> Session:
    return claiming.claim(
        find_project(project), order, current.run_id(), current.url(), current.asked_at
    )


@contextmanager
def supervising(session: Session) -> Iterator[None]:
    """Be the session's one run. An error fails the session, unless its agent can work on."""
    with locked(session.folder / "run.lock"):
        try:
            yield
        except Exception as error:
            working = store.reload(session).process == "running"
            if working and not isinstance(error, GembaError):
                raise  # The fault is not the agent's; the service hands the session to a new run.
            ending.conclude(session, "failed", " ".join(str(explain(error)).split()))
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
    while not store.reload(session).outcome and not slots.try_to_take(
        current.client(), session, settings
    ):
        if not told:
            told = True
            waiting = f'waiting for a slot: "{session.agent}" or this host is at its limit'
            store.update(session, detail=waiting)
            progress.report(f"{waiting.capitalize()}.")
        with slots.freed:
            slots.freed.wait(5)


@step("prepare the worktree")
def prepare_worktree(session: Session) -> None:
    if not store.reload(session).outcome:
        with working_in(session):
            placement.make_worktree(session)
            placement.set_up_worktree(session, session_settings(session))


@step("checkpoint before the start")
def take_checkpoint(session: Session) -> None:
    snapshots.checkpoint_start(session)


@step("launch the agent")
def launch_agent(session: Session) -> None:
    session = agent_process.start_agent(session)
    if session_settings(session).worktrees.spare:
        spares.order_spare(session)
    announcing.emit(session, "bead.claimed")
    announcing.emit(session, "session.started", fidelity=session.traits.fidelity)


@step(
    "await the turn",
    task_run_name=_named("await turn {}", lambda each: max(turns.count_turns(each), 1)),
)
def _await_turn(session: Session) -> Session:
    pause = Pause()

    def follow(session: Session) -> None:
        announcing.announce_escalations(session)
        pause.follow(session)

    session = supervision.await_news(session, session_settings(session), follow)
    pause.lift()
    return session


def await_turn(session: Session) -> bool:
    """Wait until the agent has done something to judge. False once the session is over."""
    session = store.reload(session)
    if session.outcome or (session.finished and not (session.folder / "settled").exists()):
        return False
    announcing.show_session(session)
    return not _await_turn(session).outcome


@step("checkpoint the turn", task_run_name=_named("checkpoint turn {}", turns.count_turns))
def _checkpoint_turn(session: Session) -> None:
    snapshots.checkpoint_turn(session)


@step("commit the work")
def commit_work(session: Session) -> bool:
    return review.commit_work(session, session_settings(session))


@step("verify the work", task_run_name=_named("verify, attempt {}", _attempt))
def verify_work(session: Session) -> None:
    review.check_work(session, session_settings(session))


@step("merge into the epic")
def merge_into_epic(session: Session) -> None:
    review.merge_work(session, session_settings(session))


@contextmanager
def judging_turn(session: Session) -> Iterator[Session | None]:
    """Checkpoint the turn, and yield the session if its work is handed in.

    A failed attempt is a failed task in the UI, after which the run goes on.
    """
    session = sync(session)
    if turns.awaiting_checkpoint(session):
        try:
            _checkpoint_turn(session)
        except (GembaError, OSError) as error:
            cause = f"No checkpoint of a turn: {explain(error).message}"
            evidence.add(session, "custom", f"no-checkpoint-{session.signals}", cause)
            turns.set_checkpoint(session, turns.awaiting_checkpoint(session) or 0, None)
        announcing.emit(session, "turn.ended", number=turns.count_turns(session))
    recover_interrupted_restore(session.project)
    with working_in(session), suppress(review.AttemptFailed):
        session = store.reload(session)
        yield session if review.is_handed_in(session) else None
    store.update(session, reviewed=session.signals)


@step("send feedback")
def _send_feedback(session: Session) -> None:
    try:
        controls.deliver_follow_up(session)
    except Refused as error:
        get_run_logger().warning("Not sent yet: %s", error)
        store.update(session, follow_up="")
        prompt = f"Gemba could not give the agent this ({error.message})\n\n{session.follow_up}"
        escalations.escalate(session, "provider_error", prompt)


def send_feedback(session: Session) -> None:
    """Give the agent what is waiting for it, if anything is: a new turn, or a new start."""
    session = store.reload(session)
    if session.outcome:
        return
    if not session.finished:
        announcing.show_output(session)
    if controls.can_take_follow_up(session):
        session = supervision.stop_at_cap(session, session_settings(session), starting=True)
        _send_feedback(session)
    elif session.process in ("none", "stopping"):
        agent_process.start_agent(session)  # A restart was cut short.


@step("settle the bead")
def settle_bead(session: Session) -> Session:
    """Close the bead or give it back. With `keep`, the agent lives on under a run of its own."""
    session = store.reload(session)
    if session.finished and session.keep and session.process == "running" and not session.outcome:
        slots.give_back(current.client(), session)
        ending.settle_bead(session)
        session = store.update(session, phase="completed", state_source="backend", detail="")
        parameters = {"project": str(session.project.root), "session_id": session.id}
        children.start_run("follow", parameters, name=f"follow {session.id}", child=False)
    else:
        with store.steering(ending.conclude(session, "completed", "")) as session:
            if not session.ended_at:
                ending.put_away(session)
            # Before the bead closes, so that its dependents find the slot free.
            slots.give_back(current.client(), session)
            session = ending.wind_down(session)
    if session.finished:
        budgets.forget_grants(session.project, session.bead)
    announcing.announce_escalations(session)
    announcing.emit(session, "bead.closed" if session.finished else "bead.released")
    announcing.emit(session, f"session.{session.state}", detail=session.detail)
    announcing.show_session(session)
    if session.launches:
        announcing.show_output(session)
        announcing.show_evidence(session)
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
