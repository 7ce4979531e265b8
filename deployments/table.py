"""The one table of deployments, with their schedules and triggers."""

from typing import Any

from prefect import Flow
from prefect.deployments.runner import RunnerDeployment
from prefect.types.entrypoint import EntrypointType

from gemba_flows.cascade import cascade
from gemba_flows.checkpoint import checkpoint
from gemba_flows.dispatch import dispatch
from gemba_flows.follow_pull_request import follow_pull_request
from gemba_flows.keep import keep
from gemba_flows.merge import merge
from gemba_flows.nightly import nightly
from gemba_flows.notify import notify
from gemba_flows.on_bead_ready import on_bead_ready
from gemba_flows.plan import plan
from gemba_flows.publish import publish
from gemba_flows.readiness import readiness
from gemba_flows.report import report
from gemba_flows.respond import respond
from gemba_flows.rollback import rollback

from .schedules import nightly_schedules, report_schedules
from .triggers import BEAD_READY, NOTICE_POSTED

_ALL: list[Flow[..., Any]] = [
    *(plan, dispatch, cascade, on_bead_ready, keep),
    *(checkpoint, rollback, merge, nightly),
    *(readiness, publish, follow_pull_request),
    *(report, notify, respond),
]
FLOWS = {flow.name: flow for flow in _ALL}


def deployments(name: str) -> dict[str, RunnerDeployment]:
    """One for each flow, all called `name`, as in `dispatch/local`."""
    started_by: dict[str, dict[str, Any]] = {
        nightly.name: {"schedules": nightly_schedules()},
        report.name: {"schedules": report_schedules()},
        on_bead_ready.name: {"triggers": [BEAD_READY]},
        notify.name: {"triggers": [NOTICE_POSTED]},
    }
    return {
        flow.name: RunnerDeployment.from_flow(
            flow,
            name=name,
            entrypoint_type=EntrypointType.MODULE_PATH,
            **started_by.get(flow.name, {}),
        )
        for flow in _ALL
    }
