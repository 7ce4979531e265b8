"""A verdict on work that was handed in, and what follows from it."""

from dataclasses import dataclass
from typing import Literal

from gemba_tasks.core.settings import Settings
from gemba_tasks.core.text import count, one_line
from gemba_tasks.ledger import budgets, database, escalations
from gemba_tasks.ledger.sessions import Session, Stage, reload
from gemba_tasks.sessions import lifecycle
from gemba_tasks.work.gate import Check, Gate, cannot_start

THEN_DONE = "commit, and run `gemba-state bead-done` again."


@dataclass(frozen=True)
class Verdict:
    result: Literal["passed", "failed", "returned", "held", "void"]
    """`failed` costs an attempt and `returned` does not. `held` work waits for the operator.
    A `void` verdict changes nothing: the work has moved on, and is judged again in its turn."""
    commit: str = ""
    """The commit that was judged."""
    kind: str = ""
    """The kind of escalation: at once if it is held, and after the last attempt if it failed.
    For `returned` work, a name under which to remember that it was."""
    cause: str = ""
    feedback: str = ""
    """What to tell the agent."""
    landed: bool = False

    @property
    def passed(self) -> bool:
        return self.result == "passed"


def verdict_on_failure(gate: Gate, failure: Check, base: str) -> Verdict:
    """Blame the work for a failed check, unless the check cannot start on `base` either."""
    if question := cannot_start(gate, failure, base):
        return Verdict("held", failure.commit, escalations.CANNOT_START, question)
    feedback = f"{failure.report}\n\nFix it, {THEN_DONE}"
    return Verdict("failed", failure.commit, "check_failed", failure.report, feedback)


def is_handed_in(session: Session) -> bool:
    """Tell whether the work still waits for a verdict. A new turn or an end takes it away."""
    return reload(session).stage is Stage.CHECKING


def apply_verdict(session: Session, verdict: Verdict, settings: Settings) -> None:
    """Accept the work, send it back to its agent, or ask the operator about it."""
    with database.transaction(session.project):
        session = reload(session)
        if session.outcome or verdict.result == "void":
            return
        if verdict.passed:
            lifecycle.accept(session, verdict.commit, landed=verdict.landed)
        elif verdict.result == "returned":
            if verdict.kind:
                lifecycle.waive(session, verdict.kind)
            lifecycle.return_work(session, verdict.feedback, failed=False)
        elif verdict.result == "failed":
            _fail_attempt(session, verdict, settings)
        elif session.stage is Stage.CHECKING:  # Otherwise a new turn has made the question moot.
            if verdict.kind in escalations.HOLD_THE_EPIC:
                lifecycle.report_done(session)  # So that it is judged again after the answer.
            escalations.escalate(lifecycle.hold_work(session), verdict.kind, verdict.cause)


def _fail_attempt(session: Session, verdict: Verdict, settings: Settings) -> None:
    lifecycle.return_work(session, verdict.feedback, failed=True)
    tries = budgets.attempts(session.project, session.bead, settings)
    if tries.used >= tries.cap:
        given_up = f"gave up after {count(int(tries.used), 'attempt')}"
        given_up += " in all" if session.earlier else ""
        lifecycle.give_up(session, f"{given_up}: {one_line(verdict.cause, 200)}")
        escalations.escalate(
            session, verdict.kind, f"{tries}.\n{verdict.cause}", urgency="advisory"
        )
