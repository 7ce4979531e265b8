"""The task as an agent reads it."""

import re

from gemba_tasks.beads.graph import Graph
from gemba_tasks.beads.model import Bead
from gemba_tasks.core.errors import Refused
from gemba_tasks.core.files import read_text
from gemba_tasks.core.project import Project
from gemba_tasks.core.text import left_out, one_line, printable
from gemba_tasks.ledger import evidence
from gemba_tasks.ledger.profile import Profile
from gemba_tasks.ledger.revisions import notes_for
from gemba_tasks.ledger.sessions import sessions_of

MAX_PROMPT_BYTES = 4 * 1024 * 1024
_MOST_BLOCKERS = 20
_GUIDANCE = ("goals", "values", "guardrails", "workspace")
_ASK = "`gemba-ask --kind question|blocker --text TEXT`. The answer comes as your next turn."
_MODES = {
    "dangerous": "Nobody will answer questions. Decide for yourself, and say what you assumed.",
    "balanced": f"Ask with {_ASK} After a question, carry on. After a blocker, end your turn.",
    "cautious": f"Ask with {_ASK} After a question or a blocker, end your turn and wait.",
}


def compose_prompt(
    project: Project, profile: Profile, bead: Bead, graph: Graph, check: str | None
) -> str:
    sections = [
        ("Description", bead.description),
        ("Design", bead.design),
        ("Acceptance criteria", bead.acceptance_criteria),
        ("Notes", bead.notes),
        ("Changes that are asked for", _changes(project, graph, bead)),
        *(
            (f"Part of {each.issue_type} {each.id}: {each.title}", each.description or each.title)
            for each in graph.ancestors(bead.id)
            if each.is_container
        ),
        ("What its blockers did", _blockers(project, graph, bead)),
        *((f"Project {name}", read_text(project.config / f"{name}.md")) for name in _GUIDANCE),
        ("Asking", asking(project, profile)),
        ("Finishing", _finishing(check)),
    ]
    parts = [f"## {heading}\n\n{body.strip()}" for heading, body in sections if body.strip()]
    prompt = printable("\n\n".join([f"Your task is bead {bead.id}: {bead.title}", *parts]) + "\n")
    if len(prompt.encode()) > MAX_PROMPT_BYTES:
        raise Refused(
            "prompt_too_long",
            f"the task of {bead.id} is over 4 MiB.",
            "Move the long text into a file in the repository, and name it in the bead.",
        )
    return prompt


def asking(project: Project, profile: Profile) -> str:
    """Say when and how this agent may ask the operator."""
    rules = f"{_MODES[profile.interaction_mode]}\n\n{_mode_section(project, profile)}"
    return printable(rules).strip()


def _changes(project: Project, graph: Graph, bead: Bead) -> str:
    notes = notes_for(project, bead.id, *(each.id for each in graph.ancestors(bead.id)))
    opening = "Any earlier work on this bead is in your worktree. Carry on from it."
    return "\n\n".join([opening, *notes]) if notes else ""


def _blockers(project: Project, graph: Graph, bead: Bead) -> str:
    """Sum up each closed blocker: its agent's last word, its commits and its files."""
    closed = [each for each in graph.blockers(bead.id) if each.status == "closed"]
    parts = []
    for blocker in closed[:_MOST_BLOCKERS]:
        lines = [f"### {blocker.id}: {one_line(blocker.title, 200)}"]
        accepted = [each for each in sessions_of(project, blocker.id) if each.accepted]
        for session in accepted[-1:]:
            items = evidence.stored(session)
            said = evidence.last_word(session)
            lines += [f"Its agent said: {one_line(said, 1000)}"] if said else []
            lines += [f"- {item['summary']}" for item in items if item["kind"] == "commit"][-10:]
            lines += [item["detail"][-2000:] for item in items if item["ref"] == "diff"]
        if not accepted and (reason := blocker.fields.get("close_reason")):
            lines.append(f"Closed because: {one_line(str(reason), 1000)}")
        parts.append("\n".join(lines))
    return "\n\n".join([*parts, *left_out(len(closed), _MOST_BLOCKERS)])


def _finishing(check: str | None) -> str:
    return (
        "You are in a git worktree of your own. Stay on its branch, commit your work there and do"
        " not push. Then run `gemba-state bead-done`. Gemba has claimed this bead and tracks it, so"
        " whatever AGENTS.md says, do not claim, update, close or sync beads. Gemba closes it"
        + (f" once this check passes:\n\n    {check}" if check else ".")
    )


def _mode_section(project: Project, profile: Profile) -> str:
    path = project.root / (profile.interaction_profile or project.config / "interaction_profile.md")
    if profile.interaction_profile and not path.is_file():
        raise Refused(
            "no_interaction_profile",
            f'the interaction_profile of "{profile.name}", {path}, does not exist.',
            "Create it, or remove that key from .gemba/agents.toml.",
        )
    pattern = rf"(?ims)^##[ \t]+{profile.interaction_mode}[ \t]*$(.*?)(?=^##?[ \t]|\Z)"
    section = re.search(pattern, read_text(path))
    return section[1].strip() if section else ""
