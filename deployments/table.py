"""The one table of deployments, with their schedules and triggers."""

import importlib
import pkgutil
import traceback
from typing import Any

from prefect import Flow
from prefect.deployments.runner import RunnerDeployment
from prefect.types.entrypoint import EntrypointType

import gemba_flows

FLOWS: dict[str, Flow[..., Any]] = {}
for module in pkgutil.iter_modules(gemba_flows.__path__):
    try:
        found = getattr(importlib.import_module(f"gemba_flows.{module.name}"), module.name)
        FLOWS[found.name] = found
    except Exception:
        traceback.print_exc()


def deployments(name: str) -> dict[str, RunnerDeployment]:
    """One for each flow, all called `name`, as in `dispatch/local`."""
    extras: dict[str, dict[str, Any]] = {}
    if "nightly" in FLOWS:
        from .schedules import nightly_schedules

        extras["nightly"] = {"schedules": nightly_schedules()}
    if "on-bead-ready" in FLOWS:
        from .triggers import BEAD_READY

        extras["on-bead-ready"] = {"triggers": [BEAD_READY]}
    return {
        flow.name: RunnerDeployment.from_flow(
            flow, name=name, entrypoint_type=EntrypointType.MODULE_PATH, **extras.get(flow.name, {})
        )
        for flow in FLOWS.values()
    }
