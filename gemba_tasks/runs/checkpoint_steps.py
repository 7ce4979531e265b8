"""Checkpoints and restores as Prefect tasks."""

from pathlib import Path
from typing import Any

from prefect import get_run_logger

from gemba_tasks.checkpoints import nightly, retention
from gemba_tasks.checkpoints.capture import checkpoint_project, checkpoint_worktree, sync_branches
from gemba_tasks.checkpoints.repos import worktree_at
from gemba_tasks.core.project import Project
from gemba_tasks.core.text import fenced, first_few, one_line
from gemba_tasks.ledger import restores
from gemba_tasks.ledger.checkpoints import Checkpoint
from gemba_tasks.ledger.sessions import find_session
from gemba_tasks.rollback.planning import plan_restore
from gemba_tasks.rollback.request import RestoreRequest
from gemba_tasks.rollback.restore import confirm_restore
from gemba_tasks.rollback.wording import changes_anything, describe_plan, describe_result, totals
from gemba_tasks.runs import artifacts, current, events, forms
from gemba_tasks.runs.prefect_internals import form_fields
from gemba_tasks.runs.replies import Conclusion
from gemba_tasks.runs.steps import step

_MOST_SKIPPED = 50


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


def conclude_checkpoint(project: Project, taken: Checkpoint) -> Conclusion:
    scope = _scope(project, taken.scope, taken.parts[0].worktree)
    current.add_title(taken.label or taken.id)
    how = f"To restore it:  run rollback with `target` set to {taken.id}{scope}"
    return _concluded("checkpoint", taken.as_json(), f"{_saved(taken)}\n{how}")


@step("plan restore")
def make_plan(project: Project, request: RestoreRequest) -> Conclusion:
    plan = plan_restore(project, request)
    shown, how = fenced(_plan_for_form(plan)), "Nothing differs, so there is nothing to restore."
    if changes_anything(plan):
        how = (
            f"To restore {totals(plan['counts'])}, by {plan['expires_at'][11:16]}:"
            f" run rollback with `confirm` set to `{plan['nonce']}`."
        )
        shown += f"\n\n{how}"
    artifacts.publish("restore-plan", shown)
    target, changes = plan["target"]["id"], len(plan["changes"])
    events.emit("restore.planned", project, target, target=target, changes=changes)
    current.add_title(f"plan for {target[:13]}")
    return Conclusion(plan, f"This is a plan, and nothing has changed.\n{how}", "Planned")


@step("restore")
def carry_out_plan(project: Project, nonce: str) -> Conclusion:
    earlier = restores.with_nonce(project, one_line(nonce).lower())
    result = confirm_restore(project, nonce)
    undo = result["undo_checkpoint"]
    if earlier and earlier.result:
        current.add_title("nothing restored")
        text = (
            "Nothing was restored now, since this plan had been carried out already."
            f" What was there before that is in {undo}.\nTo restore again, make a new plan."
        )
        return Conclusion(result, text, "Unchanged")
    events.emit("restore.done", project, undo, undo_checkpoint=undo, changes=result["changed"])
    assert earlier
    current.add_title(f"restored {totals(result['counts'])}")
    plan = earlier.plan
    scope = _scope(project, plan.scope, plan.moves[0].path if plan.moves else project.root)
    text = f"Went back to {plan.resolved}.\n{_in_form_words(describe_result(result))}{scope}"
    return _concluded("restore", result, text)


def _concluded(artifact: str, result: dict[str, Any], text: str) -> Conclusion:
    artifacts.publish(artifact, fenced(text))
    return Conclusion(result, text)


def _plan_for_form(plan: dict[str, Any]) -> str:
    """Describe a plan, with the form's words in its notes and reasons but not in its paths."""
    reworded: dict[str, Any] = {"notes": list(map(_in_form_words, plan["notes"]))}
    for part in ("untouched", "refs_untouched"):
        reworded[part] = [it | {"reason": _in_form_words(it["reason"])} for it in plan[part]]
    return describe_plan(plan | reworded)


def _in_form_words(advice: str) -> str:
    return forms.in_form_words(advice, "rollback", form_fields())


def _scope(project: Project, scope: str, worktree: Path) -> str:
    """End advice on filling in the rollback form with the field that says what to restore."""
    if scope == "project":
        return " and `whole_project` switched on"
    return "" if worktree == project.root else f" and `worktree` set to {worktree}"


def _saved(taken: Checkpoint) -> str:
    where = "the project" if taken.scope == "project" else taken.parts[0].worktree
    skipped = [f"Not saved: {one_line(it['path'], 300)} ({it['reason']})" for it in taken.skipped]
    return "\n".join([f"Saved {where} as {taken.id}.", *first_few(skipped, _MOST_SKIPPED)])


def _announced(project: Project, taken: Checkpoint) -> Checkpoint:
    if taken.trigger != "manual":  # That one's run ends by saying so.
        get_run_logger().info("%s", _saved(taken))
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
