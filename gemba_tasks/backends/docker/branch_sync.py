"""Carrying commits between a container's private git folder and the bead's branch."""

import os
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice

from pydantic import BaseModel

from gemba_tasks.backends.docker.index_sync import sync_index
from gemba_tasks.backends.docker.private_git import PrivateGit
from gemba_tasks.backends.docker.quarantine import take_objects
from gemba_tasks.core import progress
from gemba_tasks.core.errors import GembaError
from gemba_tasks.core.files import write_atomically
from gemba_tasks.scm.git import commit_of, git, is_ancestor, run_git

KEPT_REFS = "refs/gemba/kept"
MAX_STRAY_TIPS = 100

_SHOWN = ("refs/heads", "refs/tags", "refs/remotes")
_LIST_REFS = ("for-each-ref", "--format=%(refname) %(objectname)", *_SHOWN)


class Agreed(BaseModel):
    """What both sides held after the last sync."""

    version: int = 1
    tip: str | None = None
    shown: dict[str, str] = {}
    """The host's refs, as the container was shown them."""
    examined: set[str] = set()
    """Tips of the container's other refs that have been looked at."""


def sync(private: PrivateGit) -> None:
    """Make the branch and the index the same on both sides. It needs no engine."""
    with private.locked():
        private.create()
        record = private.folder / "synced.json"
        agreed = Agreed.model_validate_json(record.read_bytes()) if record.exists() else Agreed()
        listing = git(private.repository, *_LIST_REFS)
        host_refs = dict(line.split(" ") for line in listing.split("\n") if line)
        inner_refs = private.refs()
        host, inner = host_refs.pop(private.ref, None), inner_refs.pop(private.ref, None)

        tip = _settle_branch(private, agreed.tip, host, inner)
        overruled = inner not in (tip, agreed.tip)
        strays = set(inner_refs.values()) - set(agreed.shown.values())
        for stray in islice(strays - agreed.examined, MAX_STRAY_TIPS):
            # A side branch that is broken must not hold back the bead's own.
            with suppress(GembaError):
                _keep(private, stray, tip)
            agreed.examined.add(stray)
        if host_refs != agreed.shown:
            _show(private, host_refs, agreed.shown)
        settled = Agreed(tip=tip, shown=host_refs, examined=agreed.examined & strays)
        write_atomically(record, settled.model_dump_json().encode())
        sync_index(private, tip, host_wins=overruled)


def _settle_branch(
    private: PrivateGit, base: str | None, host: str | None, inner: str | None
) -> str:
    """Move whichever side is behind, and return the commit that both then hold."""
    repository = private.repository
    if inner and inner not in (base, host) and (known := host or base):
        take_objects(private, [inner], known)
        if not host or host == base or _in_order(private, base, host, inner):
            reason = ("-m", "gemba: committed in a container")
            git(repository, "update-ref", *reason, private.ref, inner, host or "")
            _drop_kept_within(private, inner)
            return inner
        _keep(private, inner, host)
    if not (tip := host or inner):
        raise GembaError(
            "branch_missing", f"the branch {private.branch} is gone.", "Dispatch the bead again."
        )
    if inner != tip:
        loose = private.inside.read(private.ref)
        # If the container has committed since its refs were read, the write is refused.
        expected = f"{inner}\n".encode() if inner and loose else loose
        private.inside.write(private.ref, f"{tip}\n".encode(), over=expected)
    return tip


def _in_order(private: PrivateGit, base: str | None, host: str, inner: str) -> bool:
    """Whether the host only moved forward, to a commit that the container has built on."""
    steps = ((base or host, host), (host, inner))
    return all(is_ancestor(private.repository, older, newer) for older, newer in steps)


def _keep(private: PrivateGit, stray: str, tip: str) -> None:
    """Give a ref of Gemba's own to a commit that no branch on the host holds."""
    take_objects(private, [stray], tip)
    commit = commit_of(private.repository, stray)
    held = ("--not", "--branches", "--tags", "--remotes", f"--glob={KEPT_REFS}")
    if commit and git(private.repository, "rev-list", "-1", commit, *held):
        name = f"{KEPT_REFS}/{private.branch}/{commit[:12]}"
        _drop_kept_within(private, commit, create=name)
        progress.report(f"Kept a commit that is not on {private.branch} as {name}")


def _drop_kept_within(private: PrivateGit, commit: str, create: str | None = None) -> None:
    """Delete the kept refs that `commit` contains. With `create`, that ref takes their place."""
    listing = ("for-each-ref", f"--merged={commit}", "--format=delete %(refname)")
    steps = run_git(private.repository, *listing, f"{KEPT_REFS}/{private.branch}").stdout
    steps += os.fsencode(f"update {create} {commit}\n") if create else b""
    if steps:
        run_git(private.repository, "update-ref", "--stdin", stdin=steps)


def _show(private: PrivateGit, refs: Mapping[str, str], before: Mapping[str, str]) -> None:
    """Let the container read the host's other branches and tags, beside refs of its own."""
    packed = private.inside.read("packed-refs")
    own = {name: value for name, value in private.packed_refs().items() if name not in before}
    lines = (f"{value} {name}\n" for name, value in sorted((own | dict(refs)).items()))
    private.inside.write("packed-refs", os.fsencode("".join(lines)), over=packed)
