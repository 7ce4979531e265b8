"""The task as an agent reads it."""

import re

from gemba_tasks.beads.model import Bead
from gemba_tasks.core.errors import Refused
from gemba_tasks.core.files import read_text
from gemba_tasks.core.project import Project
from gemba_tasks.core.text import printable
from gemba_tasks.ledger.profile import Profile
from gemba_tasks.ledger.walks import notes_for

MAX_PROMPT_BYTES = 4 * 1024 * 1024
_GUIDANCE = ("goals", "values", "guardrails", "workspace")
_ASK = "`gemba-ask --kind question|blocker --text TEXT`. The answer comes as your next turn."
_MODES = {
    "dangerous": "Nobody will answer questions. Decide for yourself, and say what you assumed.",
    "balanced": f"Ask with {_ASK} After a question, carry on. After a blocker, end your turn.",
    "cautious": f"Ask with {_ASK} After a question or a blocker, end your turn and wait.",
}


def compose_prompt(
    project: Project, profile: Profile, bead: Bead, ancestors: list[Bead], check: str | None
) -> str:
    sections = [
        ("Description", bead.description),
        ("Design", bead.design),
        ("Acceptance criteria", bead.acceptance_criteria),
        ("Notes", bead.notes),
        ("What the operator said of earlier work", "\n\n".join(notes_for(project, bead.id))),
        *(
            (f"Part of {each.issue_type} {each.id}: {each.title}", each.description or each.title)
            for each in ancestors
            if each.is_container
        ),
        *(
            (f"Project {name}", read_text(project.root / ".gemba" / f"{name}.md"))
            for name in _GUIDANCE
        ),
        ("Asking", f"{_MODES[profile.interaction_mode]}\n\n{_mode_section(project, profile)}"),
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


def _finishing(check: str | None) -> str:
    return (
        "You are in a git worktree of your own. Stay on its branch, commit your work there and do"
        " not push. Then run `gemba-state bead-done`. Do not close the bead yourself: Gemba does"
        + (f" that once this check passes:\n\n    {check}" if check else " that.")
    )


def _mode_section(project: Project, profile: Profile) -> str:
    path = project.root / (profile.interaction_profile or ".gemba/interaction_profile.md")
    if profile.interaction_profile and not path.is_file():
        raise Refused(
            "no_interaction_profile",
            f'the interaction_profile of "{profile.name}", {path}, does not exist.',
            "Create it, or remove that key from .gemba/agents.toml.",
        )
    pattern = rf"(?ims)^##[ \t]+{profile.interaction_mode}[ \t]*$(.*?)(?=^##?[ \t]|\Z)"
    section = re.search(pattern, read_text(path))
    return section[1].strip() if section else ""
