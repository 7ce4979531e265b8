from cyclopts import App

from gemba_tasks.cli import context, output
from gemba_tasks.core.project import Project
from gemba_tasks.core.text import one_line
from gemba_tasks.epics import auto_rules
from gemba_tasks.ledger import audit, ready_beads
from gemba_tasks.ledger.trusted_beads import trusted_graph
from gemba_tasks.service.calls import is_switched_off
from gemba_tasks.service.endpoint import is_serving, ready_endpoint

app = App(name="auto", help="Dispatch beads as they become ready.")


@app.command
def on() -> None:
    """Give every ready bead of this project to an agent, now and as more become ready."""
    from gemba_tasks.epics.limits import limits_for
    from gemba_tasks.service.lifecycle import ensure_service

    project = context.project()
    # Broken beads, settings or agents are refused now, while someone is here to mend them.
    trusted_graph(project)
    limits_for(project, None, None)
    ensure_service()
    auto_rules.switch_on(project)
    audit.record(project, "auto", asked="on", outcome="on")
    _show_status(project)


@app.command
def off() -> None:
    """Start nothing more. Agents that already run go on."""
    project = context.project()
    auto_rules.switch_off(project)
    audit.record(project, "auto", asked="off", outcome="off")
    output.show({"enabled": False}, "Auto is off. Agents that already run go on:  gemba status")


@app.command
def status() -> None:
    """Show whether auto is on, and which ready beads it leaves alone."""
    _show_status(context.project())


def _show_status(project: Project) -> None:
    if not auto_rules.is_on(project):
        output.show({"enabled": False}, "Auto is off. Switch it on:  gemba auto on")
        return
    graph = trusted_graph(project)
    reasons = ready_beads.refusals(project) | auto_rules.held_back(project, graph)
    ready = [bead.id for bead in graph.ready() if graph.is_free(bead)]
    held = {bead_id: reasons[bead_id] for bead_id in ready if bead_id in reasons}
    lines = ["Auto is on: ready beads go to agents. Stop that:  gemba auto off"]
    if not (serving := is_serving()):
        lines.append("But the service is stopped. Start it:  gemba serve --detach")
    elif (endpoint := ready_endpoint()) and is_switched_off(endpoint, "on-bead-ready"):
        lines.append("But its automation is switched off. Switch it on in:  gemba ui")
    elif fault := auto_rules.fault(project):
        lines.append(f"But the service cannot look for them: {fault}")
        lines.append("To give it this shell's environment:  gemba stop && gemba serve --detach")
    lines += [f"Left alone: {bead_id}, {one_line(why, 200)}" for bead_id, why in held.items()]
    state = {"service": serving, "fault": auto_rules.fault(project), "held_back": held}
    output.show({"enabled": True, **state}, "\n".join(lines))
