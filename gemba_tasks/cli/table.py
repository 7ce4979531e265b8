"""Every command, by help heading: where its code is, and its line in `gemba --help`.

Modules are imported only when their command runs. A target is a function, or a cyclopts `App`
for a command with subcommands.
"""

COMMANDS: dict[str, dict[str, tuple[str, str]]] = {
    "An ordinary day": {
        "plan": ("plan:plan", "Turn a plan in Markdown, or a GitHub issue, into an epic."),
        "dispatch": ("dispatch:dispatch", "Give a bead, or a whole epic, to agents."),
        "report": ("report:report", "Sum up the night on one screen."),
        "diff": ("evidence:diff", "Show what a bead or an epic has changed."),
        "merge": ("merge:merge", "Check finished work with your branch, and merge it."),
    },
    "Start": {
        "demo": ("demo:demo", "See Gemba work on a sample project. Needs no key or network."),
        "init": ("setup:init", "Find the installed agents and write a short configuration."),
        "doctor": ("setup:doctor", "Check this machine and project, and print the fixes."),
        "agents": ("agents:agents", "Show what each agent can observe and do."),
        "completion": ("completion:completion", "Print a shell completion script."),
    },
    "Work": {
        "run": ("dispatch:run", "Give an agent a task, with no bead first."),
        "beads": ("beads:app", "List, show, add and change beads."),
        "auto": ("auto:app", "Dispatch beads as they become ready."),
    },
    "Watch": {
        "status": ("status:status", "List epics, live sessions and open escalations."),
        "show": ("status:show", "Show one session or epic."),
        "peek": ("terminal:peek", "Print a session's recent output."),
        "attach": ("terminal:attach", "Enter a session's terminal."),
        "open": ("terminal:open_worktree", "Open a session's worktree."),
        "cockpit": ("cockpit.command:cockpit", "Watch and steer all sessions in one view."),
        "ui": ("ui:ui", "Open the Prefect UI."),
    },
    "Turn controls": {
        "send": ("turns:send", "Send an agent another turn."),
        "interrupt": ("turns:interrupt", "Stop the current turn and keep the session."),
        "thread": ("turns:thread", "Show a session's turns."),
        "escalations": ("escalations:escalations", "List what is waiting for you."),
        "respond": ("escalations:respond", "Answer an escalation."),
    },
    "Lifecycle": {
        "pause": ("lifecycle:pause", "Freeze an agent, or hold a whole epic."),
        "resume": ("lifecycle:resume", "Let a paused agent or epic go on."),
        "recycle": ("lifecycle:recycle", "Start a fresh agent in the same worktree."),
        "end": ("lifecycle:end", "End a session or an epic, and give the beads back."),
        "clean": ("lifecycle:clean", "Remove finished worktrees whose work is safe elsewhere."),
    },
    "Take back": {
        "checkpoint": ("checkpoints:app", "Take, list, compare, export and verify checkpoints."),
        "rollback": ("rollback:rollback", "Plan a restore, or confirm one."),
        "audit": ("audit:audit", "Show who restored, answered or published what."),
    },
    "Review": {
        "evidence": ("evidence:evidence", "Show the verdict on a bead or an epic, and its proof."),
        "readiness": ("readiness:readiness", "Check source control, Beads and analysis."),
        "revise": ("revise:revise", "Give feedback on a bead or an epic to an agent."),
        "publish": ("readiness:publish", "Push a bead's branch and open its pull request."),
        "walk": ("walk:walk", "Review the last day's work, item by item."),
    },
    "Service": {
        "serve": ("service:serve", "Run the Prefect server and the executor."),
        "worker": ("worker:worker", "Take beads from other hosts, as a stock Prefect worker."),
        "stop": ("service:stop", "Stop the service. Agents keep working."),
    },
}
