"""The policy as arguments of bubblewrap, the sandbox on Linux."""

import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from gemba_tasks.core.home import home
from gemba_tasks.sandbox.policy import Policy
from gemba_tasks.sandbox.repository import Repository

# A short name, since the path of a socket has room for about a hundred bytes.
TEMPORARY = "/tmp/gemba-sandbox"
ISOLATED = (
    *("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"),
    *("--unshare-pid", "--unshare-ipc", "--cap-drop", "ALL"),
)
UNCHANGED = ("--dev-bind", "/", "/")
# Most sockets are in these. Each is replaced by an empty folder that can be written.
_PRIVATE = (Path("/tmp"), Path("/var/tmp"), Path("/run"))
_KEPT_IN_RUN = ("/run/current-system", "/run/opengl-driver")
_TEMPORARY_PATH = re.compile(r"(?<![\w/])(?:/var)?/tmp/[^\s:;'\"]+")
# Git follows five links to find where a file's lock belongs.
_LINKS = 6

# Bubblewrap gives up if git replaces a file just as that is being mounted. It reports an exit
# code only for a command that it has started, so none is run twice.
_UNTIL_STARTED = """\
for gemba_try in 1 2 3 4 5; do
  { gemba_told=$("$0" --json-status-fd 9 "$@" 9>&1 >&8 8>&-); } 8>&1
  gemba_status=$?
  case $gemba_status:$gemba_told in *exit-code*) break ;; 1:*) ;; *) break ;; esac
done
exit $gemba_status"""
FIRST_FREE_DESCRIPTOR = 10

_Mounts = dict[Path, list[str]]
_EMPTY, _HIDDEN = ["--tmpfs"], ["--perms", "0755", "--tmpfs"]


def confine(policy: Policy, command: Sequence[str], variables: Mapping[str, str]) -> list[str]:
    """Return the arguments that hold a command to the whole policy."""
    mounts = {path.resolve(): _EMPTY for path in _PRIVATE if path.is_dir()}
    decided = {*policy.read, *policy.write, *policy.hidden}
    needed = _needed_in_private(command, variables)
    mounts |= _read_only(path for path in needed if decided.isdisjoint((path, *path.parents)))
    mounts |= _policy_mounts(policy)
    mounts[Path(TEMPORARY)] = ["--bind", str(policy.temporary)]
    _hide(mounts, [*policy.hidden, *_sockets() - {*policy.read, *policy.write}])
    network = [] if policy.domains is None else ["--unshare-net"]
    place = ["--setenv", "TMPDIR", TEMPORARY, "--chdir", str(policy.folder)]
    return [*ISOLATED, *network, *_arguments(mounts), *place]


def guard(policy: Policy) -> list[str]:
    """Return the arguments that guard the repository and Gemba's state, and nothing else.

    They go around an agent CLI whose own sandbox confines its commands. Such a sandbox opens a
    folder whole, so by itself it would leave the user's branches writable.
    """
    mounts = _policy_mounts(policy)
    for path in (Path.home(), *Path.home().parents):  # A home may be a repository of dotfiles.
        mounts.pop(path, None)
    _hide(mounts, [home().resolve()])
    return [*UNCHANGED, *_arguments(mounts), "--chdir", str(policy.folder)]


def running(program: str, arguments: Sequence[str], command: Sequence[str]) -> list[str]:
    """Return the command under bubblewrap, which gets more tries to build its sandbox."""
    return ["/bin/sh", "-c", _UNTIL_STARTED, program, *arguments, "--", *command]


def entering(command: Sequence[str], channel: int = 0, ports: Sequence[int] = ()) -> list[str]:
    """Return the command behind `enter.py`, which opens `ports` and resets the signals."""
    script = str(Path(__file__).with_name("enter.py"))
    return [sys.executable, "-I", "-S", script, str(channel), ",".join(map(str, ports)), *command]


def _policy_mounts(policy: Policy) -> _Mounts:
    mounts = _read_only(policy.read) | _writable(policy.write)
    return mounts | (_git_mounts(policy.repository) if policy.repository else {})


