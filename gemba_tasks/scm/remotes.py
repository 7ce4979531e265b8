"""A repository's remotes: which one a branch goes to, what it holds, and pushing to it."""

import os
import re
import shlex
import subprocess
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import unquote

from gemba_tasks.core.errors import GembaError, Refused, TransientError
from gemba_tasks.core.masking import masked
from gemba_tasks.core.project import Project
from gemba_tasks.core.text import one_line
from gemba_tasks.scm.git import commit_of, git, git_command, run_git

PUSH_SECONDS = 600
_LIST_SECONDS = 60
# With no terminal, git and ssh would still open a window to ask for a password.
_NO_PROMPTS = {"GIT_ASKPASS": "", "SSH_ASKPASS_REQUIRE": "never", "GCM_INTERACTIVE": "never"}
_TOKEN_HELPER = '!f() { echo username=x-access-token; echo "password=$GEMBA_FORGE_TOKEN"; }; f'
_NO_CREDENTIALS = b"terminal prompts disabled"
_PASSING = re.compile(
    r"(?i)could not resolve host|timed out|connection (reset|refused|closed)|failed to connect"
    r"|couldn't connect|hung up unexpectedly|early eof|empty reply|network is unreachable"
    r"|(returned error:|http) (429|5\d\d)|cannot lock ref"
)


@dataclass(frozen=True)
class Remote:
    name: str
    urls: tuple[str, ...] = field(repr=False)
    """Where pushes go, then the address as written, before `insteadOf`. They may hold passwords."""
    fetches_elsewhere: bool = False

    @property
    def shown_url(self) -> str:
        return masked(self.urls[0])

    @property
    def source(self) -> str:
        """Where to read what was pushed."""
        return self.urls[0] if self.fetches_elsewhere else self.name


@dataclass(frozen=True)
class Credential:
    """A forge's token, for when git has no login of its own for `origin` (scheme and host)."""

    origin: str
    token: str = field(repr=False)


class Remotes:
    """The remotes as git's configuration has them, read once."""

    def __init__(self, project: Project) -> None:
        pattern = r"^(remote\..*(url|pushdefault)|branch\..*remote)$"
        listed = run_git(project.root, "config", "-z", "--get-regexp", pattern, ok=(0, 1)).stdout
        entries = (entry.partition("\n") for entry in os.fsdecode(listed).split("\0"))
        self._config = {key: value for key, _, value in entries}
        self.by_name: dict[str, Remote] = {}
        for key, url in self._config.items():
            if named := re.fullmatch(r"remote\.(.+)\.url", key):
                name = named[1]
                used = git(project.root, "remote", "get-url", "--push", "--", name)
                written = self._config.get(f"remote.{name}.pushurl", url)
                self.by_name[name] = Remote(name, (used, written), written != url)

    def for_branch(self, branch: str | None) -> Remote | None:
        """Where `git push` would send the branch."""
        keys = (f"branch.{branch}.pushremote", "remote.pushdefault", f"branch.{branch}.remote")
        only = list(self.by_name) if len(self.by_name) == 1 else []
        names = [*(self._config.get(key, "") for key in keys), "origin", *only]
        return next((self.by_name[name] for name in names if name in self.by_name), None)


def list_heads(
    project: Project, remote: Remote, seconds: float, credential: Credential | None = None
) -> dict[str, str]:
    """Each branch that the remote has now, with its commit."""
    found = _list_refs(project, remote, ["--heads", "--", remote.source], seconds, credential)
    return {ref.removeprefix("refs/heads/"): commit for ref, commit in found.items()}


def fetch_tip(
    project: Project, remote: Remote, ref: str, credential: Credential | None = None
) -> str | None:
    """The commit that the ref has on the remote now. It is fetched, and no local ref moves."""
    tip = _list_refs(project, remote, ["--", remote.source, ref], _LIST_SECONDS, credential).get(
        ref
    )
    if tip and not commit_of(project.root, tip):
        flags = ["--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--no-auto-gc"]
        words = ["fetch", *flags, "--refmap=", "--", remote.source, ref]
        if (answer := _talk(project, words, PUSH_SECONDS, credential)).returncode:
            fix = git_command(project.root, "fetch", remote.name, ref)
            raise _fault("fetch_failed", f"cannot fetch {ref}", remote, answer, fix)
    return tip


