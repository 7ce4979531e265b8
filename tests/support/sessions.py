"""Sessions that are in the ledger only, for what needs many of them and no agent."""

from dataclasses import replace

from gemba_tasks.agents.providers import provider_named
from gemba_tasks.ledger.profile import Profile
from gemba_tasks.ledger.sessions import Stage, change, create


def stage_session(repo, bead, title="A task", output="", **fields):
    profile = Profile("script", "sh", provider="generic")
    session = create(
        repo.project,
        **{
            "bead": bead,
            "title": title,
            "profile": profile,
            "traits": provider_named(profile.provider).traits(profile),
            "worktree": repo.path,
            "branch": f"bead/{bead}",
            "base": "main",
            "base_commit": "main",
            "keep": False,
        }
        | _in_step(fields),
    )
    session.spool.mkdir(parents=True)
    session.transcript.write_text(output)
    return session


def force(session, **changes):
    """Put a session in a state, without the transitions that lead there."""
    return change(session, lambda now: replace(now, **_in_step(changes)))


def _in_step(fields):
    """Add the stage that the other fields imply."""
    if fields.get("ended_at"):
        return {"stage": Stage.ENDED, "released": True, "settled": True} | fields
    return ({"stage": Stage.WORKING} if fields.get("process") == "running" else {}) | fields
