"""Answering an escalation, once."""

from contextlib import suppress

from gemba_tasks.agents import controls
from gemba_tasks.agents.providers import provider_of, refresh
from gemba_tasks.beads.stores import open_store
from gemba_tasks.core import caller
from gemba_tasks.core.errors import GembaError, Refused, UsageError
from gemba_tasks.core.project import Project
from gemba_tasks.core.settings import load_settings
from gemba_tasks.core.text import one_line, printable
from gemba_tasks.ledger import audit, budgets, database, epics, escalations
from gemba_tasks.ledger.escalations import Escalation
from gemba_tasks.ledger.sessions import Session, control_lock, find_session, live_beads, reload
from gemba_tasks.service.calls import parameters_of, start_flow
from gemba_tasks.sessions import lifecycle
from gemba_tasks.sessions.lifecycle import set_outcome
from gemba_tasks.sessions.provider import Decision
from gemba_tasks.work.ending import finalize
from gemba_tasks.work.owners import owner_of

# To approve one of these is to take the work as it is.
_WAIVABLE = ("turn_unfinished", "no_change", "bead_done_with_dirty_worktree", escalations.REVIEW)
_GO_ON = "Go on with the task."


def respond(
    project: Project, escalation_id: str, decision: Decision, text: str = "", via: str = ""
) -> str:
    """Carry out the answer, and say what came of it."""
    text = printable(text).strip()
    asked = one_line(f"{escalation_id} {decision} {text}", 300) + (f" ({via})" if via else "")
    session = find_session(project, escalations.find_escalation(project, escalation_id).session)
    try:
        with control_lock(session) as session:
            session = refresh(session)
            escalation = escalations.find_escalation(project, escalation_id)
            _require_answerable(escalation, decision, text)
            result = _carry_out(session, escalation, decision, text)
    except GembaError as error:
        audit.record(project, "respond", asked=asked, outcome=f"refused: {error.message}")
        raise
    resolved = f"{escalation.kind} of {escalation.bead}"
    audit.record(project, "respond", asked=asked, resolved=resolved, outcome=result)
    return result


def _require_answerable(escalation: Escalation, decision: Decision, text: str) -> None:
    if escalation.closed_at:
        raise Refused(
            "escalation_closed",
            f"{escalation.id} is already closed: {escalation.resolution}.",
            "See what is open:  gemba escalations",
        )
    if decision != "defer" and decision not in escalation.answers:
        ways = [f"{name}: {meaning}" for name, meaning in escalation.as_json()["answers"].items()]
        raise Refused(
            "unavailable", f"{escalation.id} cannot be answered with {decision}.", "\n".join(ways)
        )
    if decision == "modify" and not text:
        raise UsageError(
            "text_needed", "modify needs TEXT.", f"gemba respond {escalation.id} modify TEXT"
        )


def _carry_out(session: Session, escalation: Escalation, decision: Decision, text: str) -> str:
    resolution = f"answered {decision} by {caller.name()}"
    if decision == "defer":
        escalations.defer(session.project, escalation)
        return "deferred; it stays open"
    if escalation.request:
        provider_of(session).answer(session, escalation, decision, text)
        escalations.close(session, [escalation], resolution)
        return "the agent has the answer"
    if escalation.kind == escalations.EPIC_MOVED:
        escalations.close(session, [escalation], resolution)
        return "noted"
    if session.outcome:
        result = _after_the_end(session, escalation, decision, text)
        escalations.close(session, [escalation], resolution)
        return result
    with database.transaction(session.project):
        escalations.close(session, [escalation], resolution)
        _steer(session, escalation, decision, text)
        session = reload(session)
    if session.outcome:
        finalize(session)
        return "the session has ended, and the bead is given back"
    if (
        session.follow_up
        and session.process == "running"
        and "send_turn" not in session.traits.lacks
    ):
        with suppress(GembaError):  # It is kept, and the run delivers it.
            controls.deliver_follow_up(session)
    if reload(session).follow_up:
        return "the agent gets it with its next turn or start"
    return "done"


