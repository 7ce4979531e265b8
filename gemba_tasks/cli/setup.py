from dataclasses import asdict
from typing import TYPE_CHECKING

from gemba_tasks.cli import context, output
from gemba_tasks.core.text import count, one_line

if TYPE_CHECKING:
    from gemba_tasks.doctor.findings import Finding


def init() -> None:
    """Find the installed agents and write a short configuration. No existing file is changed."""
    from gemba_tasks.doctor.agents import INSTALL
    from gemba_tasks.doctor.first_config import initialise

    project = context.project()
    setup = initialise(project)
    found = f"Found {', '.join(setup.agents)}."
    lines = [
        found if setup.agents else f"Found no agent. Install one, and run this again.\n{INSTALL}\n",
        *(f"Wrote {path.relative_to(project.root)}" for path in setup.written),
        *(f"Kept {path.relative_to(project.root)} as it was" for path in setup.kept),
        "",
        "Next, name your test command in .gemba/config.toml. Then:",
        "  gemba doctor",
        '  gemba beads add "TITLE"',
        "  gemba dispatch BEAD",
    ]
    output.show(asdict(setup), "\n".join(lines))


def doctor() -> int:
    """Check this machine and project, and print the fixes. Exits 1 if there is a problem."""
    from gemba_tasks.doctor.examination import examine

    findings = examine(context.folder())
    ok = not any(finding.state == "problem" for finding in findings)
    output.show({"ok": ok, "checks": list(map(asdict, findings))}, lambda: _report(findings))
    return 0 if ok else 1


def _report(findings: list["Finding"]) -> str:
    names = [one_line(f"{each.check} {each.subject or ''}", 40) for each in findings]
    width = max(map(len, names))
    lines = []
    for name, each in zip(names, findings, strict=True):
        said = [*each.detail.splitlines(), *(f"> {line}" for line in each.fix.splitlines())]
        lines.append(f"{each.state:9}{name:{width}}  " + f"\n{'':{width + 11}}".join(said))
    states = [each.state for each in findings]
    totals = (count(states.count(state), state) for state in ("problem", "warning"))
    return "\n".join([*lines, "", f"{', '.join(totals)}."])
