"""The steps of drafting a plan, as Prefect tasks."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gemba_tasks.beads.stores import open_store
from gemba_tasks.core.errors import explain
from gemba_tasks.core.locks import Lock, locked
from gemba_tasks.core.project import Project
from gemba_tasks.epics.plan_beads import unfinished_from
from gemba_tasks.ledger.sessions import Session
from gemba_tasks.runs import current, session_page, slots
from gemba_tasks.runs.steps import step
from gemba_tasks.sessions import lifecycle
from gemba_tasks.work import ending, planner, review


def begin_planner(project: Project, request: str, agent: str, source: str) -> Session:
    """Make the planner's session. It is no task, since a task's parameters go to Prefect."""
    earlier = [bead.title for bead in unfinished_from(source, open_store(project).load())]
    session = planner.begin(project, request, agent, earlier, current.run_id(), current.url())
    current.tag(agent=session.agent)
    return session


@contextmanager
def seeing_out(session: Session) -> Iterator[None]:
    """Be the planner's one run, and leave neither its agent nor its checkout behind."""
    with locked(session.folder / Lock.SESSION_RUN):
        try:
            yield
        except Exception as error:
            lifecycle.set_outcome(session, "failed", " ".join(str(explain(error)).split()))
        slots.give_back(current.client(), session := ending.finalize(session))
    session_page.announce_escalations(session)
    session_page.show_output(session)


@step("check the repository out")
def check_out(session: Session) -> None:
    review.prepare(session)


@step("read the draft")
def read_draft(session: Session, draft: Path) -> None:
    planner.take_draft(session, draft)
