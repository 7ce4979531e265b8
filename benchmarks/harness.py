"""What every benchmark needs: a place of its own, timing side by side, and a line of output."""

import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from tests.support.repo import Repo

ROUNDS = 7


@contextmanager
def sandbox() -> Iterator[Path]:
    """A scratch folder that is also the home, in a cleared environment. Download trees first."""
    before = dict(os.environ)
    with tempfile.TemporaryDirectory(prefix="gemba-bench-") as name:
        folder = Path(name).resolve()
        (folder / ".gitconfig").write_text("[user]\nname = Bench\nemail = bench@example.com\n")
        os.environ.clear()
        os.environ.update(
            PATH=before["PATH"],
            HOME=str(folder),
            GEMBA_HOME=str(folder / "state"),
            LANG="C.UTF-8",
            TERM="xterm-256color",
            DO_NOT_TRACK="1",
            PREFECT_SERVER_ANALYTICS_ENABLED="false",
        )
        try:
            yield folder
        finally:
            os.environ.clear()
            os.environ.update(before)


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def medians(*commands: Callable[[], object], rounds: int = ROUNDS) -> list[float]:
    """The commands take turns, so that a busy moment costs them all. The first round warms up."""
    samples = [[seconds(command) for command in commands] for _ in range(rounds + 1)]
    return [statistics.median(column) for column in zip(*samples[1:], strict=True)]


def running(repo: Repo, *argv: str) -> Callable[[], object]:
    env = os.environ | repo.env
    return lambda: subprocess.run(argv, cwd=repo.path, env=env, check=True, capture_output=True)


def report(what: str, took: float, remark: str = "") -> None:
    print(f"  {what:<60}{took * 1000:>9,.1f} ms  {remark}".rstrip(), flush=True)
