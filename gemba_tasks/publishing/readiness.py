"""Readiness of a project and its worktrees, or of one session."""

import contextvars
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from gemba_tasks.beads.stores import open_store
from gemba_tasks.core.errors import GembaError, Refused
from gemba_tasks.core.project import Project
from gemba_tasks.publishing.remote_health import RemoteHealth
from gemba_tasks.publishing.report import report
from gemba_tasks.publishing.rows import Check
from gemba_tasks.publishing.subjects import Subject, subjects_of
from gemba_tasks.scm import divergence
from gemba_tasks.scm.local_health import LocalHealth, branch_health, local_health
from gemba_tasks.scm.problems import Problem
from gemba_tasks.scm.remotes import Remotes

_NOT_CHECKED = Refused("not_checked", "not checked.", "Leave out --local:  gemba readiness")


@dataclass(frozen=True)
class Survey:
    """All that can be known without a network."""

    checkouts: list[tuple[Subject, LocalHealth]]
    beads: Check

    @property
    def branches(self) -> list[str | None]:
        return [local.status.branch for _, local in self.checkouts]


def readiness(project: Project, session: str | None = None, local: bool = False) -> dict[str, Any]:
    found = survey(project, session)
    if local:
        return compile_report(project, found, _unasked(project, found.branches))
    from gemba_tasks.publishing.inquiry import ask_remotes

    return compile_report(project, found, ask_remotes(project, found.branches))


def survey(project: Project, session: str | None) -> Survey:
    subjects = subjects_of(project, session)
    with ThreadPoolExecutor((os.cpu_count() or 1) + 1) as pool:
        beads = pool.submit(contextvars.copy_context().run, _beads, project)
        checks = [
            pool.submit(contextvars.copy_context().run, _health, project, it) for it in subjects
        ]
    healths = [check.result() for check in checks]
    return Survey(list(zip(subjects, healths, strict=True)), beads.result())


def compile_report(
    project: Project, found: Survey, answers: Mapping[str | None, RemoteHealth]
) -> dict[str, Any]:
    """The first checkout's report, with the others' under `worktrees`."""
    reached = any(isinstance(each.heads, dict) for each in answers.values())
    tracked = divergence.tracked_commits(project) if reached else {}
    first, *others = (
        report(project, subject, local, answers[local.status.branch], found.beads, tracked)
        for subject, local in found.checkouts
    )
    return first | {"worktrees": others}


def _health(project: Project, subject: Subject) -> LocalHealth:
    if subject.worktree:
        return local_health(project, subject.worktree, subject.base)
    return branch_health(project, subject.branch or "", subject.base)


def _unasked(project: Project, branches: Sequence[str | None]) -> dict[str | None, RemoteHealth]:
    remotes = Remotes(project)
    return {name: RemoteHealth.unknown(remotes.for_branch(name), _NOT_CHECKED) for name in branches}


def _beads(project: Project) -> Check:
    try:
        healthy, found, fix = open_store(project).health()
    except GembaError as error:
        healthy, found, fix = False, error.message, error.fix
    if healthy:
        return Check("beads", "ok", found)
    return Check("beads", "problem", found, [Problem("beads", found, fix)])
