"""The gate: running the check on a named commit, in a clean checkout. Every route uses it."""

import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import dataclass, replace

from gemba_tasks.backends.backend import Finished
from gemba_tasks.backends.registry import backend_of
from gemba_tasks.core import progress
from gemba_tasks.core.project import Project
from gemba_tasks.core.settings import Settings
from gemba_tasks.core.text import printable
from gemba_tasks.ledger import evidence
from gemba_tasks.ledger.sessions import Session
from gemba_tasks.scm.epic_branches import listed
from gemba_tasks.scm.git import GitError, has_hook
from gemba_tasks.scm.merges import changed_paths, new_commit
from gemba_tasks.scm.rewrite import patched_tree
from gemba_tasks.worktrees import workspace
from gemba_tasks.worktrees.check_checkout import check_checkout, check_out
from gemba_tasks.worktrees.setup import SetupFailed

_MOST_FIXES = 3
_FEEDBACK_CHARACTERS = 8000
# How Python, make, uv, npm and Cargo end when what they were to run is not there.
_NOT_THERE = re.compile(
    r"python[\d.]*: (No module named|can't open file)|\] Error 12[67]$|Failed to spawn"
    r"|Missing script|no such (sub)?command|No rule to make target",
    re.MULTILINE,
)
# The whole of a patch that `git apply` takes, whatever the user's settings.
_PATCH = (
    *("diff-index", "--patch", "--binary", "--no-ext-diff", "--no-textconv"),
    *("--ignore-submodules=all", "--unified=3"),
)


@dataclass(frozen=True)
class Gate:
    project: Project
    settings: Settings
    like: Session | None = None
    """The session whose sandbox or container, and whose variables, the check gets."""
    wanted: Callable[[], bool] = lambda: True
    """Once this is false, the check is stopped."""


@dataclass(frozen=True)
class Check:
    commit: str
    """What passed, which is on top of the commit that was given if the check made fixes."""
    passed: bool = True
    summary: str = ""
    """Empty if there was nothing to run."""
    output: str = ""
    started: bool = True
    fixed: Sequence[str] = ()
    """The files whose changes by the check were committed."""
    unsteady: Sequence[str] = ()
    """The files that it changes on every run."""
    flaked: str | None = None
    """The output of a failure that did not happen again."""

    @property
    def report(self) -> str:
        return f"{self.summary}\n\n{printable(self.output)[-_FEEDBACK_CHARACTERS:].strip()}".strip()


def verify(gate: Gate, commit: str, *, merging_onto: str | None = None) -> Check:
    """Check a commit, and run a failure once more to see whether it is flaky."""
    first = check_once(gate, commit, merging_onto=merging_onto)
    if first.passed or not gate.wanted():
        return first
    second = check_once(gate, commit, merging_onto=merging_onto)
    return replace(second, flaked=first.report) if second.passed else second


def check_once(gate: Gate, commit: str, *, merging_onto: str | None = None) -> Check:
    """Check a commit. If the check edits tracked files, commit that on top and check again.

    For a merge, the repository's `pre-merge-commit` hook must pass first.
    """
    hooked = merging_onto and _runs_hook(gate, "pre-merge-commit")
    if not (gate.settings.verify.command or hooked):
        return Check(commit)
    with check_checkout(gate.project, gate.settings, gate.like) as place, _stopping(gate, place):
        try:
            if hooked:
                check_out(place, commit, gate.settings)
                staging = f"git reset -q --soft {merging_onto}"
                if refusal := _hook_refusal(gate, place, commit, "pre-merge-commit", staging):
                    return refusal
            check = _check_with_fixes(gate, place, commit)
        except SetupFailed as failure:
            summary = f"The setup failed in a clean checkout of {commit[:7]}."
            check = Check(commit, False, summary, failure.message, started=False)
        except GitError:
            if gate.wanted():
                raise
            return Check(commit, False)  # Git was stopped with the rest.
    if check.summary:
        progress.report(check.summary)
    return check


