"""Asking remotes and forges about some branches: each once, and all at the same time."""

from collections.abc import Sequence
from concurrent.futures import Future
from functools import partial
from typing import TypeVar

from gemba_tasks.core.errors import GembaError, Refused
from gemba_tasks.core.project import Project
from gemba_tasks.core.settings import Settings, load_settings
from gemba_tasks.publishing.deadline_pool import Together
from gemba_tasks.publishing.forges.contract import Access, Forge, Review
from gemba_tasks.publishing.forges.registry import find_forge
from gemba_tasks.publishing.remote_health import RemoteHealth
from gemba_tasks.scm.git import git_command
from gemba_tasks.scm.remotes import Remote, Remotes, list_heads

T = TypeVar("T")


def _no_remote(project: Project) -> Refused:
    fix = git_command(project.root, "remote", "add", "origin", "URL")
    return Refused("no_remote", "no remote is configured for this branch.", fix)


def ask_remotes(
    project: Project, branches: Sequence[str | None], *, details: bool = True, spent: float = 0
) -> dict[str | None, RemoteHealth]:
    """Branches that go to one remote share its answers.

    It returns within `readiness.seconds`, less what an earlier try has `spent`.
    """
    remotes = Remotes(project)
    try:
        settings = load_settings(project)
    except Refused as error:
        return {name: RemoteHealth.unknown(remotes.for_branch(name), error) for name in branches}
    together = Together(settings.readiness.seconds, spent)
    groups: dict[Remote | None, list[str | None]] = {}
    for branch in branches:
        groups.setdefault(remotes.for_branch(branch), []).append(branch)
    upstream = remotes.by_name.get("upstream")
    inquiries = {
        remote: _Inquiry(project, remote, upstream, settings, together)
        for remote in groups
        if remote
    }
    found: dict[str | None, RemoteHealth] = {}
    for remote, members in groups.items():
        if remote:
            health = inquiries[remote].finish([name for name in members if name], details)
        else:
            health = RemoteHealth.unknown(None, _no_remote(project))
        found |= dict.fromkeys(members, health)
    return found


class _Inquiry:
    def __init__(
        self,
        project: Project,
        remote: Remote,
        upstream: Remote | None,
        settings: Settings,
        together: Together,
    ) -> None:
        self.remote, self.together = remote, together
        self.forge: Forge | None = None
        self.access: Future[Access] = Future()
        try:
            self.forge = find_forge(remote, upstream, settings)
            self.access = together.start(self.forge.access)
        except GembaError as error:
            self.access.set_exception(error)
        self.heads = together.start(partial(self._list_heads, project))

    def finish(self, branches: Sequence[str], details: bool) -> RemoteHealth:
        access = self._outcome(self.access)
        reviews = {}
        if self.forge and isinstance(access, Access):
            reviews = self._reviews(self.forge, access, branches, details)
        # Git has the same limit, and a moment's grace lets it be stopped before Gemba exits.
        heads = self._outcome(self.heads, self.remote.name, grace=0.5)
        return RemoteHealth(self.remote, self.forge, heads, access, reviews)

    def _list_heads(self, project: Project) -> dict[str, str]:
        credential = self.forge.credential() if self.forge else None
        return list_heads(project, self.remote, self.together.remaining(), credential)

    def _reviews(
        self, forge: Forge, access: Access, branches: Sequence[str], details: bool
    ) -> dict[str, Review | GembaError | None]:
        known: dict[str, Review | None] = {}
        if len(branches) > 1:
            listed = self._outcome(
                self.together.start(lambda: forge.recent_reviews(access, branches))
            )
            if isinstance(listed, GembaError):
                return dict.fromkeys(branches, listed)
            known = listed

        def look_up(branch: str) -> Review | None:
            review = known[branch] if branch in known else forge.find_review(access, branch)
            if details and review and review.state == "open":
                return forge.inspect_review(access, review)
            return review

        asked = {branch: self.together.start(partial(look_up, branch)) for branch in branches}
        return {branch: self._outcome(future) for branch, future in asked.items()}

    def _outcome(self, future: Future[T], who: str = "", grace: float = 0) -> T | GembaError:
        try:
            return self.together.answer(
                future, who or (self.forge.host if self.forge else ""), grace
            )
        except GembaError as error:
            return error
