"""Passing a session to the next agent of its profile's `fallback`.

The session stays the same, with its claim, worktree and budget; only its profile changes. That is
one transaction, made while no agent runs. Whatever comes before or after it can be repeated.
"""

import math
import time
from contextlib import suppress
from dataclasses import replace

from gemba_tasks.agents.providers import provider_named, provider_of, refresh
from gemba_tasks.agents.registry import load_profiles
from gemba_tasks.backends.registry import backend_named, backend_of
from gemba_tasks.core import caller, progress
from gemba_tasks.core.clock import iso
from gemba_tasks.core.errors import GembaError, Refused
from gemba_tasks.core.project import Project
from gemba_tasks.core.settings import Settings
from gemba_tasks.ledger import budgets, database, escalations
from gemba_tasks.ledger.profile import Profile, Traits
from gemba_tasks.ledger.session_settings import session_settings
from gemba_tasks.ledger.sessions import Session, Stage, control_lock, reload
from gemba_tasks.ledger.shares import known_limits
from gemba_tasks.ledger.worktrees import save_setup_digest, setup_digest
from gemba_tasks.sessions import agent_files, lifecycle
from gemba_tasks.sessions.agent_process import stop_agent
from gemba_tasks.sessions.freeze import working_in
from gemba_tasks.sessions.lifecycle import Action
from gemba_tasks.work import hand_over
from gemba_tasks.work.prompt import asking
from gemba_tasks.work.supervision import action_for
from gemba_tasks.worktrees.checkout import fill_checkout
from gemba_tasks.worktrees.setup import SetupFailed, set_up

# For how long the epic's other beads pass over an agent that had no credit.
_NO_CREDIT_SECONDS = 1800


def successors(project: Project, agent: str) -> list[Profile]:
    """List the agents of this one's `fallback` in order, and then those of their own lists."""
    profiles = {each.name: each for each in load_profiles(project)}
    names = [agent] if agent in profiles else []
    for name in names:
        names += [each for each in profiles[name].fallback if each not in names]
    return [profiles[name] for name in names[1:]]


def warn_of_unusable(project: Project, agent: str, epic: str | None, settings: Settings) -> None:
    """Say now which of the agent's successors could not take over."""
    for profile in successors(project, agent):
        try:
            _usable(project, profile, epic, settings)
        except GembaError as error:
            progress.report(f'"{profile.name}" could not take over from "{agent}": {error}')


def look_ahead(session: Session) -> Session:
    """Before the start: pass over an agent that its epic knows to be at a limit."""
    if session.stage is not Stage.CLAIMED or not session.profile.fallback:
        return session
    if not session.epic:  # An epic has said so once, for all its beads.
        with suppress(Refused):  # After a restart, a typo in agents.toml must not end the run.
            warn_of_unusable(session.project, session.agent, None, session_settings(session))
    if until := _limits(session).get(session.agent):
        return lifecycle.give_way(session, f"is taken to be at its limit until {iso(until)}")
    return session


def pass_on(session: Session, settings: Settings) -> Session:
    """Stop the agent and give the session to the next, or let it stay if none can take it."""
    if session.stage is Stage.PASSING:
        return session
    with caller.acting_for(session.caller_environment() or caller.environment()):
        chosen, obstacles = _choose(session, settings)
        with working_in(session), control_lock(session) as session:
            # Choosing takes time, in which the limit may have lifted, or a person stepped in.
            if action_for(session := refresh(session), settings) is not Action.PASS_ON:
                return session
            if not chosen:
                return _stay(session, obstacles)
            return _replace_agent(session, *chosen, obstacles, settings)