def advance(
    project: Project, remote: Remote, moves: Mapping[str, tuple[str | None, str]], *, hooks: bool
) -> bool:
    """Move each ref from its old commit to its new one, all or none, and never by force.

    False if someone else has moved one of them first.
    """
    flags = ["--atomic", "--no-follow-tags", "--no-recurse-submodules"]
    specs = [f"{new}:{ref}" for ref, (_, new) in moves.items()]
    words = ["push", *flags, "--", remote.name, *specs]
    if not (answer := _talk(project, words, PUSH_SECONDS, None, hooks=hooks)).returncode:
        return True
    now = _list_refs(project, remote, ["--", remote.source, *moves], _LIST_SECONDS, None)
    if any(now.get(ref) != old for ref, (old, _) in moves.items()):
        return False
    what = f"cannot push {' and '.join(moves)} to {remote.name}"
    fix = git_command(project.root, "push", "--dry-run", remote.name, *specs)
    raise _fault("push_failed", what, remote, answer, fix)


def _list_refs(
    project: Project,
    remote: Remote,
    words: list[str],
    seconds: float,
    credential: Credential | None,
) -> dict[str, str]:
    answer = _talk(project, ["ls-remote", *words], seconds, credential)
    if answer.returncode:
        fix = git_command(project.root, "ls-remote", "--heads", remote.name)
        raise _fault("remote_unreachable", f"cannot reach {remote.name}", remote, answer, fix)
    lines = (line.split("\t") for line in os.fsdecode(answer.stdout).splitlines())
    return {ref: commit for commit, ref in lines}


def push(
    project: Project,
    remote: Remote,
    branch: str,
    credential: Credential | None,
    commit: str | None = None,
) -> None:
    """Send that one branch, up to `commit` if given, and never by force.

    The main checkout's pre-push hook runs.
    """
    ref = f"refs/heads/{branch}"
    flags = ["--porcelain", "--set-upstream", "--no-follow-tags", "--no-recurse-submodules"]
    words = ["push", *flags, "--", remote.name, f"{commit or ref}:{ref}"]
    answer = _talk(project, words, PUSH_SECONDS, credential, hooks=True)
    if b"\t[rejected]" in answer.stdout:
        raise diverged(remote, branch)
    if answer.returncode:
        fix = git_command(project.root, "push", remote.name, branch)
        raise _fault("push_failed", f"cannot push {branch} to {remote.name}", remote, answer, fix)


def diverged(remote: Remote, branch: str) -> Refused:
    return Refused(
        "diverged",
        f"{remote.name} has commits on {branch} that are not here, and Gemba never force-pushes.",
        "Merge them, in the branch's worktree:  "
        + shlex.join(["git", "pull", "--no-rebase", remote.name, branch]),
    )


def _talk(
    project: Project,
    words: list[str],
    seconds: float,
    credential: Credential | None,
    hooks: bool = False,
) -> subprocess.CompletedProcess[bytes]:
    deadline = time.monotonic() + seconds

    def attempt(*options: str, **variables: str) -> subprocess.CompletedProcess[bytes]:
        env, left = _NO_PROMPTS | variables, round(max(deadline - time.monotonic(), 0.1), 1)
        return run_git(project.root, *options, *words, env=env, ok=None, timeout=left, hooks=hooks)

    answer = attempt()
    if not credential or not answer.returncode or _NO_CREDENTIALS not in answer.stderr:
        return answer
    # The user's own helpers are switched off for this, or git would have them save the token.
    helper = f"credential.{credential.origin}.helper={_TOKEN_HELPER}"
    return attempt("-c", "credential.helper=", "-c", helper, GEMBA_FORGE_TOKEN=credential.token)


def _fault(
    code: str, what: str, remote: Remote, answer: subprocess.CompletedProcess[bytes], fix: str
) -> GembaError:
    said = (answer.stderr + answer.stdout).decode(errors="replace")
    passwords = [p for url in remote.urls for p in re.findall(r"://[^/:@]*:(.+)@", url)]
    cause = one_line(masked(said, *passwords, *map(unquote, passwords)), 600)
    kind = TransientError if _PASSING.search(said) else GembaError
    return kind(code, f"{what}: {cause}", f"Try it by hand, where git can ask for a login:  {fix}")