def cannot_start(gate: Gate, failure: Check, base: str) -> str | None:
    """Word the question for the operator, if the check starts neither here nor on the base."""
    if failure.started or (on_base := check_once(gate, base)).started:
        return None
    return (
        f"The check cannot start, with or without the agent's work. {on_base.report}\n\n"
        "It runs in a clean checkout, which has only the commit, the files that .worktreeinclude"
        " names and what the setup makes. Mend verify.command or worktrees.setup in"
        " .gemba/config.toml, then approve."
    )


def record_check(session: Session, check: Check) -> None:
    """Keep a check's result as evidence."""
    short = check.commit[:7]
    if check.summary:
        reference = f"check-{session.attempts + 1}-{short}"
        evidence.add(session, "test_result", reference, check.summary, check.output)
    if check.fixed:
        fixed = f"The check's own fixes were committed as {short}: {listed(check.fixed)}"
        evidence.add(session, "custom", f"fixed-{short}", fixed)
    if check.unsteady:
        evidence.flag(session, "unsteady", f"every check rewrites {listed(check.unsteady)}")
    if check.flaked is not None:
        flaky = f"the check is flaky: it failed, then passed, on the files of {short}"
        evidence.flag(session, "flaky", flaky, check.flaked)


def _check_with_fixes(gate: Gate, place: Session, given: str) -> Check:
    if not (command := gate.settings.verify.command):
        return Check(given)
    root, minutes = gate.project.root, gate.settings.verify.minutes
    commit, fixed = given, set[str]()
    for fixes in range(_MOST_FIXES + 1):
        if not gate.wanted():
            return Check(given, False)
        check_out(place, commit, gate.settings)
        result = workspace.run_command(place, command, minutes)
        tree = _edited_tree(place, commit) if gate.wanted() and result.status is not None else None
        paths = changed_paths(root, commit, tree) if tree else []
        # A formatter leaves its own work alone, so what changes twice is the check's output.
        if fixed.issuperset(paths) or fixes == _MOST_FIXES:
            break
        if _runs_hook(gate, "pre-commit") and (
            refusal := _hook_refusal(gate, place, given, "pre-commit", "git add --update")
        ):
            return refusal
        assert tree
        commit = new_commit(root, tree, (commit,), "Apply the check's own fixes")
        fixed.update(paths)
    if result.status == 0:
        summary = f"The check `{command}` passed on {commit[:7]}."
        return Check(commit, True, summary, result.output, fixed=sorted(fixed), unsteady=paths)
    how = f"failed with status {result.status}"
    if result.status is None:
        how = f"ran out of time after {minutes:g} min"
    summary = f"The check `{command}` {how} on {given[:7]}."
    return Check(given, False, summary, result.output, started=_started(result))


def _edited_tree(place: Session, commit: str) -> str | None:
    """Return the commit's tree with the edits that are in the checkout, if there are any."""
    patch = workspace.worktree_git(place, *_PATCH, commit, "--")
    return patched_tree(place.project.root, commit, f"{patch}\n") if patch else None


def _started(result: Finished) -> bool:
    ending = "\n".join(result.output.strip().splitlines()[-10:])
    return result.status not in (126, 127) and not _NOT_THERE.search(ending)


def _runs_hook(gate: Gate, name: str) -> bool:
    """Tell whether the repository has the hook. A container's git has none."""
    return not (gate.like and gate.like.profile.container) and has_hook(gate.project.root, name)


def _hook_refusal(gate: Gate, place: Session, commit: str, name: str, staging: str) -> Check | None:
    command = f"{staging} && git hook run --ignore-missing {name}"
    result = workspace.run_command(place, command, gate.settings.verify.minutes)
    if result.status == 0:
        return None
    summary = f"The repository's {name} hook refused what Gemba was to commit for {commit[:7]}."
    return Check(commit, False, summary, result.output)


@contextmanager
def _stopping(gate: Gate, place: Session) -> Iterator[None]:
    """Stop whatever runs in the checkout, once nobody wants its result."""
    over = threading.Event()

    def watch() -> None:
        while not over.wait(0.5):
            if not gate.wanted():
                backend_of(place).stop(place)

    watcher = threading.Thread(target=copy_context().run, args=[watch], daemon=True)
    watcher.start()
    try:
        yield
    finally:
        over.set()
        watcher.join()
