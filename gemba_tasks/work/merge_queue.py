"""The merge queue of an epic: stacking the beads that wait, checking the stack, and landing it.

It has no process of its own. Whichever waiting run gets the epic's lock checks one batch for all,
and applies the verdicts. `batching.py` has the rules.
"""

import hashlib
import itertools
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace

from gemba_tasks.agents.providers import refresh
from gemba_tasks.core import caller
from gemba_tasks.core.project import Project
from gemba_tasks.core.settings import Settings
from gemba_tasks.core.text import defused, one_line
from gemba_tasks.ledger import database, escalations, evidence, landings, merge_queue, revisions
from gemba_tasks.ledger.landings import Landing
from gemba_tasks.ledger.merge_queue import Entry, State
from gemba_tasks.ledger.session_settings import session_settings
from gemba_tasks.ledger.sessions import Session, find_session, reload
from gemba_tasks.scm.branches import epic_branch
from gemba_tasks.scm.epic_branches import listed, merging_into
from gemba_tasks.scm.git import is_ancestor, merge_base
from gemba_tasks.scm.merges import (
    CannotSign,
    changed_paths,
    commit_merge,
    conflict_markers,
    tree_of,
    try_merge,
)
from gemba_tasks.work.batching import fates, next_batch
from gemba_tasks.work.gate import Check, Gate, check_once, record_check
from gemba_tasks.work.owners import owner_of
from gemba_tasks.work.verdict import (
    THEN_DONE,
    Verdict,
    apply_verdict,
    is_handed_in,
    verdict_on_failure,
)

# How long an agent that resolves a conflict holds back those behind it that change the same files.
RESOLVING_SECONDS = 600
_GLANCE_SECONDS = 0.1
_GLANCES_A_REFRESH = 10


@dataclass(frozen=True, repr=False)
class Member:
    entry: Entry
    session: Session
    landing: Landing


@dataclass(frozen=True, repr=False)
class Batch:
    """Beads merged one after another onto the epic's tip."""

    tip: str
    members: list[Member]

    @property
    def top(self) -> str:
        return self.members[-1].landing.commit

    @property
    def beads(self) -> list[str]:
        return [each.session.bead for each in self.members]

    @property
    def gate(self) -> Gate:
        last = self.members[-1].session
        return Gate(last.project, _settings_of(last), last, self.is_wanted)

    def is_wanted(self) -> bool:
        """Tell whether each of its commits is still the one that its bead has handed in."""
        first = self.members[0]
        now = {each.session: each.head for each in _queue(first.session.project, first.entry.epic)}
        return all(now.get(each.entry.session) == each.entry.head for each in self.members)


def check_batch(batch: Batch) -> Check:
    return check_once(batch.gate, batch.top, merging_onto=batch.tip)


def land(
    session: Session,
    head: str,
    *,
    verified: bool = False,
    check: Callable[[Batch], Check] = check_batch,
    attend: Callable[[Session], object] = refresh,
) -> Verdict:
    """Queue a commit for its epic's branch, and return the verdict once that has been applied.

    `attend` is called about once a second meanwhile, and must take in what the agent reports.
    """
    project, epic_id = session.project, str(session.epic)
    enqueue(session, head, verified=verified)
    for glance in itertools.count():
        if glance % _GLANCES_A_REFRESH == 0:
            attend(session)
        if not is_handed_in(session):
            break
        if not take_turn(session, check):
            time.sleep(_GLANCE_SECONDS)
    with database.transaction(project):
        entry = merge_queue.entry_of(project, session.id)
        assert entry and entry.epic == epic_id
        if not entry.verdict:
            merge_queue.save(project, replace(entry, state="judged"))
    return Verdict(**entry.verdict) if entry.verdict else Verdict("void")


def enqueue(session: Session, head: str, *, verified: bool = False) -> None:
    """Put the commit at the back of the queue, or in the place that its bead has kept."""
    project, profile, settings = session.project, session.profile, _settings_of(session)
    fork = evidence.fork_point(session, head)
    files = changed_paths(project.root, fork, head)
    how = (profile.container, profile.sandbox, profile.env, settings.verify, settings.worktrees)
    runner = hashlib.sha256(ascii(how).encode()).hexdigest()
    entry = Entry(session.id, str(session.epic), head, verified, runner, files)
    with database.transaction(project):
        before = merge_queue.entry_of(project, session.id)
        if not is_handed_in(session) and before:
            return  # Another run has judged it, while this one was starting again.
        if before and before.state != "judged":
            entry = replace(entry, place=before.place)
        if not (before and before.head == head and before.state == "suspect"):
            merge_queue.save(project, replace(entry, told=before.told if before else None))


