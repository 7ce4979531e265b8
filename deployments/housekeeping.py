"""The executor's chores: what must happen although no run asks for it."""

import logging
import threading
import time
from collections.abc import Callable
from functools import partial

from gemba_tasks.checkpoints import nightly
from gemba_tasks.checkpoints.periodic import checkpoint_changed_projects
from gemba_tasks.core import caller
from gemba_tasks.core.project import Project, in_every_project
from gemba_tasks.core.settings import load_settings
from gemba_tasks.ledger.sessions import live_sessions_everywhere
from gemba_tasks.notifications import outbox
from gemba_tasks.rollback.recovery import recover_interrupted_restore
from gemba_tasks.runs import slots
from gemba_tasks.runs.adoption import adopt_orphans, reschedule_abandoned_runs
from gemba_tasks.runs.auto_dispatch import announce_ready_beads
from gemba_tasks.runs.hosts.lead_collect import follow_without_a_run
from gemba_tasks.runs.questions import follow_escalations
from gemba_tasks.runs.replies import own_environment
from gemba_tasks.service.awake import WakeLock
from gemba_tasks.service.calls import is_switched_off, start_flow
from gemba_tasks.service.endpoint import Endpoint
from gemba_tasks.service.requests import prune_requests
from gemba_tasks.work.lease_guard import ensure_guards
from gemba_tasks.work.upkeep import bound_sizes, renew_claims, sweep_backends
from gemba_tasks.worktrees.spares import make_ordered_spares

from .runner import Runner

log = logging.getLogger("gemba")


def start_housekeeping(runner: Runner, endpoint: Endpoint) -> None:
    chores: dict[str, tuple[float, Callable[[], None]]] = {
        "adopt sessions": (10, partial(adopt_orphans, runner.client, endpoint)),
        "follow escalations": (10, partial(follow_escalations, runner.client, endpoint)),
        "count slots": (30, partial(slots.reconcile, runner.client)),
        "sweep panes and containers": (60, sweep_backends),
        "renew claims": (90, renew_claims),
        "bound sizes": (60, bound_sizes),
        "finish interrupted restores": (60, _finish_restores),
        "checkpoint main checkouts": (2, checkpoint_changed_projects),
        "catch up the nightly checkpoint": (60, partial(_catch_up_nightly, endpoint)),
        "announce ready beads": (0.25, announce_ready_beads),
        "make spare worktrees": (1, make_ordered_spares),
        "send overdue notices": (60, partial(_send_overdue_notices, endpoint)),
        "keep the machine awake": (5, partial(_stay_awake, WakeLock())),
        "prune requests": (3600, prune_requests),
    }
    if load_settings().prefect.work_pool:
        chores["guard agents with a ticket"] = (2, ensure_guards)
        chores["take up a dead worker's runs"] = (
            5,
            partial(reschedule_abandoned_runs, runner.client),
        )
        chores["follow beads on other hosts"] = (2, partial(follow_without_a_run, runner.client))
    for name, (seconds, chore) in chores.items():
        threading.Thread(
            target=_repeat, args=[name, seconds, chore], name=name, daemon=True
        ).start()


def _finish_restores() -> None:
    def finish(project: Project) -> None:
        recover_interrupted_restore(project)

    in_every_project(finish)


def _catch_up_nightly(endpoint: Endpoint) -> None:
    if nightly.missed() and not is_switched_off(endpoint, "nightly"):
        start_flow("nightly", {}, endpoint=endpoint)


def _send_overdue_notices(endpoint: Endpoint) -> None:
    if outbox.is_overdue() and not is_switched_off(endpoint, "notify"):
        start_flow("notify", {}, endpoint=endpoint)


def _stay_awake(lock: WakeLock) -> None:
    # A kept agent's bead is closed, and it may idle for days.
    at_work = (each.state != "completed" for each in live_sessions_everywhere())
    lock.follow(any(at_work) and load_settings().host.keep_awake)


def _repeat(name: str, seconds: float, chore: Callable[[], None]) -> None:
    last_failure = None
    with caller.acting_for(own_environment()):
        while True:
            try:
                chore()
                last_failure = None
            except Exception as error:
                if repr(error) != last_failure:
                    log.exception("could not %s", name)
                last_failure = repr(error)
            time.sleep(seconds)
