"""An agent's draft of a plan.

Like a reviewer, the planner cannot write, and works in a checkout that is thrown away. It hands
the plan in with `gemba-plan`. The draft is kept in a file, and nothing is filed here.
"""

import hashlib
from pathlib import Path

from gemba_tasks.agents.providers import provider_named
from gemba_tasks.agents.registry import choose_profile
from gemba_tasks.backends.registry import backend_named
from gemba_tasks.beads.outline import MAX_PLAN_BYTES, decode_plan, read_outline
from gemba_tasks.beads.stores import open_store
from gemba_tasks.core.errors import GembaError, Refused
from gemba_tasks.core.files import read_plain, read_text, write_atomically
from gemba_tasks.core.project import Project
from gemba_tasks.core.settings import load_settings
from gemba_tasks.core.text import fenced, one_line
from gemba_tasks.ledger import budgets
from gemba_tasks.ledger.sessions import (
    Session,
    claim_lock,
    create,
    live_sessions,
    live_sessions_everywhere,
    new_id,
    reload,
)
from gemba_tasks.scm.branches import default_branch
from gemba_tasks.scm.epic_branches import require_commit
from gemba_tasks.scm.worktrees import worktree_root
from gemba_tasks.sessions import agent_files, lifecycle
from gemba_tasks.work.ending import end_session

MAX_DRAFTS = 3
_TASK = """\
Draft a plan for the request below.

You are in a read-only checkout of the repository. Change nothing, and do none of the work. Read \
the code that the request touches, then split the work into beads. Each bead goes to a coding \
agent that sees only that bead, the epic's text and the repository, and that cannot ask. Several \
run at once, so beads that change the same code must come one after another. {check}

Make each bead one change that can be merged by itself, with its tests. Name the files and the \
functions that you found. Use as few beads as the work needs: one is fine.

## Handing it in

End by running this, with your plan in the same shape:

gemba-plan <<'END_OF_PLAN'
# The epic's title

What the whole is for, and what every agent must know.

## A bead's title

What to change, and where.

Acceptance: how anyone can tell that it is done.

## Another bead's title

After: A bead's title

What to change, and where.

Acceptance: how anyone can tell that it is done.
END_OF_PLAN

Every `##` section is a bead, with a title of its own and an `Acceptance:` line. `After:` names \
the beads that must be done first, with commas between.
{earlier}
## The request

{request}
"""
_EARLIER = """
## What an earlier version of the request became

Keep the epic's title, which is the first, and those of the beads that are still wanted.

{titles}
"""


def read_request(path: Path) -> str:
    if text := read_text(path).strip():
        return text
    raise Refused("no_request", f"{path} is empty or missing.", "Say in it what is to be done.")


def draft_path(project: Project, request: str, agent: str) -> Path:
    """Name the file that holds this agent's draft for this request, once there is one."""
    digest = hashlib.sha256(
        f"{agent.lower()} {request.split()}".encode(errors="replace")
    ).hexdigest()
    return project.state / "plans" / f"plan-{digest[:8]}.md"


def planner_of(project: Project, draft: Path) -> Session | None:
    return next((each for each in live_sessions(project) if each.bead == draft.stem), None)


def begin(
    project: Project, request: str, agent: str, earlier: list[str], run_id: str, run_url: str
) -> Session:
    """Make the planner's session, or take over the one that a run before this one left."""
    draft, settings = draft_path(project, request, agent), load_settings(project)
    with claim_lock(project, draft.stem):
        if session := planner_of(project, draft):
            return lifecycle.take_over(session, run_id, run_url)
        profile = choose_profile(project, agent)
        provider = provider_named(profile.provider)
        backend_named(profile.backend).check(profile, provider.program(profile))
        traits, base, name = provider.traits(profile), default_branch(project), new_id()
        budgets.require_countable(profile, traits, None, settings)
        budgets.require_room(project, draft.stem, None, settings)
        session = create(
            project,
            id=name,
            role="planner",
            bead=draft.stem,
            title=f"Plan: {one_line(request.strip().partition(chr(10))[0].lstrip('# '))}",
            profile=profile,
            traits=traits,
            worktree=worktree_root(project, settings.worktrees.root) / f"plan-{name}",
            branch="",
            base=base,
            base_commit=require_commit(project, base),
            flow_run_id=run_id,
            flow_run_url=run_url,
        )
        check = settings.verify.command
        task = _TASK.format(
            check=f"After each bead this check must pass: `{check}`" if check else "",
            earlier=_EARLIER.format(titles=fenced("\n".join(earlier))) if earlier else "",
            request=fenced(request),
        )
        agent_files.lay_out(session, task)
        return session


def take_draft(planner: Session, draft: Path) -> None:
    """Keep what the planner handed in and end it, or else tell it what is wrong."""
    data = read_plain(planner.spool / ".plan.md", MAX_PLAN_BYTES + 1)
    try:
        _require_complete(planner.project, data)
    except Refused as error:
        if reload(planner).attempts + 1 < MAX_DRAFTS:
            feedback = f"{error}\n\nHand the whole plan in with `gemba-plan`, as your task says."
            lifecycle.return_work(planner, feedback, failed=True)
            return
        if not data.strip():
            lifecycle.set_outcome(planner, "failed", "it handed in no plan")
            return
    # One that is still wrong is kept too: a person can mend a line faster than an agent redrafts.
    draft.parent.mkdir(exist_ok=True)
    write_atomically(draft, data, sync=True)
    lifecycle.set_outcome(planner, "completed", "")


def require_draft(planner: Session, draft: Path) -> None:
    if not draft.exists():
        message = f"{planner.agent} drafted no plan: {reload(planner).detail.rstrip('.')}."
        raise GembaError("no_draft", message, f"Read its output:  gemba peek {planner.id}")


def end_planner_of_run(flow_run_id: str, reason: str) -> None:
    for session in live_sessions_everywhere():
        if session.flow_run_id == flow_run_id:
            end_session(session, reason)


def _require_complete(project: Project, data: bytes) -> None:
    if not data.strip():
        raise Refused("bad_plan", "You have handed in no plan.")
    source = "Your plan"
    outline = read_outline(decode_plan(data, source), source, open_store(project).load().beads)
    for item in (each for each in outline.items if not each.acceptance):
        raise Refused("bad_plan", f"{source}, line {item.line + 1}: this bead has no Acceptance:.")
