"""Readiness beside `git status` on the large tree, and with 20 worktrees beside one."""

import time
from pathlib import Path

from benchmarks.harness import medians, report, running, sandbox
from benchmarks.trees import copy_of, large_tree
from tests.support.github import GitHub
from tests.support.repo import GEMBA, Repo
from tests.support.service import Service

WORKTREES = 20
LATENCY = 0.2


def on_the_large_tree(tree: Path, folder: Path) -> None:
    repo = Repo(copy_of(tree, folder / "large"))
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
    report("git status on the large tree", status)
    report("gemba readiness --local", local, f"{local - status:+.2f} s")
    report("gemba readiness, with no remote", whole, f"{whole - status:+.2f} s")
    report("the same, as a Prefect run", served, f"{served - status:+.2f} s")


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
    report("gemba readiness, 1 worktree and pull request", one, f"each reply takes {LATENCY} s")
    report(f"{WORKTREES} of each", every, f"{requests} requests")


def main() -> None:
    large = large_tree()
    with sandbox() as folder:
        with_many_worktrees(folder)
        on_the_large_tree(large, folder)


if __name__ == "__main__":
    main()
