"""What the cockpit's keys do. Each blocks, and returns what to tell the operator.

What only some keys need is imported where it is used, so that the cockpit starts quickly.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from gemba_tasks.agents import controls
from gemba_tasks.beads.model import Bead
from gemba_tasks.cli.cockpit.drafts import Drafts
from gemba_tasks.cli.cockpit.overview import Row, RowKey, is_running
from gemba_tasks.cli.cockpit.patch_lines import feedback
from gemba_tasks.cli.turns import DELIVERIES
from gemba_tasks.core import caller
from gemba_tasks.core.errors import explain
from gemba_tasks.core.project import Project
from gemba_tasks.core.text import count
from gemba_tasks.epics.controls import end_epic, pause_epic, resume_epic
from gemba_tasks.ledger import epics
from gemba_tasks.ledger.escalations import Escalation
from gemba_tasks.ledger.sessions import Session
from gemba_tasks.rollback.wording import describe_result
from gemba_tasks.scm.branches import bead_branch, branch_tip, epic_branch
from gemba_tasks.service.calls import call_flow, start_flow
from gemba_tasks.sessions.provider import Decision
from gemba_tasks.work import answers
from gemba_tasks.work.ending import end_session

if TYPE_CHECKING:
    from gemba_tasks.work.change import Change

WAYS_TO_PUBLISH: dict[str, dict[str, bool]] = {
    "pull request": {},
    "and follow it": {"follow": True},
    "draft": {"draft": True},
    "push only": {"push_only": True},
}


class Started(NamedTuple):
    """A run that has been asked for. It goes on if the cockpit is closed."""

    row: RowKey
    busy: str
    wait: Callable[[], str]


def agents_for(project: Project, bead: Bead | None) -> tuple[dict[str, str | None], list[str]]:
    """Return the agents to choose from, the default first, and what to know before a start."""
    from gemba_tasks.agents.registry import choose_profile, is_installed, load_profiles
    from gemba_tasks.cli.dispatch import notes_before_leaving
    from gemba_tasks.core.settings import load_settings

    named = bead.agent if bead and not bead.is_container else None
    usual = choose_profile(project, named or load_settings(project).dispatch.agent).name
    others = (each.name for each in load_profiles(project) if is_installed(each))
    found = {usual: None} | {name: name for name in others if name != usual}
    return found, notes_before_leaving(project)


def start_task(project: Project, text: str, agent: str | None) -> Started:
    from gemba_tasks.cli.dispatch import file_task

    return dispatch(project, file_task(project, text, agent), agent)


def dispatch(project: Project, bead: Bead, agent: str | None) -> Started:
    from gemba_tasks.cli.dispatch import await_launch, start_work

    if bead.is_container:
        return _dispatch_epic(project, bead.id, agent)
    call = start_work(project, bead, agent=agent)

    def wait() -> str:
        return f"{await_launch(project, call).agent} has started on {bead.id}."

    return Started((project.root, "bead", bead.id), "starting", wait)


def change_of(row: Row) -> Change:
    from gemba_tasks.work.change import change_of

    return change_of(row.project, row.id)


def comments_on(row: Row) -> Drafts:
    return Drafts(row.project, f"comments-{row.id}")


def revise(row: Row, comments: Mapping[str, str], general: str) -> str:
    from gemba_tasks.work.revision import describe, revise

    revision, _ = revise(row.project, row.id, feedback(comments, general))
    with suppress(OSError):
        comments_on(row).drop(comments)
    return describe(revision)


def obstacles_in_git(row: Row) -> dict[str, str | None]:
    """Say why the row cannot be merged, and why it cannot be published."""
    found = {}
    for name, look in (("merge", _merge_obstacle), ("publish", _publish_obstacle)):
        try:
            found[name] = look(row)
        except Exception as error:
            found[name] = explain(error).message.removesuffix(".")
    return found


def describe_merge(row: Row) -> str:
    from gemba_tasks.work.merge import plan_merge

    plan = plan_merge(row.project, row.id)
    return (
        f"{plan.branch} goes into {plan.into}, once the two together have passed the check."
        f" A conflict goes to an agent. It can be undone.\n\n{_describe_work(row)}"
    )


def merge(row: Row) -> Started:
    from gemba_tasks.work.merge import describe

    call = start_flow("merge", {"project": row.project.root, "bead_id": row.id})
    return Started(row.key, "merging", lambda: describe(call.wait()))


def describe_publishing(row: Row) -> str:
    from gemba_tasks.scm.remotes import Remotes

    remote = Remotes(row.project).for_branch(_branch(row))
    where = f"{remote.name} ({remote.shown_url})" if remote else "its remote"
    return (
        f"{_branch(row)} is pushed to {where}. If you follow its pull request, failed checks and"
        f" reviews go to an agent.\n\n{_describe_work(row)}"
    )


def publish(row: Row, way: Mapping[str, bool] | None) -> Started:
    call = start_flow("publish", {"project": row.project.root, "bead_id": row.id, **(way or {})})

    def wait() -> str:
        url = call.wait()["url"]
        return f"Published {row.id}: {url}" if url else f"Pushed {_branch(row)}."

    return Started(row.key, "publishing", wait)


def send(session: Session, text: str) -> str:
    delivery = controls.send(session, text)
    return f"{delivery.capitalize()}: {DELIVERIES[delivery]}"


def interrupt(session: Session) -> str:
    return _state(controls.interrupt(session))


def pause(row: Row) -> str:
    if session := row.session:
        return _state(controls.resume(session) if session.paused else controls.pause(session))
    assert row.record
    (resume_epic if row.record.paused else pause_epic)(row.project, row.record)
    return f"{row.id} is {'running' if row.record.paused else 'paused'}."


def respond(project: Project, escalation: Escalation, decision: Decision, text: str) -> str:
    result = answers.respond(project, escalation.id, decision, text, via="cockpit")
    return f"{escalation.bead}, {decision}: {result}."


def end(row: Row) -> str:
    why = f"ended by {caller.name()}"
    if row.session:
        return f"{_state(end_session(row.session, why))} Its worktree is kept."
    assert row.record
    end_epic(row.project, row.record, f"its epic was {why}")
    return f"{row.id} is canceled. What has landed stays."


def plan_rollback(session: Session, target: str) -> dict[str, Any]:
    """Plan a rollback. Up to three digits count turns; git takes no commit id that short."""
    target = target.strip()
    counted = target.isdecimal() and len(target) <= 3
    asked: dict[str, object] = {"turns": int(target)} if counted else {"target": target}
    plan: dict[str, Any] = _rollback(session, asked | {"session": session.id})
    return plan


def restore(session: Session, nonce: str) -> str:
    return describe_result(_rollback(session, {"confirm": nonce}))


def _dispatch_epic(project: Project, epic_id: str, agent: str | None) -> Started:
    call = start_flow("cascade", {"project": project.root, "epic_id": epic_id, "agent": agent})

    def wait() -> str:
        call.wait(lambda: (run := epics.epic_of_run(project, call.flow_run_id)) and run.status)
        return f"{epic_id} has started."

    return Started((project.root, "epic", epic_id), "starting", wait)


def _merge_obstacle(row: Row) -> str | None:
    from gemba_tasks.work.merge import plan_merge

    plan = plan_merge(row.project, row.id)
    return f"{plan.into} has it already" if plan.already else None


def _publish_obstacle(row: Row) -> str | None:
    from gemba_tasks.scm.remotes import Remotes

    epic = row.session.epic if row.session else row.record and row.record.id
    if row.kind == "bead" and epic:
        return f"its work goes with its epic, {epic}"
    if row.kind == "epic" and is_running(row.record):
        return "the epic is running"
    if row.session and not row.session.accepted:
        return "its work has not been accepted"
    if not branch_tip(row.project, _branch(row)):
        return f"there is no branch {_branch(row)}"
    return None if Remotes(row.project).for_branch(_branch(row)) else "the repository has no remote"


def _branch(row: Row) -> str:
    if row.session:
        return row.session.branch
    return (epic_branch if row.kind == "epic" else bead_branch)(row.id)


def _describe_work(row: Row) -> str:
    """What to weigh before the work leaves its branch."""
    from gemba_tasks.work.summary import summarize

    summary, unsent = summarize(row.project, row.id), comments_on(row).read()
    notes = [f"You have {count(len(unsent), 'comment')} unsent."] if unsent else []
    flags = (f"Flagged: {each}" for each in summary.flags)
    return "\n".join([summary.verdict, *flags, *notes, "", change_of(row).stat(10)])


def _rollback(session: Session, parameters: dict[str, object]) -> Any:
    return call_flow("rollback", {"project": str(session.project.root), **parameters})


def _state(session: Session) -> str:
    return f"{session.bead} is {session.state}."
