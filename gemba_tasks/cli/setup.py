import shlex
import textwrap
from dataclasses import asdict
from typing import TYPE_CHECKING

from gemba_tasks.cli import context, output
from gemba_tasks.core.text import count, one_line

if TYPE_CHECKING:
    from gemba_tasks.doctor.findings import Finding
    from gemba_tasks.doctor.trial import Trial


def init(*, no_trial: bool = False) -> int:
    """Write a configuration for the installed agents and the project's tools, and try it.

    No existing file is changed. Exits 1 if the setup fails or the check cannot run.

    Args:
        no_trial: Do not try the setup and the check in a fresh worktree.
    """
    from gemba_tasks.core.settings import load_settings
    from gemba_tasks.doctor.agents import INSTALL
    from gemba_tasks.doctor.first_config import files_to_commit, initialise
    from gemba_tasks.doctor.trial import Trial, try_commands

    project = context.project()
    setup = initialise(project)
    settings = load_settings(project)
    to_commit = files_to_commit(project, settings.worktrees.setup or "")
    has_commands = settings.worktrees.setup or settings.verify.command
    trial = try_commands(project, settings) if has_commands and not no_trial else Trial()
    lines = []
    if found := ", ".join([*setup.agents, *setup.toolchains]):
        lines.append(f"Found {found}.")
    if not setup.agents:
        lines.append(f"Found no agent. Install one, and run this again.\n{INSTALL}\n")
    lines += [f"Wrote {path.relative_to(project.root)}" for path in setup.written]
    lines += [f"Kept {path.relative_to(project.root)} as it was" for path in setup.kept]
    lines += _trial_report(trial)
    if not settings.verify.command:
        lines.append("Nothing will be checked until you set verify.command in .gemba/config.toml.")
    if to_commit:
        commit = f"git add {shlex.join(to_commit)} && git commit -m 'Set up Gemba'"
        lines += ["", "Agents start from commits, so commit these:", f"  {commit}"]
    if trial.usable:
        lines += ["", "Then:", '  gemba run "One task"', "  gemba plan PLAN.md"]
    result = asdict(setup) | {"trial": asdict(trial), "to_commit": to_commit}
    output.show(result, "\n".join(lines))
    return 0 if trial.usable else 1


def _trial_report(trial: Trial) -> list[str]:
    lines = []
    for each in trial.attempts:
        endings = {0: "passed.", None: "ran out of time:"}
        lines.append(f"The {each.name} {endings.get(each.status, f'exited with {each.status}:')}")
        if each.status != 0:
            lines.append(textwrap.indent(each.output.rstrip(), "  "))
    if not trial.usable:
        lines.append("Mend that command in .gemba/config.toml, and try it again:  gemba init")
    elif any(each.status for each in trial.attempts):
        lines.append("No bead closes until the check passes. Mend it, or make that the first bead.")
    if trial.unignored:
        listed = one_line(" ".join(trial.unignored), 300)
        lines.append(
            f"They leave files that every agent would commit. Ignore or commit them:  {listed}"
        )
    return lines


def doctor(*, notify: bool = False) -> int:
    """Check this machine and project, and print the fixes. Exits 1 if there is a problem.

    Args:
        notify: First send a test message to your desktop, addresses and command.
    """
    from gemba_tasks.doctor.examination import examine
    from gemba_tasks.notifications.channels import send_test_message

    if notify:
        send_test_message(context.folder())
    findings = examine(context.folder())
    ok = not any(finding.state == "problem" for finding in findings)
    output.show({"ok": ok, "checks": list(map(asdict, findings))}, lambda: _report(findings))
    return 0 if ok else 1


def _report(findings: list[Finding]) -> str:
    names = [one_line(f"{each.check} {each.subject or ''}", 40) for each in findings]
    width = max(map(len, names))
    lines = []
    for name, each in zip(names, findings, strict=True):
        said = [*each.detail.splitlines(), *(f"> {line}" for line in each.fix.splitlines())]
        lines.append(f"{each.state:9}{name:{width}}  " + f"\n{'':{width + 11}}".join(said))
    states = [each.state for each in findings]
    totals = (count(states.count(state), state) for state in ("problem", "warning"))
    return "\n".join([*lines, "", f"{', '.join(totals)}."])
