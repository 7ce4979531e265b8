"""What is said of an agent that passes a session on: to the next agent, and in the evidence."""

import time
from collections import Counter
from contextlib import suppress
from dataclasses import replace

from gemba_tasks.core.clock import duration
from gemba_tasks.core.errors import GembaError, explain
from gemba_tasks.core.files import write_atomically
from gemba_tasks.core.masking import masked, secret_values
from gemba_tasks.core.text import count, fenced, first_few, one_line
from gemba_tasks.ledger import escalations, evidence, turns
from gemba_tasks.ledger.sessions import Session, Share
from gemba_tasks.ledger.shares import shares_of
from gemba_tasks.scm.history import commits_between
from gemba_tasks.sessions.agent_files import account_file
from gemba_tasks.sessions.agent_process import SINCE_THEN
from gemba_tasks.sessions.checkpoints import checkpoint_session, checkpoint_turn
from gemba_tasks.worktrees.workspace import uncommitted_work

_MOST_TURNS, _MOST_CHARACTERS, _MOST_LINES = 10, 1500, 50
_ACCOUNT = """\
## What {agent} did before you

You take over from another agent, {agent}, which {reason}. Its work is in your worktree, \
uncommitted files too. Look at it with `git status` and `git log`, keep what is right, and finish \
the task. What that agent said may be wrong.

{account}
"""


def sum_up(session: Session, reason: str) -> tuple[Share, str]:
    """Checkpoint a stopped agent's work, and leave an account of it for the next.

    Returns the agent's share, and the list of its commits and files.
    """
    share = replace(shares_of(session)[-1], reason=reason, ended_at=time.time())
    if not session.launches or session.role != "author":
        return share, ""
    commits, left = [], []
    with suppress(GembaError):  # The next agent may be the one to mend a broken worktree.
        commits = _own_commits(session)
        left = [one_line(path, 200) for path in uncommitted_work(session)]
    share = replace(share, commits=[subject for _, subject in commits])
    work = _lists({"Its commits": _named(commits), "Left uncommitted": left})
    try:
        checkpoint_turn(session)
        share = replace(share, checkpoint=checkpoint_session(session, "hand-over"))
    except (GembaError, OSError) as error:  # As after a turn, work goes on without one.
        summary = f"No checkpoint of the work of {session.agent}: {explain(error).message}"
        evidence.add(session, "custom", f"no-checkpoint-{session.agent}", summary)
    waiting = escalations.open_escalations(session.project, session)
    asked = [one_line(each.prompt, 500) for each in waiting if each.source == "reported"]
    parts = [work, _conversation(session, share.turns), _lists({"Not answered yet": asked})]
    told = fenced("\n\n".join(filter(None, parts)) or "It changed nothing, and said nothing.")
    account = _ACCOUNT.format(agent=session.agent, reason=reason.partition(": ")[0], account=told)
    path = account_file(session, len(session.earlier))
    write_atomically(path, without_keys(session, account).encode())
    return share, work


def without_keys(session: Session, text: str) -> str:
    """Mask the secrets of the session's agent, in text that another is to read."""
    return masked(text, *secret_values(session.profile.env))


def story(session: Session) -> str:
    """Say who passed the session to its present agent, and why."""
    last = session.earlier[-1]
    return f"{session.agent} takes over from {last.agent}, which {last.reason}"


def record_share(session: Session, number: int, share: Share, work: str) -> None:
    """Keep what one of the session's agents did and used as evidence."""
    used = [count(share.turns, "turn"), duration(share.seconds)]
    if share.tokens_in is not None:
        used.append(f"{share.tokens_in:,} tokens in, {share.tokens_out:,} out")
    did = f"made {count(len(share.commits), 'commit')} in {', '.join(used)}"
    summary = f"Agent {number}, {share.agent}, {did if share.turns else 'had no turn'}"
    if share.reason:
        summary += f", and passed it to {session.agent}. It {share.reason}"
    saved = f"Checkpoint {share.checkpoint} holds its work." if share.checkpoint else ""
    evidence.add(session, "custom", f"agent-{number}", summary, f"{work}\n\n{saved}".strip())


def record_last_share(session: Session) -> None:
    """Keep the share of the agent with which the session ends, if it had others."""
    if session.earlier:
        commits = _own_commits(session)
        share = replace(shares_of(session)[-1], commits=[subject for _, subject in commits])
        work = _lists({"Its commits": _named(commits)})
        record_share(session, len(session.earlier) + 1, share, work)


def record_obstacles(session: Session, obstacles: list[str]) -> None:
    if obstacles:
        summary = f"Could not take over: {' '.join(obstacles)}"
        evidence.add(session, "custom", "no-fallback", masked(summary))


def _own_commits(session: Session) -> list[tuple[str, str]]:
    """List the bead's commits less those of earlier agents, whose ids signing may have changed."""
    if not (span := evidence.own_span(session)):
        return []
    others = Counter(subject for each in session.earlier for subject in each.commits)
    own = []
    older = [span[0], session.base_commit]
    for commit, subject in commits_between(session.project, older, span[1]):
        others[subject] -= 1
        if others[subject] < 0:
            own.append((commit, subject))
    return own


def _named(commits: list[tuple[str, str]]) -> list[str]:
    return [f"{commit[:10]} {one_line(subject, 200)}" for commit, subject in commits]


def _lists(lists: dict[str, list[str]]) -> str:
    return "\n\n".join(
        "\n- ".join([f"{heading}:", *first_few(items, _MOST_LINES)])
        for heading, items in lists.items()
        if items
    )


def _conversation(session: Session, own_turns: int) -> str:
    """Quote the agent's last turns, without the task that the next agent gets anyway."""
    opening = (session.folder / "task.md").read_text().split()[:5]
    lines = []
    for turn in turns.list_turns(session)[::-1][: min(own_turns, _MOST_TURNS)][::-1]:
        told = turn.prompt
        if told.split()[:5] == opening:
            told = told.partition(SINCE_THEN)[2]
        for label, text in (("It was told", told), ("It said", turn.reply)):
            # Masked first, since half a key is not recognised.
            if line := one_line(without_keys(session, text), _MOST_CHARACTERS):
                lines.append(f"{label}: {line}")
    return "\n".join(lines)
