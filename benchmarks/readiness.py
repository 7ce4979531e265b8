"""Readiness beside `git status` on the large tree, and with 20 worktrees beside one.

Run it from the checkout:  python -m benchmarks.readiness
"""

import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.trees import copy_of, large_tree
from tests.support.github import GitHub
from tests.support.repo import GEMBA, Repo
from tests.support.service import Service

ROUNDS = 7
WORKTREES = 20
LATENCY = 0.2


def medians(*commands: Callable[[], object]) -> list[float]:
    """The commands take turns, so that a busy moment costs them all. The first round warms up."""
    seconds: list[list[float]] = [[] for _ in commands]
    for _ in range(ROUNDS + 1):
        for command, samples in zip(commands, seconds, strict=True):
            start = time.perf_counter()
            command()
            samples.append(time.perf_counter() - start)
    return [statistics.median(samples[1:]) for samples in seconds]


def running(repo: Repo, *argv: str) -> Callable[[], object]:
    env = os.environ | repo.env
    return lambda: subprocess.run(argv, cwd=repo.path, env=env, check=True, capture_output=True)


def on_the_large_tree(folder: Path) -> None:
    repo = Repo(copy_of(large_tree(), folder / "large"))
    repo.add_bead("app-1")
    repo.write(dict.fromkeys(repo.git("ls-files", "kernel").splitlines()[:10], "edited\n"))
    time.sleep(1)  # Git rereads files that are as new as its index.
    status, local, whole = medians(
        running(repo, "git", "status"),
        running(repo, GEMBA, "readiness", "--local"),
        running(repo, GEMBA, "readiness"),
    )
    with Service(folder / "state"):
        [served] = medians(running(repo, GEMBA, "readiness"))
    print(f"git status                    {status:.2f} s")
    print(f"gemba readiness --local       {local:.2f} s  ({local - status:+.2f}; the aim is +0.50)")
    print(f"gemba readiness, no remote    {whole:.2f} s  ({whole - status:+.2f})")
    print(f"the same, as a Prefect run    {served:.2f} s  ({served - status:+.2f})")


def with_many_worktrees(folder: Path) -> None:
    repo = Repo.create(folder / "app")
    with GitHub(folder / "github") as github:
        github.host(repo)
        for number in range(WORKTREES):
            bead, worktree = f"app-{number}", Repo(folder / f"bead-{number}")
            repo.add_bead(bead)
            repo.git("worktree", "add", "-q", "-b", f"bead/{bead}", str(worktree.path))
            worktree.commit({bead: ""})
            worktree.git("push", "-q", "-u", "origin", "HEAD")
            github.add_pull(f"bead/{bead}")
        github.validating = False
        github.before_reply = lambda request: time.sleep(LATENCY)
        commands = running(repo, GEMBA, "readiness", "app-0"), running(repo, GEMBA, "readiness")
        one, every = medians(*commands)
        github.requests.clear()
        commands[1]()
        requests = len(github.requests)
    print(f"1 worktree and pull request   {one:.2f} s  (each reply takes {LATENCY} s)")
    print(f"{WORKTREES} of each                    {every:.2f} s  ({requests} requests)")
    print(f"{WORKTREES} of each, one by one        {one * WORKTREES:.2f} s  (calculated)")


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="gemba-bench-") as name:
        folder = Path(name).resolve()
        (folder / ".gitconfig").write_text("[user]\nname = Bench\nemail = bench@example.com\n")
        large_tree()  # While a download can still see the proxy settings.
        path = os.environ["PATH"]
        os.environ.clear()
        os.environ.update(PATH=path, HOME=str(folder), GEMBA_HOME=str(folder / "state"))
        with_many_worktrees(folder)
        on_the_large_tree(folder)


if __name__ == "__main__":
    main()
