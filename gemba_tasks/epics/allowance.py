"""An epic that ran out of budget between beads, with no agent to stop, still asks for more."""

from dataclasses import asdict

from gemba_tasks.epics.cascading import EpicOrder
from gemba_tasks.project import Project
from gemba_tasks.service.calls import start_flow
from gemba_tasks.sessions import budgets, escalations, store
from gemba_tasks.sessions.escalations import Escalation
from gemba_tasks.settings import load_settings

KIND = "epic_budget_exceeded"
_ANSWERS = {"approve": "run the epic again with a new allowance", "deny": "leave it"}


def ask_for_more(project: Project, order: EpicOrder, meter: budgets.Meter) -> None:
    """An escalation belongs to a session, so this goes to the epic's latest."""
    for latest in store.select(project, "epic = ? ORDER BY rowid DESC LIMIT 1", order.epic):
        prompt = f"No more beads were started: {meter} ({meter.setting})."
        escalations.escalate(
            latest, KIND, prompt, urgency="advisory", answers=_ANSWERS, data=asdict(order)
        )


def stop_asking(project: Project, epic_id: str) -> None:
    for each in escalations.select(project, "kind = ? AND closed_at IS NULL", KIND):
        if each.data["epic"] == epic_id:
            session = store.find_session(project, each.session)
            escalations.close(session, [each], "the epic was dispatched again")


def grant_and_run(project: Project, asked: Escalation) -> str:
    """The URL of the new run, which has the options of the one that asked."""
    options = dict(asked.data)
    epic_id = options.pop("epic")
    budgets.grant(project, epic_id, epic_id, load_settings(project))
    return start_flow("cascade", {"project": project.root, "epic_id": epic_id, **options}).url
