"""Whether the user trusts a repository, which Claude Code asks before it runs the hooks there.

Claude Code keeps the answer itself, for the repository and all its worktrees. An answer given to
Gemba is kept with the project, and typed into each dialog that asks.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from gemba_tasks.core import caller
from gemba_tasks.core.project import Project
from gemba_tasks.ledger import audit
from gemba_tasks.ledger.profile import Profile

KIND = "trust_dialog"


def is_trusted(project: Project, profile: Profile, variables: Mapping[str, str]) -> bool:
    """Tell whether a session of this profile will start with no question about trust."""
    if profile.provider != "claude" or profile.container or _marker(project).exists():
        return True
    variables = {**variables, **profile.env}
    folder = variables.get("CLAUDE_CONFIG_DIR") or variables.get("HOME") or Path.home()
    # The file is Claude Code's own. If its format changes, the user is asked once more.
    with suppress(OSError, ValueError, LookupError, TypeError):
        state = json.loads(Path(folder, ".claude.json").read_bytes())
        return state["projects"][str(project.root)]["hasTrustDialogAccepted"] is True
    return False


def grant(project: Project) -> None:
    _marker(project).touch()
    audit.record(project, "trust", asked=str(project.root), outcome=f"given by {caller.name()}")


def _marker(project: Project) -> Path:
    return project.state / "claude-trusted"