def take_turn(session: Session, check: Callable[[Batch], Check] = check_batch) -> bool:
    """Check and land the next batch, if there is one and nobody else is. False if not."""
    project, epic_id = session.project, str(session.epic)
    with merging_into(project, epic_id, wait=False) as free:
        if not (free and _has_work(project, epic_id) and is_handed_in(session)):
            return False
        owner = owner_of(session)
        try:
            if owner.epic_is_free() and (batch := _stack(session, owner.epic_tip())):
                _conclude(batch, _result(batch, check))
                return True
        except CannotSign as error:
            _judge(session, Verdict("held", kind=escalations.CANNOT_SIGN, cause=str(error)))
    return False


def _queue(project: Project, epic_id: str) -> list[Entry]:
    return merge_queue.entries(project, epic_id, time.time() - RESOLVING_SECONDS)


def _has_work(project: Project, epic_id: str) -> bool:
    return bool(next_batch(_queue(project, epic_id))) and not escalations.hold(project, epic_id)


def _settings_of(session: Session) -> Settings:
    with caller.acting_for(session.caller_environment() or caller.environment()):
        return session_settings(session)


def _stack(leader: Session, tip: str) -> Batch | None:
    """Merge the next entries onto the tip, after sending back those that cannot go there."""
    project, epic_id = leader.project, str(leader.epic)
    fit: dict[tuple[str, str], Session] = {}
    # Sending one back can hold back others, so the batch is chosen again after each.
    while batch := next_batch(_queue(project, epic_id)):
        if not (entry := next((it for it in batch if (it.session, it.head) not in fit), None)):
            break
        if _is_fit(session := find_session(project, entry.session), entry, tip):
            fit[entry.session, entry.head] = session
    top, members = tip, []
    for entry in batch:
        member = fit[entry.session, entry.head]
        merged = top
        if not _brings_nothing(member, entry.head, tip):
            if (merge := try_merge(project.root, top, entry.head)).conflicts is not None:
                continue  # With one ahead of it, which may yet fail. It waits.
            message = f"Merge {member.branch}: {one_line(defused(member.title), 200)}"
            merged = commit_merge(project.root, merge, message)
        members.append(Member(entry, member, Landing(epic_id, member.bead, member.id, top, merged)))
        top = merged
    return Batch(tip, members) if members else None


def _is_fit(session: Session, entry: Entry, tip: str) -> bool:
    """Tell whether the entry can be merged onto the tip. If not, it has been given its verdict."""
    root, target = session.project.root, epic_branch(entry.epic)
    if _brings_nothing(session, entry.head, tip):
        if "no_change" in session.waived or owner_of(session).has_landed():
            return True
        _judge(session, _nothing_left(session, entry, target))
    elif markers := conflict_markers(root, tip, entry.head):
        fault = (
            f"Conflict markers from a merge are still in: {listed(markers)}\n"
            f"Resolve them, keeping the intent of both sides, {THEN_DONE}"
        )
        verdict = Verdict("failed", entry.head, "merge_conflict", fault, fault)
        _judge(session, verdict, resolving=markers)
    elif conflicts := try_merge(root, tip, entry.head).conflicts:
        fault = (
            f"Other beads have reached {target} since you started, and your work conflicts with "
            f"theirs in: {listed(conflicts)}\nRun `git merge {target}`, resolve each conflict"
            f" keeping the intent of both sides, {THEN_DONE}"
        )
        # Losing a race is nobody's fault. Not merging when told to is the agent's.
        if entry.told and not is_ancestor(root, entry.told, entry.head):
            verdict = Verdict("failed", entry.head, "merge_conflict", fault, fault)
        else:
            verdict = Verdict("returned", entry.head, cause=fault, feedback=fault)
        _judge(session, verdict, resolving=conflicts, told=tip)
    else:
        return True
    return False


