"""The one function that runs git."""

import os
import shlex
import signal
import subprocess
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from gemba_tasks.core import caller
from gemba_tasks.core.errors import GembaError, Refused, TransientError

# The user's identity, credentials and choice of configuration; other GIT_* variables are dropped.
_KEPT = ("GIT_AUTHOR_", "GIT_COMMITTER_", "GIT_CONFIG_", "GIT_SSH", "GIT_SSL_", "GIT_EXEC_PATH")


class GitError(GembaError):
    """Git exited with a status that the caller did not expect."""


def run_git(
    cwd: Path,
    *args: str | Path,
    stdin: bytes = b"",
    env: Mapping[str, str] | None = None,
    ok: Collection[int] | None = (0,),
    timeout: float | None = None,
    hooks: bool = False,
) -> subprocess.CompletedProcess[bytes]:
    """Run git with no terminal, no prompts, no optional locks and, unless asked, no hooks.

    `ok` lists the exit statuses that are no error; None accepts any.
    """
    variables = {
        name: value
        for name, value in caller.environment().items()
        if not name.startswith("GIT_") or name.startswith(_KEPT)
    }
    variables |= {"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}
    command = ["git", "-C", str(cwd), "-c", "core.fsmonitor=false"]
    if not hooks:
        command += ["-c", f"core.hooksPath={os.devnull}"]
    command += map(str, args)
    try:
        process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=variables | dict(env or {}),
            start_new_session=True,
        )
    except FileNotFoundError as error:
        raise Refused("git_missing", "git is not on PATH.", "Install git.") from error
    with process:
        try:
            output, errors = process.communicate(stdin, timeout)
        except subprocess.TimeoutExpired as error:
            # The whole group, since ssh and remote helpers hold the pipes open.
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            raise TransientError(
                "git_timeout", f"git {_verb(args)} gave no answer in {timeout:g} s.", "Try again."
            ) from error
    if ok is not None and process.returncode not in ok:
        cause = errors.decode(errors="replace").strip()
        raise GitError("git_failed", f"git {_verb(args)} failed in {cwd}: {cause}", _FIX)
    return subprocess.CompletedProcess(command, process.returncode, output, errors)


_FIX = "Mend what git names, then try again."


def git(cwd: Path, *args: str | Path) -> str:
    """What git prints, less the last newline."""
    return os.fsdecode(run_git(cwd, *args).stdout).removesuffix("\n")


def try_git(cwd: Path, *args: str | Path) -> str | None:
    """What git prints, or None if it answers "no", which is status 1. A failure still raises."""
    result = run_git(cwd, *args, ok=(0, 1))
    return None if result.returncode else os.fsdecode(result.stdout).removesuffix("\n")


def commit_of(cwd: Path, revision: str) -> str | None:
    """The commit that `revision` names. None if the repository lacks it, or was itself deleted."""
    asked = ("rev-parse", "-q", "--verify", "--end-of-options", f"{revision}^{{commit}}")
    try:
        return try_git(cwd, *asked)
    except GitError as error:
        if "not a git repository" in error.message or not cwd.exists():
            return None
        raise


def merge_base(cwd: Path, one: str, other: str, *options: str) -> str | None:
    """The newest commit that both hold. None if there is none, or if either does not exist."""
    try:
        return try_git(cwd, "merge-base", *options, "--end-of-options", one, other)
    except GitError:
        if commit_of(cwd, one) and commit_of(cwd, other):
            raise
        return None


def is_ancestor(cwd: Path, older: str, newer: str) -> bool:
    return merge_base(cwd, older, newer, "--is-ancestor") is not None


def has_hook(cwd: Path, name: str) -> bool:
    # Asked for an absolute path, git fails where core.hooksPath is /dev/null.
    found = run_git(cwd, "rev-parse", "--git-path", f"hooks/{name}", hooks=True).stdout
    return os.access(cwd / os.fsdecode(found).rstrip("\n"), os.X_OK)


def _verb(args: tuple[str | Path, ...]) -> str:
    return next((str(arg) for arg in args if str(arg)[:1].isalpha() and "=" not in str(arg)), "")


def git_command(folder: Path, *words: str) -> str:
    """A command for the operator to paste."""
    return shlex.join(["git", "-C", str(folder), *words])
