import shlex
from collections.abc import Callable
from typing import Annotated

from cyclopts import Parameter

from gemba_tasks.beads.model import Bead
from gemba_tasks.cli import context, output
from gemba_tasks.core.errors import GembaError, Refused, UsageError
from gemba_tasks.core.project import Project
from gemba_tasks.core.text import one_line
from gemba_tasks.ledger.escalations import open_escalations
from gemba_tasks.ledger.sessions import Session, find_session, reload, sessions_of_run
from gemba_tasks.service.calls import Call, start_flow
from gemba_tasks.sessions import views


def dispatch(
    bead: str,
    /,
    *,
    agent: Annotated[str | None, Parameter(alias="-a")] = None,
    base: str | None = None,
    wait: bool = False,
    keep: bool = False,
    reuse: bool = False,
    publish: bool = False,
    limit: int | None = None,
    dry_run: bool = False,
    trust: bool = False,
) -> int:
    """Give a bead, or a whole epic, to agents.

    Args:
        bead: A bead, an epic or a milestone.
        agent: A name from `gemba agents`.
        base: The branch or commit to start from, instead of the default branch.
        wait: Show progress until the work has ended. Exit 1 unless it is completed.
        keep: Leave the finished agent alive for more turns.
        reuse: Carry on in the bead's worktree even if it is dirty or stale.
        publish: Push the branch and open its pull request at the end.
        limit: For an epic: how many beads run at once.
        dry_run: For an epic: draw its graph and order, and start nothing.
        trust: Let Claude Code trust this repository, instead of being asked.
    """
    from gemba_tasks.beads.stores import open_store
    from gemba_tasks.scm.branches import default_branch

    project = context.project()
    try:
        found = open_store(project).load().get(bead)
    except GembaError:
        default_branch(project)  # A repository with no commit is the more useful thing to hear of.
        raise
    if found.is_container:
        from gemba_tasks.cli.epics import dispatch_epic

        if keep:
            raise UsageError(
                "usage", "--keep is for one bead, and this is an epic.", "Leave it out."
            )
        if not dry_run:
            before_leaving(project, agent, base, trust=trust)
        return dispatch_epic(
            project,
            found.id,
            agent=agent,
            limit=limit,
            base=base,
            dry_run=dry_run,
            wait=wait,
            publish=publish,
        )
    if dry_run or limit is not None:
        raise UsageError(
            "usage",
            f"--dry-run and --limit are for an epic, and {found.id} is none.",
            "Leave them out.",
        )
    before_leaving(project, agent, base, trust=trust)
    options = {"agent": agent, "base": base, "keep": keep, "reuse": reuse, "publish": publish}
    return follow_bead(project, start_work(project, found, **options), wait)


def run(
    text: str,
    /,
    *,
    agent: Annotated[str | None, Parameter(alias="-a")] = None,
    base: str | None = None,
    wait: bool = False,
    keep: bool = False,
    reuse: bool = False,
    publish: bool = False,
    trust: bool = False,
) -> int:
    """Give an agent a task, with no bead first.

    Args:
        text: What is to be done, or - for stdin. Its first line is the new bead's title.
        agent: A name from `gemba agents`.
        base: The branch or commit to start from, instead of the default branch.
        wait: Show progress until the work has ended. Exit 1 unless it is completed.
        keep: Leave the finished agent alive for more turns.
        reuse: If this task was run before, carry on in its worktree.
        publish: Push the branch and open its pull request at the end.
        trust: Let Claude Code trust this repository, instead of being asked.
    """
    project = context.project()
    bead = file_task(project, context.text_or_stdin(text), agent, base)
    output.note(f"The task is bead {bead.id}.")
    before_leaving(project, agent, base, trust=trust)
    options = {"agent": agent, "base": base, "keep": keep, "reuse": reuse, "publish": publish}
    return follow_bead(project, start_work(project, bead, **options), wait)


def file_task(
    project: Project, text: str, agent: str | None = None, base: str | None = None
) -> Bead:
    """Make a bead of the text, unless its agent or its base is wrong."""
    from gemba_tasks.agents.registry import choose_profile
    from gemba_tasks.core.settings import load_settings
    from gemba_tasks.epics.edits import bead_for_text
    from gemba_tasks.scm.branches import default_branch
    from gemba_tasks.scm.epic_branches import require_commit

    require_commit(project, base or default_branch(project))
    choose_profile(project, agent or load_settings(project).dispatch.agent)
    return bead_for_text(project, text)


def start_work(project: Project, bead: Bead, **options: object) -> Call:
    """Ask for the run of one bead. `options` are parameters of the flow `dispatch`."""
    return start_flow("dispatch", {"project": project.root, "bead_id": bead.id, **options})