def _brings_nothing(session: Session, head: str, tip: str) -> bool:
    project = session.project
    # A merge that was asked for counts, even if it was resolved to the epic's own files.
    for merged in revisions.commits_to_merge(project, session.bead):
        if not is_ancestor(project.root, merged, tip):
            return False
    fork = merge_base(project.root, head, tip)
    return bool(fork) and not changed_paths(project.root, str(fork), head)


def _nothing_left(session: Session, entry: Entry, target: str) -> Verdict:
    """Judge a bead whose branch adds nothing to the epic's, as after a conflict was given up."""
    cause = f"{session.branch} has nothing that {target} lacks, so none of the work would land."
    if entry.told and "nothing_left" not in session.waived:
        feedback = f"{cause} Do it again on top of {target} (`git reflog` has it), {THEN_DONE}"
        return Verdict("returned", entry.head, "nothing_left", cause, feedback)
    return Verdict("held", entry.head, "no_change", cause)


def _result(batch: Batch, check: Callable[[Batch], Check]) -> Check:
    """Check the batch, unless it adds nothing or has just the files of a commit that passed."""
    first = batch.members[0]
    root = first.session.project.root
    known = first.entry.verified and tree_of(root, batch.top) == tree_of(root, first.entry.head)
    return Check(batch.top) if known or batch.top == batch.tip else check(batch)


def _conclude(batch: Batch, check: Check) -> None:
    for member in batch.members:
        refresh(member.session)
    if check.passed:
        _land_batch(batch, check)
    elif batch.is_wanted():
        _split(batch, check)


def _land_batch(batch: Batch, check: Check) -> None:
    *others, last = batch.members
    project = last.session.project
    members = [*others, replace(last, landing=replace(last.landing, commit=check.commit))]
    tree = tree_of(project.root, batch.top)
    flaked = next((each.entry.failure for each in members if each.entry.failed_tree == tree), None)
    if len(members) > 1 and check.summary:
        check = replace(check, summary=f"{check.summary} It is a batch of {listed(batch.beads)}.")

    def record() -> None:
        for member in members:
            landings.record(project, member.landing)
            record_check(reload(member.session), replace(check, flaked=flaked))
            _judge(member.session, Verdict("passed", check.commit, landed=True))

    steps = [(each.session, each.landing) for each in members]
    owner_of(last.session).move_epic(batch.tip, steps, batch.is_wanted, record)


def _split(batch: Batch, check: Check) -> None:
    first = batch.members[0]
    project, entries = first.session.project, [each.entry for each in batch.members]
    blamed = None
    if "culprit" in fates([], entries, passed=False).values():
        blamed = _blame(batch, check)
    tree = tree_of(project.root, batch.top)
    with database.transaction(project):
        if not batch.is_wanted():
            return
        queue = {each.session: each for each in _queue(project, first.entry.epic)}
        for session_id, fate in fates(list(queue.values()), entries, passed=False).items():
            entry = queue[session_id]
            if fate == "suspect":
                failed = replace(entry, state="suspect", failed_tree=tree, failure=check.report)
                merge_queue.save(project, failed)
            elif fate == "waiting":
                merge_queue.save(project, replace(entry, state="waiting"))
        if blamed:
            record_check(reload(first.session), check)
            _judge(first.session, blamed)


def _blame(batch: Batch, check: Check) -> Verdict:
    (culprit,) = batch.members
    verdict = verdict_on_failure(batch.gate, check, batch.tip)
    if is_ancestor(culprit.session.project.root, batch.tip, culprit.entry.head):
        return verdict
    target = epic_branch(culprit.entry.epic)
    merged = f"That was your work merged with {target}. To see it, run `git merge {target}` first."
    return replace(verdict, feedback=f"{verdict.feedback}\n{merged}")


def _judge(
    session: Session, verdict: Verdict, resolving: list[str] | None = None, told: str | None = None
) -> None:
    """Apply a verdict, and leave it for the session's own run to show."""
    project, settings = session.project, _settings_of(session)
    state: State = "resolving" if resolving else "judged"
    with database.transaction(project):
        entry = merge_queue.entry_of(project, session.id)
        assert entry
        judged = replace(entry, state=state, verdict=asdict(verdict), since=time.time())
        files, told = resolving or entry.files, told or entry.told
        merge_queue.save(project, replace(judged, files=files, told=told))
        if verdict.landed or is_handed_in(session):
            apply_verdict(session, verdict, settings)