def _steer(session: Session, escalation: Escalation, decision: Decision, text: str) -> None:
    kind = escalation.kind
    if kind in ("question", "blocker"):
        lifecycle.leave_follow_up(session, _reply(escalation, decision, text))
    elif decision == "deny" and kind == "bead_done_with_dirty_worktree":
        lifecycle.report_done(lifecycle.waive(session, "discard"))
    elif decision == "deny":
        set_outcome(session, "failed", f"the operator gave it up ({kind}). {text}")
    elif decision == "modify" or kind in ("provider_error", "usage_limit"):
        lifecycle.wake_up(session, text or _GO_ON)
    elif kind in _WAIVABLE:
        lifecycle.report_done(lifecycle.waive(session, kind))


def _reply(escalation: Escalation, decision: Decision, text: str) -> str:
    verdict = {"approve": "Yes.", "deny": "No."}.get(decision, "")
    answer = f"{verdict} {text}".strip()
    return f"You asked: {one_line(escalation.prompt, 500)}\nThe operator answers: {answer}"


def _after_the_end(session: Session, escalation: Escalation, decision: Decision, text: str) -> str:
    project, here = session.project, owner_of(session).here
    if escalation.kind == "question" and not here:
        lifecycle.leave_follow_up(session, _reply(escalation, decision, text))
        return "the session is over, so the answer waits for the bead's next agent on this host"
    if escalation.kind == "question":
        open_store(project).comment(session.bead, _reply(escalation, decision, text))
        return "the session is over, so the answer is a comment on the bead"
    if decision == "deny":
        return "left as it is"
    session = finalize(session)
    if escalation.kind in ("beads_degraded", escalations.RUN_FAILED):
        return "the bead is up to date"

    if escalation.kind == escalations.EPIC_BUDGET:
        return f"the epic runs again: {grant_and_run(project, escalation)}"
    if here:
        open_store(project).load().require_dispatchable(session.bead)
    budgets.grant(project, session.bead, session.epic, load_settings(project))
    lifecycle.leave_follow_up(session, text or _GO_ON)
    if not here:  # Only the lead can give out the bead.
        return f"allowed. Now, on the host that leads the epic:  gemba dispatch {session.epic}"
    again = {
        "project": project.root,
        "bead_id": session.bead,
        "agent": session.earlier[0].agent if session.earlier else session.agent,
        "reuse": True,
        "keep": session.keep,
        "publish": bool(session.flow_run_id and parameters_of(session.flow_run_id).get("publish")),
    }
    within = {"epic": session.epic} if session.epic else {"base": session.base}
    call = start_flow("dispatch", again | within, name=f"dispatch {one_line(session.bead)}")
    if session.epic:
        call.wait(lambda: session.bead in live_beads(project))
        if url := _carry_on(project, session.epic):
            return f"dispatched again, and its epic carries on: {url}"
    return f"dispatched again: {call.url}"


def _carry_on(project: Project, epic_id: str) -> str | None:
    """Run an epic again that had stopped, leaving its other failed beads alone. The run's URL."""
    epic = epics.find(project, epic_id)
    if not epic or epic.canceled or not (epic.closing or epic.ended_at):
        return None
    again = {"project": project.root, "epic_id": epic_id, "retry_failed": False}
    call = start_flow("cascade", epic.options | again)
    call.wait(lambda: epics.epic_of_run(project, call.flow_run_id))
    return call.url


def grant_and_run(project: Project, asked: Escalation) -> str:
    """Grant the allowance, and run the epic with its last options. Returns the run's URL."""
    options = dict(asked.data)
    epic_id = options.pop("epic")
    budgets.grant(project, epic_id, epic_id, load_settings(project))
    return start_flow("cascade", {"project": project.root, "epic_id": epic_id, **options}).url
