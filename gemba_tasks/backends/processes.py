"""A session's processes on this host, including those that left its process tree."""

import os
import signal
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from gemba_tasks.backends.backend import Finished
from gemba_tasks.core.caller import PROCESS_MARK
from gemba_tasks.core.waiting import wait_until

_GRACE_SECONDS = 3
_MAX_OUTPUT_BYTES = 1024 * 1024


def marked_processes(
    mark: str | None, leader: int | None, folder: Path | None = None
) -> list[psutil.Process]:
    """Find those whose mark starts with `mark`, those in `leader`'s terminal session, and children.

    macOS hides the variables of Apple's own programs, so there an orphan in `folder` counts too.
    """
    found: dict[int, psutil.Process] = {}
    children: dict[int, list[psutil.Process]] = {}
    for pid in psutil.pids():
        with suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if pid == os.getpid() or process.status() == psutil.STATUS_ZOMBIE:
                continue
            children.setdefault(process.ppid(), []).append(process)
            if (
                os.getsid(pid) == leader
                or (mark and process.environ().get(PROCESS_MARK, "").startswith(mark))
                or (psutil.MACOS and folder and _is_unmarked_orphan(process, folder))
            ):
                found[pid] = process
    waiting = list(found)
    while waiting:
        for child in children.pop(waiting.pop(), []):
            found[child.pid] = child
            waiting.append(child.pid)
    return list(found.values())


def _is_unmarked_orphan(process: psutil.Process, folder: Path) -> bool:
    detached = process.ppid() == 1 and not process.terminal()
    return detached and not process.environ() and Path(process.cwd()).is_relative_to(folder)


def send_signal(processes: Iterable[psutil.Process], number: int) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(number)


def end_all(find: Callable[[], list[psutil.Process]]) -> None:
    """Ask, wait a little, then kill until none is left."""
    processes = find()
    # Interactive shells ignore SIGTERM, and stopped processes see nothing until continued.
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGCONT):
        send_signal(processes, number)
    _await_all(processes, ())
    for _ in range(5):
        if not processes or not (processes := _still_running([*processes, *find()])):
            return
        send_signal(processes, signal.SIGKILL)
        _await_all(processes, ())


def stop_all(find: Callable[[], list[psutil.Process]]) -> None:
    """Stop them until a pass finds no newcomer, since one may fork as it is stopped."""
    stopped: set[int] = set()
    while fresh := [process for process in find() if process.pid not in stopped]:
        send_signal(fresh, signal.SIGSTOP)
        _await_all(fresh, (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP))
        stopped |= {process.pid for process in fresh}


def run_bounded(
    argv: Sequence[str],
    cwd: Path,
    env: Mapping[str, str],
    seconds: float,
    descriptors: Sequence[int] = (),
) -> Finished:
    """Run a command to its end or its time limit, and end what it leaves in its group."""
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            argv,
            cwd=cwd,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
            pass_fds=descriptors,
        )
        status = None
        with suppress(subprocess.TimeoutExpired):
            status = process.wait(seconds)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        log.seek(max(0, log.seek(0, os.SEEK_END) - _MAX_OUTPUT_BYTES))
        return Finished(status, log.read().decode(errors="replace"))


def _still_running(
    processes: Iterable[psutil.Process], settled: tuple[str, ...] = ()
) -> list[psutil.Process]:
    running = []
    for process in processes:
        with suppress(psutil.Error):
            if process.is_running() and process.status() not in (psutil.STATUS_ZOMBIE, *settled):
                running.append(process)
    return running


def _await_all(processes: list[psutil.Process], settled: tuple[str, ...]) -> None:
    wait_until(lambda: not _still_running(processes, settled), _GRACE_SECONDS, every=0.005)
