"""An epic that ran out of budget between beads, with no agent to stop, still asks for more."""

from gemba_tasks.core.project import Project
from gemba_tasks.epics.cascade import EpicOrder
from gemba_tasks.ledger import budgets, escalations
from gemba_tasks.ledger.sessions import find_session, sessions_of_epic

_ANSWERS = {"approve": "run the epic again with a new allowance", "deny": "leave it"}


def ask_for_more(project: Project, order: EpicOrder, meter: budgets.Meter) -> None:
    """Ask for a new allowance. An escalation needs a session, so it takes the epic's latest."""
    for latest in sessions_of_epic(project, order.epic)[-1:]:
        prompt = f"No more beads were started: {meter} ({meter.setting})."
        escalations.escalate(
            latest,
            escalations.EPIC_BUDGET,
            prompt,
            urgency="advisory",
            answers=_ANSWERS,
            data={"epic": order.epic, **order.options()},
        )


def stop_asking(project: Project, epic_id: str) -> None:
    for each in escalations.open_escalations(project):
        if each.kind == escalations.EPIC_BUDGET and each.data["epic"] == epic_id:
            session = find_session(project, each.session)
            escalations.close(session, [each], "the epic was dispatched again")
