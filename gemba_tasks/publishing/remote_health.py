"""Asking remotes and forges about some branches: each once, all at the same time, in a limit."""

import contextvars
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial

from gemba_tasks.core.errors import GembaError, Refused, TransientError
from gemba_tasks.core.project import Project
from gemba_tasks.publishing.forges.contract import Access, Forge, PullRequest
from gemba_tasks.scm.git import git_command
from gemba_tasks.scm.remotes import Remote, Remotes, list_heads

# GitHub allows 100 requests at a time, shared with everything else that the user runs.
MAX_AT_ONCE = 20


@dataclass
class RemoteHealth:
    """What a remote and its forge said. Each part is an answer, or the error in its place."""

    remote: Remote | None
    forge: Forge | None
    heads: dict[str, str] | GembaError
    access: Access | GembaError
    pulls: dict[str, PullRequest | GembaError | None] = field(default_factory=dict)

    @classmethod
    def unknown(cls, remote: Remote | None, why: GembaError) -> RemoteHealth:
        return cls(remote, None, why, why)

    @property
    def target_remote(self) -> str:
        """The remote whose repository takes the pull requests."""
        forked = isinstance(self.access, Access) and self.access.target != self.access.repository
        return self.remote.name if self.remote and not forked else "upstream"

    @property
    def transient_errors(self) -> list[TransientError]:
        """The forge's faults that are worth another try."""
        parts = (self.access, *self.pulls.values())
        return [part for part in parts if isinstance(part, TransientError)]

    def pull(self, branch: str | None) -> PullRequest | GembaError | None:
        if isinstance(self.access, GembaError):
            return self.access
        return self.pulls.get(branch or "")


def _no_remote(project: Project) -> Refused:
    fix = git_command(project.root, "remote", "add", "origin", "URL")
    return Refused("no_remote", "no remote is configured for this branch.", fix)


def ask_remotes(
    project: Project, branches: Sequence[str | None], *, details: bool = True, spent: float = 0
) -> dict[str | None, RemoteHealth]:
    """Ask about each branch. Those that go to one remote share its answers.

    It returns within `readiness.seconds`, less what an earlier try has `spent`.
    """
    # These load pydantic, which `gemba readiness --local` does without.
    from gemba_tasks.core.settings import load_settings
    from gemba_tasks.publishing.forges.registry import find_forge

    remotes = Remotes(project)
    try:
        settings = load_settings(project)
    except Refused as error:
        return {name: RemoteHealth.unknown(remotes.for_branch(name), error) for name in branches}
    pool = DeadlinePool(settings.readiness.seconds, spent)
    groups: dict[Remote | None, list[str | None]] = {}
    for branch in branches:
        groups.setdefault(remotes.for_branch(branch), []).append(branch)
    find = partial(find_forge, upstream=remotes.by_name.get("upstream"), settings=settings)
    inquiries = {remote: _Inquiry(project, remote, find, pool) for remote in groups if remote}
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
        find_forge: Callable[[Remote], Forge],
        pool: DeadlinePool,
    ) -> None:
        self.remote, self.pool = remote, pool
        self.forge: Forge | None = None
        self.access: Future[Access] = Future()
        try:
            self.forge = find_forge(remote)
            self.access = pool.start(self.forge.access)
        except GembaError as error:
            self.access.set_exception(error)
        self.heads = pool.start(partial(self._list_heads, project))

    def finish(self, branches: Sequence[str], details: bool) -> RemoteHealth:
        access = self._outcome(self.access)
        pulls = {}
        if self.forge and isinstance(access, Access):
            pulls = self._pulls(self.forge, access, branches, details)
        # Git has the same limit, and a moment's grace lets it be stopped before Gemba exits.
        heads = self._outcome(self.heads, self.remote.name, grace=0.5)
        return RemoteHealth(self.remote, self.forge, heads, access, pulls)

    def _list_heads(self, project: Project) -> dict[str, str]:
        credential = self.forge.credential() if self.forge else None
        return list_heads(project, self.remote, self.pool.remaining(), credential)

    def _pulls(
        self, forge: Forge, access: Access, branches: Sequence[str], details: bool
    ) -> dict[str, PullRequest | GembaError | None]:
        known: dict[str, PullRequest | None] = {}
        if len(branches) > 1:
            listed = self._outcome(
                self.pool.start(lambda: forge.recent_pull_requests(access, branches))
            )
            if isinstance(listed, GembaError):
                return dict.fromkeys(branches, listed)
            known = listed

        def look_up(branch: str) -> PullRequest | None:
            pull = known[branch] if branch in known else forge.find_pull_request(access, branch)
            if details and pull and pull.state == "open":
                return forge.inspect_pull_request(access, pull)
            return pull

        asked = {branch: self.pool.start(partial(look_up, branch)) for branch in branches}
        return {branch: self._outcome(future) for branch, future in asked.items()}

    def _outcome[T](self, future: Future[T], who: str = "", grace: float = 0) -> T | GembaError:
        try:
            return self.pool.answer(future, who or (self.forge.host if self.forge else ""), grace)
        except GembaError as error:
            return error


class DeadlinePool:
    """Asks several slow questions at once, within one time limit.

    It is no executor: Python joins those threads at exit, so a hung server would hold Gemba.
    """

    def __init__(self, seconds: float, spent: float = 0) -> None:
        self.seconds = seconds
        self._deadline = time.monotonic() + seconds - spent
        self._slots = threading.Semaphore(MAX_AT_ONCE)
        self._limited: TransientError | None = None

    def remaining(self) -> float:
        return max(self._deadline - time.monotonic(), 0)

    def start[T](self, question: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()

        def ask() -> None:
            with self._slots:
                try:
                    if self._limited:
                        raise self._limited
                    if self.remaining():
                        future.set_result(question())
                except Exception as error:
                    if isinstance(error, TransientError) and error.retry_after:
                        self._limited = error  # A server that asks for a wait gets no more.
                    future.set_exception(error)

        threading.Thread(target=contextvars.copy_context().run, args=[ask], daemon=True).start()
        return future

    def answer[T](self, future: Future[T], who: str, grace: float = 0) -> T:
        try:
            return future.result(self.remaining() + grace)
        except TimeoutError:
            raise TransientError(
                "no_answer",
                f"{who} gave no answer in {self.seconds:g} s.",
                "Check the network, or wait longer:  GEMBA_READINESS__SECONDS=60 gemba readiness",
            ) from None
