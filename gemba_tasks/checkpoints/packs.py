"""Bringing a repository's objects into the store, and keeping its packs few and small."""

import os
from collections.abc import Collection, Iterable
from contextlib import closing, suppress
from pathlib import Path

from gemba_tasks.checkpoints.objects import Damaged, Objects, Reader, sizes_of
from gemba_tasks.checkpoints.repos import Repo
from gemba_tasks.checkpoints.store import IsolatedGit, Store
from gemba_tasks.core import progress
from gemba_tasks.core.files import sync_path

MANY_PACKS = 24
_WORTH_LINKING = 1000
_SLOW_BYTES = 50 * 2**20


def import_blobs(objects: Objects, repo: Repo, view: IsolatedGit, oids: Iterable[str]) -> bool:
    """Make the store hold these blobs. False if the repository lacks some, as partial clones do."""
    wanted = list(dict.fromkeys(oids))
    # Git is slow to say that an object is missing, so a sample decides whether to link first.
    is_new = len(wanted) >= _WORTH_LINKING and len(objects.missing(wanted[::50])) * 100 > len(
        wanted
    )
    wanted = wanted if is_new else objects.missing(wanted)
    if len(wanted) >= _WORTH_LINKING and not repo.nested:
        assert repo.common
        with suppress(OSError):  # Another file system, or one without hard links.
            _link(objects, repo.common / "objects", wanted)
        wanted = objects.missing(wanted)
        if present := sizes_of(view, wanted):
            _write_pack(objects.store, view, "\n".join(present).encode(), "--window=0")
        return len(present) == len(wanted)
    # Each is named afresh from its content, so a forged object cannot enter the store.
    complete = True
    with closing(Reader(view, objects.store.algorithm)) as source, objects.store.scratch() as spool:
        for oid in wanted:
            with (spool / "blob").open("w+b") as file:
                try:
                    source.stream(oid, file.write)
                except Damaged:
                    complete = False
                    continue
                size = file.tell()
                file.seek(0)
                objects.add_file(file, size)
    return complete


def own_packs(store: Store) -> list[Path]:
    return [index.with_suffix(".pack") for index in store.packs.glob("own-*.idx")]


def merge_small_packs(store: Store) -> None:
    """Merge all but the packs that outweigh the smaller ones, so each byte moves rarely."""
    packs = sorted(own_packs(store), key=lambda pack: pack.stat().st_size)
    sizes = [pack.stat().st_size for pack in packs]
    while len(packs) > MANY_PACKS // 2 and sizes[-1] * 2 > sum(sizes[:-1]):
        del packs[-1], sizes[-1]
    names = "\n".join(pack.name for pack in packs).encode()
    _remove_packs(packs, _write_pack(store, store.git, names, "--stdin-packs", "--threads=1"))


def keep_only(store: Store, roots: Collection[str]) -> None:
    """Drop what `roots` do not reach. Whatever is still shared with the project is free."""
    packs = list(store.packs.glob("*.pack"))
    shared = [pack for pack in packs if pack.stat().st_nlink > 1 and _is_linked(pack)]
    if sum(pack.stat().st_size for pack in packs) > _SLOW_BYTES:
        progress.report("Repacking the checkpoint store")
    asked = ("rev-list", "--objects", "--missing=allow-any", "--stdin")
    reached = store.git.run(*asked, stdin="".join(f"{root}\n" for root in roots).encode())
    lines = {line.partition(b" ")[0].decode(): line + b"\n" for line in reached.split(b"\n")[:-1]}
    dropped = []
    for loose in store.objects.glob("??/*"):
        if loose.stat().st_nlink == 1 or not lines.pop(loose.parent.name + loose.name, None):
            dropped.append(loose)
    kept = [f"--keep-pack={pack.name}" for pack in shared]
    new = _write_pack(store, store.git, b"".join(lines.values()), *kept)
    _remove_packs(set(packs) - set(shared), new)
    for loose in dropped:
        loose.unlink()


def _is_linked(pack: Path) -> bool:
    return pack.name.startswith("linked-") and pack.with_suffix(".idx").exists()


def _link(objects: Objects, source: Path, wanted: list[str]) -> None:
    store = objects.store
    for index in source.glob("pack/*.idx"):
        if not (store.packs / f"linked-{index.name}").exists():
            with store.scratch() as folder:
                for suffix in (".pack", ".idx"):
                    os.link(index.with_suffix(suffix), folder / f"draft{suffix}")
                store.install_pack(folder / "draft.pack", f"linked-{index.stem}")
    if len(loose := objects.missing(wanted)) >= _WORTH_LINKING:
        for prefix in {oid[:2] for oid in loose}:
            (store.objects / prefix).mkdir(exist_ok=True)
        try:
            for oid in loose:
                with suppress(FileNotFoundError, FileExistsError):
                    os.link(f"{source}/{oid[:2]}/{oid[2:]}", f"{store.objects}/{oid[:2]}/{oid[2:]}")
        finally:
            os.sync()


def _write_pack(store: Store, git: IsolatedGit, stdin: bytes, *options: str) -> Path:
    with store.scratch() as folder:
        asked = ("-c", "core.fsync=none", "pack-objects", "-q", "--delta-base-offset", *options)
        name = git.run(*asked, folder / "draft", stdin=stdin).decode().strip()
        store.install_pack(folder / f"draft-{name}.pack", f"own-{name}")
    sync_path(store.packs)
    return store.packs / f"own-{name}.pack"


def _remove_packs(packs: Iterable[Path], replacement: Path) -> None:
    for pack in packs:
        if pack != replacement:
            pack.with_suffix(".idx").unlink(missing_ok=True)
            pack.unlink()
