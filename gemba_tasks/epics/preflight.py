"""Every reason not to run an epic, found while the operator is still there to hear it."""

from gemba_tasks.agents.providers import provider_named
from gemba_tasks.agents.registry import choose_profile
from gemba_tasks.backends.registry import backend_named
from gemba_tasks.beads.graph import claim_obstacle
from gemba_tasks.beads.plan import Plan
from gemba_tasks.core.errors import Refused
from gemba_tasks.core.settings import load_settings
from gemba_tasks.epics.cascade import Cascade, busy_beads, next_for_other_epics
from gemba_tasks.hosts.pool import Post, require_hosts
from gemba_tasks.hosts.remote_epic import remote_of
from gemba_tasks.ledger import budgets
from gemba_tasks.ledger.epic_status import epic_status_of
from gemba_tasks.scm.branches import branch_tip, epic_branch
from gemba_tasks.scm.epic_branches import checked_out_refusal, require_commit
from gemba_tasks.scm.git import is_ancestor
from gemba_tasks.scm.merges import try_merge
from gemba_tasks.work.epic_branch import is_emptied
from gemba_tasks.work.fallback import warn_of_unusable


def require_runnable(run: Cascade, post: Post) -> None:
    project, plan = run.project, run.plan
    plan.require_no_cycle()
    _require_work(plan)
    base = require_commit(project, run.base)
    try_merge(project.root, base, base)  # Git may be too old for it.
    _require_branch(run, base)
    settings = load_settings(project)
    free = [bead for bead in plan.leaves if plan.graph.is_free(bead)]
    if run.spread:
        remote_of(project)
        if free:
            require_hosts(post)
    # On several hosts, each knows for itself which agents it has.
    for name in () if run.spread else dict.fromkeys(map(run.limits.agent_of, free)):
        profile = choose_profile(project, name or None)
        provider = provider_named(profile.provider)
        backend_named(profile.backend).check(profile, provider.program(profile))
        budgets.require_countable(profile, provider.traits(profile), run.epic_id, settings)
        warn_of_unusable(project, profile.name, run.epic_id, settings)
    if free:
        budgets.require_room(project, run.epic_id, run.epic_id, settings)
    busy = busy_beads(project, run.epic_id) | next_for_other_epics(project, plan)
    under_way = any(map(plan.waits_for, busy))
    if not (plan.ready() or plan.finished_groups() or under_way):
        reasons = epic_status_of(plan, (), {}).explanation().splitlines()[:10]
        raise plan.graph.delay(plan.epic) or Refused(
            "nothing_ready",
            "\n  ".join([f"no bead of {run.epic_id} can start.", *reasons]),
            f"See what waits for what:  gemba dispatch {run.epic_id} --dry-run",
        )


def _require_work(plan: Plan) -> None:
    epic = plan.epic
    is_over = epic.status == "closed" and not any(bead.is_active for bead in plan.leaves)
    if (is_over or epic.status == "deferred") and (obstacle := claim_obstacle(epic, epic.assignee)):
        raise obstacle
    if not plan.members:
        raise Refused(
            "epic_empty",
            f"{epic.id} has no beads in it.",
            f'Add one:  gemba beads add "TITLE" --parent {epic.id}',
        )


def _require_branch(run: Cascade, base: str) -> None:
    project, branch = run.project, epic_branch(run.epic_id)
    if refusal := checked_out_refusal(project, run.epic_id):
        raise refusal
    if branch_tip(project, "epic"):
        raise Refused(
            "branch_in_the_way",
            f"git cannot have both a branch named epic and {branch}.",
            "Rename it:  git branch -m epic OTHER-NAME",
        )
    tip = branch_tip(project, branch)
    # A run that only carries on has the base of the first, which may have moved since.
    is_asked = run.order.base and run.order.retry_failed and not is_emptied(project, run.epic_id)
    if tip and is_asked and not is_ancestor(project.root, base, tip):
        raise Refused(
            "epic_base",
            f"{branch} already exists, and does not contain {run.order.base}.",
            f"Leave out --base to carry on from it, or merge {run.order.base} into it first.",
        )
