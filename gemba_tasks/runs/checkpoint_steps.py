"""Checkpoints and restores as Prefect tasks."""

from pathlib import Path
from typing import Any

from gemba_tasks.checkpoints import nightly, retention
from gemba_tasks.checkpoints.capture import checkpoint_project, checkpoint_worktree, sync_branches
from gemba_tasks.checkpoints.repos import worktree_at
from gemba_tasks.core.project import Project
from gemba_tasks.core.text import fenced
from gemba_tasks.ledger.checkpoints import Checkpoint
from gemba_tasks.ledger.sessions import find_session
from gemba_tasks.rollback.planning import plan_restore
from gemba_tasks.rollback.request import RestoreRequest
from gemba_tasks.rollback.restore import confirm_restore
from gemba_tasks.rollback.wording import describe_plan
from gemba_tasks.runs import artifacts, events
from gemba_tasks.runs.steps import step


@step("take checkpoint")
def take_worktree_checkpoint(
    project: Project, folder: Path | None, session: str | None, label: str | None
) -> Checkpoint:
    found = find_session(project, session) if session else None
    worktree = found.worktree if found else worktree_at(project, folder or project.root)
    sync_branches(project, [worktree])
    session_id = found.id if found else None
    taken = checkpoint_worktree(
        project, worktree, trigger="manual", label=label, session_id=session_id
    )
    return _announced(project, taken)


@step("take project checkpoint")
def take_project_checkpoint(project: Project, trigger: str, label: str | None = None) -> Checkpoint:
    return _announced(project, checkpoint_project(project, trigger=trigger, label=label))


@step("take nightly checkpoint", task_run_name="checkpoint {project.name}")
def take_nightly_checkpoint(project: Project) -> Checkpoint | None:
    taken = nightly.take_nightly(project)
    return taken and _announced(project, taken)


@step("thin old checkpoints", task_run_name="thin {project.name}")
def thin_checkpoints(project: Project) -> None:
    retention.prune(project, thorough=False)


@step("plan restore")
def make_plan(project: Project, request: RestoreRequest) -> dict[str, Any]:
    plan = plan_restore(project, request)
    how = f"To restore, run this flow again with `confirm` set to `{plan['nonce']}`."
    artifacts.publish("restore-plan", f"{fenced(describe_plan(plan))}\n\n{how}")
    target, changes = plan["target"]["id"], len(plan["changes"])
    events.emit("restore.planned", project, target, target=target, changes=changes)
    return plan


@step("restore")
def carry_out_plan(project: Project, nonce: str) -> dict[str, Any]:
    result = confirm_restore(project, nonce)
    undo = result["undo_checkpoint"]
    events.emit("restore.done", project, undo, undo_checkpoint=undo, changes=result["changed"])
    return result


def _announced(project: Project, taken: Checkpoint) -> Checkpoint:
    events.emit(
        "checkpoint.taken",
        project,
        taken.id,
        checkpoint=taken.id,
        trigger=taken.trigger,
        scope=taken.scope,
        skipped=len(taken.skipped),
    )
    return taken
