"""Sessions that are in the ledger only, for what needs many of them and no agent."""

from gemba_tasks.agents.providers import provider_named
from gemba_tasks.ledger.profile import Profile
from gemba_tasks.ledger.sessions import create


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
        | fields,
    )
    session.spool.mkdir(parents=True)
    session.transcript.write_text(output)
    return session
