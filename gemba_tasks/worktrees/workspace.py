"""Commands in a session's worktree. They run where its agent runs, so a sandbox holds them too."""

import os
import re
import time
from pathlib import Path

from gemba_tasks.backends.backend import Finished
from gemba_tasks.backends.environment import session_variables
from gemba_tasks.backends.registry import backend_of
from gemba_tasks.core.files import read_plain, write_atomically
from gemba_tasks.core.project import Project
from gemba_tasks.ledger.sessions import Session
from gemba_tasks.ledger.worktrees import provided_files, save_provided
from gemba_tasks.scm.git import GitError
from gemba_tasks.scm.layout import linked_worktrees, own_folder, untrusted_git
from gemba_tasks.scm.submodules import MAX_NESTING, is_populated, pointers_in

# It is kept in the worktree's git folder, and so goes when the worktree does.
_COMMAND_TIMES = "gemba-commands"
_FILE_CLOCK_LAG = 0.01
# Without the last option git would run inside nested repositories, under their configuration.
STATUS = ("status", "--porcelain", "-z", "-uall", "--no-renames", "--ignore-submodules=dirty")


def try_worktree_git(session: Session, *args: str) -> Finished:
    return backend_of(session).git(session, args)


def worktree_git(session: Session, *args: str) -> str:
    result = try_worktree_git(session, *args)
    if result.status != 0:
        raise GitError(
            "git_failed",
            f"git failed in {session.worktree}: {result.output.strip()}",
            "The work is still in that worktree. Mend what git names, then dispatch with --reuse.",
        )
    return result.output.removesuffix("\n")


def run_command(session: Session, command: str, minutes: float) -> Finished:
    """Run a command of the project's, such as the setup. What it writes is nobody's work."""
    argv, start = ["sh", "-c", command], time.time() - _FILE_CLOCK_LAG
    done = backend_of(session).run(session, argv, session_variables(session), minutes * 60)
    if own := linked_worktrees(session.project).get(session.worktree):
        before = read_plain(own / _COMMAND_TIMES, 4096)
        write_atomically(own / _COMMAND_TIMES, f"{start} {time.time()}\n".encode() + before)
    return done


def times_of_commands(project: Project, worktree: Path) -> list[tuple[float, float]]:
    """Return the start and the end of the latest runs of `run_command` in a worktree."""
    noted = read_plain(own_folder(project, worktree) / _COMMAND_TIMES, 4096)
    spans = re.findall(rb"(?m)^(\d+\.\d+) (\d+\.\d+)\n", noted)
    return [(float(start), float(end)) for start, end in spans]


def host_git(project: Project, worktree: Path, *args: str) -> str:
    """Run git on the host in a worktree that has no session, and return what it prints."""
    return untrusted_git(own_folder(project, worktree), worktree, *args)


def uncommitted_work(session: Session) -> list[str]:
    """List the files that differ from the last commit, in submodules too, and are the agent's."""
    entries = worktree_git(session, *STATUS).split("\0")
    for path in submodules_of(session):
        listed = filter(None, worktree_git(session, "-C", path, *STATUS).split("\0"))
        entries += [f"{entry[:3]}{path}/{entry[3:]}" for entry in listed]
    return work_in(session.project, session.worktree, entries)


def submodules_of(session: Session, below: str = "", depth: int = 0) -> dict[str, str]:
    """Return the path and the staged commit of each submodule that is there, outermost first."""
    found: dict[str, str] = {}
    if depth <= MAX_NESTING and (session.worktree / below / ".gitmodules").is_file():
        staged = worktree_git(session, "-C", below or ".", "ls-files", "--stage", "-z")
        for name, commit in pointers_in(staged).items():
            if is_populated(session.worktree, path := os.path.join(below, name)):
                found |= {path: commit} | submodules_of(session, path, depth + 1)
    return found


def uncommitted_in(project: Project, worktree: Path) -> list[str]:
    return work_in(project, worktree, host_git(project, worktree, *STATUS).split("\0"))


def untracked_in(project: Project, worktree: Path) -> list[str]:
    """List all that git does not track, ignored or not. A whole folder is one entry."""
    return host_git(project, worktree, "ls-files", "-z", "--others", "--directory").split("\0")[:-1]


def provided_as_they_were(session: Session) -> list[str]:
    """The files that Gemba, the setup or the check put there, and that are still no one's work."""
    return _untouched(session.project, session.worktree)


def mark_provided(session: Session, *, while_unchanged: list[str], always: list[str]) -> None:
    provide(session.project, session.worktree, while_unchanged=while_unchanged, always=always)


def provide(
    project: Project, worktree: Path, *, while_unchanged: list[str], always: list[str]
) -> None:
    """Keep these files out of commits: by-products until someone edits them, secrets for good."""
    provided = provided_files(project, worktree) or {}
    provided |= {path: _signature(worktree / path) for path in while_unchanged}
    provided |= dict.fromkeys(always)
    save_provided(project, worktree, provided)


def _signature(path: Path) -> str:
    try:
        status = path.lstat()
    except OSError:
        return "absent"
    return f"{status.st_size}:{status.st_mtime_ns}"


def _untouched(project: Project, worktree: Path) -> list[str]:
    provided = (provided_files(project, worktree) or {}).items()
    return [path for path, was in provided if was is None or was == _signature(worktree / path)]


def work_in(project: Project, worktree: Path, status: list[str]) -> list[str]:
    """Pick from the entries of `STATUS` the paths that are someone's work."""
    provided = set(_untouched(project, worktree))
    entries = filter(None, status)
    return [entry[3:] for entry in entries if entry[3:] not in provided or entry[0] not in " ?"]