def make_ready(session: Session, settings: Settings) -> None:
    """Give the next agent files of its own, and prepare the worktree for where it runs."""
    with caller.acting_for(session.caller_environment()), working_in(session):
        with control_lock(session) as session:
            if session.stage is not Stage.PASSING:
                return
            agent_files.lay_out_again(session, _task_for(session))
        if session.launches:
            fill_checkout(session.project, session.worktree, session)
            backend_of(session).prepare(session)
            if session.role == "author" and not setup_digest(session.project, session.worktree):
                try:
                    set_up(session, settings)
                except SetupFailed as error:  # The unfinished work may be the cause.
                    lifecycle.leave_follow_up(session, f"In your worktree, {error.message}")
        lifecycle.finish_passing(session)


def _limits(session: Session) -> dict[str, float]:
    return known_limits(session.project, session.epic, time.time() + lifecycle.SHORT_LIMIT_SECONDS)


def _limited_until(session: Session) -> float | None:
    return session.wake_at if session.launches else _limits(session).get(session.agent)


def _usable(project: Project, profile: Profile, epic: str | None, settings: Settings) -> Traits:
    """Return the profile's traits, or raise the reason why a dispatch would refuse it."""
    provider = provider_named(profile.provider)
    traits = provider.traits(profile)
    budgets.require_countable(profile, traits, epic, settings)
    backend_named(profile.backend).check(profile, provider.program(profile))
    asking(project, profile)
    return traits


def _choose(
    session: Session, settings: Settings
) -> tuple[tuple[Profile, Traits] | None, list[str]]:
    """Find the first agent left that can work soonest, and say why any before it cannot."""
    had = [*(each.agent for each in session.earlier), session.agent]
    try:
        left = [each for each in successors(session.project, had[0]) if each.name not in had]
    except Refused as error:
        return None, [error.message]
    limits, obstacles = _limits(session), []
    for profile in sorted(left, key=lambda each: limits.get(each.name, 0)):
        if (until := limits.get(profile.name, 0)) >= (_limited_until(session) or math.inf):
            obstacles.append(f'"{profile.name}" is at a limit too, until {iso(until)}.')
            continue
        try:
            return (profile, _usable(session.project, profile, session.epic, settings)), obstacles
        except GembaError as error:
            obstacles.append(error.message)
    return None, obstacles


def _stay(session: Session, obstacles: list[str]) -> Session:
    why = f"no other agent can take over: {' '.join(obstacles)}" if obstacles else ""
    if why:
        progress.report(f"{session.agent} {session.leaving}, and {why}")
    with database.transaction(session.project):
        hand_over.record_obstacles(session, obstacles)
        return lifecycle.stay(session, why)


def _replace_agent(
    session: Session, profile: Profile, traits: Traits, obstacles: list[str], settings: Settings
) -> Session:
    reason, until = session.leaving, _limited_until(session)
    if not (until or session.given_up):
        until = time.time() + _NO_CREDIT_SECONDS
    session = stop_agent(session, provider_of(session))
    share, work = hand_over.sum_up(session, reason)
    if profile.container != session.profile.container:  # What the setup made may not run there.
        save_setup_digest(session.project, session.worktree, None)
    with database.transaction(session.project):
        before = reload(session)
        follow_up = hand_over.without_keys(before, before.follow_up)
        share = replace(share, limited_until=until)
        after = lifecycle.pass_on(before, share, profile, traits, follow_up)
        if after.stage is not Stage.PASSING:
            return after
        if before.given_up:
            budgets.grant_attempts(session.project, session.bead, settings)
        moot = (*escalations.ABOUT_THE_LAST_TURN, *escalations.AFTER_THE_END)
        escalations.close_kinds(after, moot, f"the bead passed to {profile.name}")
        hand_over.record_obstacles(after, obstacles)
        hand_over.record_share(after, len(after.earlier), share, work)
    backend_of(before).release(before)
    return reload(after)


def _task_for(session: Session) -> str:
    """Return the task, with this agent's own rules on asking."""
    task = (session.folder / "task.md").read_text()
    if session.role != "author":
        return task
    start, heading, rest = task.rpartition("\n## Asking\n\n")
    _, finishing, end = rest.rpartition("\n\n## Finishing\n")
    return "".join((start, heading, asking(session.project, session.profile), finishing, end))