def _git_mounts(repository: Repository) -> _Mounts:
    """Rebuild git's folder from read-only parts, in an empty one that only the sandbox sees.

    So git can make its lock files and keep a stash of its own, and neither reaches the user's.
    """
    shared = repository.shared
    real, refs, logs = shared / "gemba-real", shared / "refs", shared / "logs"
    parts = [*shared.iterdir(), *(path for path in refs.iterdir() if path.name != "stash")]
    own = {"logs", "refs", "packed-refs"}
    mounts = _read_only(p for p in parts if p.name not in own and not p.name.endswith(".lock"))
    mounts |= dict.fromkeys((shared, refs, logs), _EMPTY) | {real: ["--ro-bind", str(shared)]}
    # The user's git replaces `packed-refs`, which only a link follows. The chain keeps the lock
    # here, where git wants it even to end a rebase, and a taken `.new` refuses any change.
    chain = [shared / "packed-refs", *(shared / f"gemba-link-{n}" for n in range(1, _LINKS))]
    for link, target in zip(chain, [*chain[1:], real / "packed-refs"], strict=True):
        mounts[link] = ["--symlink", str(target)]
    for link in (chain[0], chain[-1]):
        mounts[Path(f"{link}.new")] = ["--ro-bind", os.devnull]
    mounts |= _writable(repository.writable()) | _read_only(repository.guarded())
    if repository.ref and repository.reflog:
        others = (path for path in repository.ref.parent.iterdir() if path != repository.ref)
        mounts |= _read_only(
            path for path in others if path.name[0] != "." and path.suffix != ".lock"
        )
        # Git moves no branch whose reflog it cannot write, which covers those made later.
        mounts |= {logs / "refs/heads": _HIDDEN} | _writable([repository.reflog])
    return mounts


def _read_only(paths: Iterable[Path]) -> _Mounts:
    return {path: ["--ro-bind-try", str(path)] for path in paths}


def _writable(paths: Iterable[Path]) -> _Mounts:
    return {path: ["--bind-try", str(path)] for path in paths}


def _hide(mounts: _Mounts, paths: Iterable[Path]) -> None:
    """Cover each of the paths that would otherwise be seen."""
    for path in sorted(paths):
        above = next((mounts[each] for each in (path, *path.parents) if each in mounts), None)
        if above not in (_EMPTY, _HIDDEN) and os.path.exists(path):
            mounts[path] = _HIDDEN if path.is_dir() else ["--ro-bind", os.devnull]


def _arguments(mounts: _Mounts) -> list[str]:
    ordered = sorted(mounts, key=lambda path: len(path.parts))
    made = [word for path in ordered for word in (*mounts[path], str(path))]
    sealed = (path for path in ordered if mounts[path] == _HIDDEN)
    return [*made, *(word for path in sealed for word in ("--remount-ro", str(path)))]


def _needed_in_private(command: Sequence[str], variables: Mapping[str, str]) -> Iterator[Path]:
    """Yield the folders around the programs and files in `_PRIVATE` that a command is aimed at."""
    yield from map(Path, _KEPT_IN_RUN)
    named = [os.path.realpath("/etc/resolv.conf"), sys.prefix, sys.base_prefix]
    named += [str(Path(__file__).parents[1]), variables.get("HOME", ""), *command]
    named += variables.get("PATH", "").split(os.pathsep)
    texts = [*command, *(value for name, value in variables.items() if name != "TMPDIR")]
    named += (found for text in texts for found in _TEMPORARY_PATH.findall(text))
    for path in {Path(os.path.normpath(name)) for name in named if os.path.exists(name)}:
        if any(folder in path.parents for folder in _PRIVATE) and not path.is_socket():
            # A file right in /tmp that a script names is more likely its output than its input.
            if path.parent not in _PRIVATE:
                yield path.parent
            elif path.is_dir() or str(path) in command or not path.is_relative_to("/tmp"):
                yield path


def _sockets() -> set[Path]:
    """Find the sockets that anything listens on. A read-only mount does not close them."""
    found: set[Path] = set()
    with suppress(OSError):
        for name in re.findall(rb"(?m)^(?:\S+ +){7}(/.*)$", Path("/proc/net/unix").read_bytes()):
            with suppress(OSError):
                if (path := Path(os.fsdecode(name))).is_socket():
                    found.add(path.resolve())
    return found
