"""Which agent takes a bead, and how many may work at once."""

from gemba_tasks.agents.registry import choose_profile, load_profiles
from gemba_tasks.beads.model import Bead
from gemba_tasks.beads.plan import Limits
from gemba_tasks.core.errors import Refused
from gemba_tasks.core.project import Project
from gemba_tasks.core.settings import load_settings
from gemba_tasks.hosts.pool import is_shared


def limits_for(project: Project, agent: str | None, limit: int | None) -> Limits:
    """Work out how many beads may run at once, and under which agent.

    A bead's `agent:` label outranks `agent`, which outranks the settings.
    """
    if limit is not None and limit < 1:
        raise Refused("bad_limit", f"a limit of {limit} lets nothing run.", "Use 1 or more.")
    settings = load_settings(project)
    profiles = load_profiles(project)
    names = {profile.name.lower(): profile.name for profile in profiles}
    # On several hosts, each chooses its own first agent and keeps its own number of sessions.
    shared, most = is_shared(project, settings), limit or settings.dispatch.limit
    usual = agent or settings.dispatch.agent or ("" if shared else _first_installed(project))

    def agent_of(bead: Bead) -> str:
        name = bead.agent or usual
        return names.get(name.lower(), name)

    caps = {profile.name: profile.max_parallel for profile in profiles if profile.max_parallel}
    return Limits(most if shared else min(most, settings.host.max_sessions), agent_of, caps)


def _first_installed(project: Project) -> str:
    """Name the default agent. Empty if there is none, which only a bead without a label minds."""
    try:
        return choose_profile(project, None).name
    except Refused:
        return ""