def await_launch(project: Project, call: Call) -> Session:
    """Wait until the run's agent has started, or raise the reason why it has not."""

    def launched() -> Session | None:
        return next((it for it in sessions_of_run(project, call.flow_run_id) if it.command), None)

    found = call.wait(launched)
    return found if isinstance(found, Session) else find_session(project, found["id"])


def before_leaving(project: Project, agent: str | None, base: str | None, *, trust: bool) -> None:
    """Say and ask now what the user would otherwise find out in the morning."""
    for line in notes_before_leaving(project, base):
        output.note(line)
    ask_for_trust(project, agent, trust=trust)


def notes_before_leaving(project: Project, base: str | None = None) -> list[str]:
    from gemba_tasks.core.settings import load_settings
    from gemba_tasks.scm.branches import default_branch, lag_behind_upstream

    lag = lag_behind_upstream(project, base or default_branch(project))
    notes = [lag] if lag else []
    if not load_settings(project).verify.command:
        notes.append("Nothing will be checked: verify.command is not set. See:  gemba init")
    return notes


def needs_trust(project: Project, agent: str | None = None) -> bool:
    """Tell whether the agent, or a fallback, is a Claude Code that would ask for trust."""
    from gemba_tasks.agents.claude.trust import is_trusted
    from gemba_tasks.agents.registry import choose_profile
    from gemba_tasks.core import caller
    from gemba_tasks.core.settings import load_settings
    from gemba_tasks.work.fallback import successors

    name = agent or load_settings(project).dispatch.agent
    try:
        profile = choose_profile(project, name)
    except Refused:
        return False  # The run says so, unless another host has the agent.
    profiles = [profile, *successors(project, profile.name)]
    return not all(is_trusted(project, each, caller.environment()) for each in profiles)


def ask_for_trust(project: Project, agent: str | None, *, trust: bool) -> None:
    from gemba_tasks.agents.claude.trust import grant

    if trust:
        grant(project)
    elif not needs_trust(project, agent):
        return
    elif not output.interactive():
        output.note(
            "Claude Code will wait until you trust this repository. Answer that once, in"
            " `gemba escalations`, or add --trust."
        )
    elif output.agrees(f"Claude Code will run the hooks and settings in {project.root}. Trust it?"):
        grant(project)
    else:
        raise Refused(
            "not_trusted",
            "Claude Code does not work in a repository that you do not trust.",
            "Read its .claude folder and .mcp.json, then try again.",
        )


def follow_bead(project: Project, call: Call, wait: bool) -> int:
    """Say that the run's agent has begun or, with `wait`, how it ended."""
    session = await_launch(project, call)
    if not wait:
        output.show(views.session_json(session), lambda: _started(session))
        return 0
    output.note(_started(session))
    return _await_end(call, session)


def _started(session: Session) -> str:
    facts = {
        "Session": session.id,
        "Worktree": session.worktree,
        "Branch": session.branch,
        "Attach": shlex.join(["gemba", "attach", session.bead]),
        "Watch": f"{session.flow_run_url}  (log in with: gemba ui)",
    }
    who = f"{session.agent} ({session.traits.fidelity})"
    return f"{who} is working on {session.bead}: {one_line(session.title)}\n{output.facts(facts)}"


def narrator(session: Session) -> Callable[[], None]:
    """Return a function that prints what is new in the session: its state and its questions."""
    told: dict[str, str] = {}

    def tell(topic: str, line: str) -> None:
        if told.get(topic) != line:
            told[topic] = line
            output.note(line)

    def narrate() -> None:
        now = reload(session)
        if not now.outcome:
            tell("state", f"{now.bead}: {views.state_label(now)}  {views.doing(now)}".rstrip())
        for each in open_escalations(now.project, now):
            how = f"Answer:  gemba respond {each.id} {'|'.join(each.answers)} [TEXT]"
            tell(each.id, f"{each.kind}: {one_line(each.prompt, 300)}\n  {how}")

    return narrate


def _await_end(call: Call, session: Session) -> int:
    narrate = narrator(session)
    while True:
        try:
            result = call.wait(narrate)
        except GembaError as error:
            session = reload(session)
            if error.code in ("internal", "system", "run_ended") and not session.ended_at:
                call.expect_another_reply()  # The service hands a live session to a new run.
                continue
            if session.accepted or not session.ended_at:
                raise
            output.show(views.session_json(session), "")
            output.note(f"gemba: {error}")
            return 1
        review = f"\nPull request: {result['review_url']}" if "review_url" in result else ""
        output.show(
            result, f"{session.bead} is done and closed. Its work is on {session.branch}.{review}"
        )
        return 0
