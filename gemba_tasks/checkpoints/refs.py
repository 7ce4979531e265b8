"""A repository's branches, tags and stash, and their history in the store."""

import json
import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from gemba_tasks.checkpoints import packs
from gemba_tasks.checkpoints.objects import LARGE, Damaged, Objects
from gemba_tasks.checkpoints.repos import Repo
from gemba_tasks.checkpoints.store import IsolatedGit, Store
from gemba_tasks.core import progress
from gemba_tasks.core.files import MAX_CONFIG_BYTES, read_plain, sync_path
from gemba_tasks.ledger import database
from gemba_tasks.scm.git import GitError
from gemba_tasks.scm.history import borrowing

STASH = "refs/stash"
_SAVED = ("refs/heads", "refs/tags", "refs/remotes", STASH)


@dataclass(frozen=True)
class Refs:
    named: dict[str, str]
    """Branches, tags and remote-tracking branches, by their full names."""
    stash: list[list[str]]
    """Each entry's commit and message, oldest first."""
    heads: list[str]
    """What the saved worktrees had checked out, which may be on no branch."""
    shallow: str
    """The commits whose parents a shallow clone lacks, as in git's file."""
    config: str
    excludes: str
    folder: str
    """Git's folder, from the main checkout. With the two above, it is for making that again."""

    @property
    def tips(self) -> set[str]:
        return {*self.named.values(), *(commit for commit, _ in self.stash), *self.heads}

    @property
    def is_partial(self) -> bool:
        """Whether it is a partial clone, which lacks some objects itself."""
        return "promisor" in self.config.lower() or "partialclone" in self.config.lower()

    @classmethod
    def read(cls, repo: Repo, heads: Iterable[str | None] = ()) -> Refs:
        assert repo.common
        listing = repo.git("for-each-ref", "--format=%(refname) %(objectname) %(symref)", *_SAVED)
        rows = (line.split(" ") for line in os.fsdecode(listing.stdout).split("\n")[:-1])
        named, stash = {name: oid for name, oid, alias in rows if not alias}, []
        if top := named.pop(STASH, None):
            log = repo.ask("log", "-g", "--no-show-signature", "--format=%H %gs", STASH, "--")
            stash = [list(line.partition(" ")[::2]) for line in (log or top).split("\n")][::-1]
        shallow, config, excludes = (
            os.fsdecode(read_plain(repo.common / name, 16 * MAX_CONFIG_BYTES))
            for name in ("shallow", "config", "info/exclude")
        )
        folder = os.path.relpath(repo.common, repo.worktree)
        return cls(
            named, stash, sorted(set(filter(None, heads))), shallow, config, excludes, folder
        )

    @classmethod
    def load(cls, objects: Objects, oid: str) -> Refs:
        return database.build(cls, json.loads(objects.read(oid)))

    def save(self, objects: Objects, repo: Repo, previous: str | None) -> str:
        """Store the refs, synced, with whatever history the `previous` blob of refs lacks."""
        data, held = json.dumps(vars(self)).encode(), set()
        with suppress(Damaged):
            if previous and (earlier := self.load(objects, previous)).shallow == self.shallow:
                if earlier == self:
                    return previous
                held = earlier.tips
        try:
            self.import_history(objects.store, repo, self.tips - held, held)
        except GitError:  # The store may have lost some of what it held.
            self.import_history(objects.store, repo, self.tips)
        oid = objects.add(data)
        objects.flush()
        return oid

    def import_history(
        self, store: Store, repo: Repo, tips: Collection[str], held: Collection[str] = ()
    ) -> None:
        """Copy from the repository what `tips` reach and the store lacks."""
        assert repo.common
        if not tips:
            return
        if not held:
            store.need_room()
            packs.link_large_packs(store, repo.common)
        kept = [f"--keep-pack={pack.name}" for pack in store.packs.glob("*.pack")]
        with (
            progress.if_slow("Saving the repository's history"),
            _walker(store, self.shallow, repo.common / "objects") as git,
            store.scratch() as folder,
        ):
            if draft := _pack_history(git, tips, held, folder / "draft", *kept):
                if draft.stat().st_size > LARGE:
                    store.need_room()
                # Indexing it again names each object by its content, so no forged one enters.
                draft.with_suffix(".idx").unlink()
                store.git.run("-c", "core.fsync=none", "index-pack", draft)
                store.install_pack(draft, draft.stem.replace("draft", "own"))
                sync_path(store.packs)

    def export_history(self, store: Store, repo: Repo, tips: Collection[str]) -> None:
        """Give the repository, whose refs these are, what it needs to have `tips` too."""
        assert repo.common
        with (
            _walker(store, self.shallow, repo.common / "objects") as git,
            store.scratch() as folder,
        ):
            if tips and (draft := _pack_history(git, tips, self.tips, folder / "draft")):
                packs.copy_pack(draft, repo.common / "objects/pack", promisor=self.is_partial)


def reached_by(store: Store, saved: Iterable[Refs]) -> bytes:
    """List the objects in these histories, as `git rev-list --objects` does."""
    return b"".join(_walk(store, saved, "--missing=allow-any"))


def has_whole_history(store: Store, saved: Sequence[Refs], *, since: Refs | None = None) -> bool:
    """Whether the store holds every object of these histories.

    With `since`, only what that lacks is looked at, and it is also read back.
    """
    missing = "allow-any" if any(each.is_partial for each in saved) else "error"
    options = (f"--missing={missing}", "--quiet", "--verify-objects" if since else "--objects")
    try:
        list(_walk(store, saved, *options, since=since.tips if since else ()))
    except GitError:
        return False
    return True


def _walk(
    store: Store, saved: Iterable[Refs], *options: str, since: Collection[str] = ()
) -> Iterator[bytes]:
    by_depth: dict[str, set[str]] = defaultdict(set)
    for each in saved:
        by_depth[each.shallow] |= each.tips
    for shallow, tips in by_depth.items():
        with _walker(store, shallow) as git:
            if "--missing=allow-any" in options:  # Newer gits allow a missing commit too.
                git.run("rev-list", "--quiet", "--stdin", stdin=_range(tips, since))
            yield git.run("rev-list", "--objects", *options, "--stdin", stdin=_range(tips, since))


@contextmanager
def _walker(store: Store, shallow: str, borrowed: Path | None = None) -> Iterator[IsolatedGit]:
    """Give a git that stops at the `shallow` commits, and also sees the `borrowed` objects."""
    with store.scratch() as folder:
        (folder / "shallow").write_text(shallow)
        variables = {"GIT_SHALLOW_FILE": str(folder / "shallow"), **borrowing(borrowed)}
        yield IsolatedGit(store.folder, variables)


def _pack_history(
    git: IsolatedGit, tips: Iterable[str], held: Iterable[str], base: Path, *options: str
) -> Path | None:
    asked = ("pack-objects", "-q", "--revs", "--non-empty", "--missing=allow-any", *options)
    asked = ("-c", "core.fsync=none", *asked, "--delta-base-offset")
    name = git.run(*asked, base, stdin=_range(tips, held)).decode().strip()
    return base.with_name(f"{base.name}-{name}.pack") if name else None


def _range(tips: Iterable[str], held: Iterable[str]) -> bytes:
    return "".join([*(f"{oid}\n" for oid in tips), *(f"^{oid}\n" for oid in held)]).encode()
