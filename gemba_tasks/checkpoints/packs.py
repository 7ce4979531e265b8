"""The store's packs: sharing them with the repository, checking them, and keeping them few."""

import hashlib
import os
import shutil
import struct
from collections.abc import Collection, Iterable
from contextlib import closing, suppress
from pathlib import Path

from gemba_tasks.checkpoints.objects import CHUNK, Objects, Reader, sizes_of
from gemba_tasks.checkpoints.repos import Repo
from gemba_tasks.checkpoints.store import LINKED, IsolatedGit, Store
from gemba_tasks.core import progress
from gemba_tasks.core.files import sync_path
from gemba_tasks.scm.git import GitError

MANY_PACKS = 24
_WORTH_LINKING = 1000
_SLOW_BYTES = 50 * 2**20


def import_blobs(objects: Objects, repo: Repo, view: IsolatedGit, oids: Iterable[str]) -> bool:
    """Make the store hold these blobs. False if the repository lacks some, as partial clones do."""
    wanted = list(dict.fromkeys(oids))
    # Git is slow to say that an object is missing, so a sample decides whether to link first.
    many = len(wanted) >= _WORTH_LINKING
    is_new = many and len(objects.missing(wanted[::50])) * 100 > len(wanted)
    wanted = wanted if is_new else objects.missing(wanted)
    if len(wanted) >= _WORTH_LINKING and not repo.nested:
        assert repo.common
        with suppress(OSError):  # Another file system, or one without hard links.
            _link(objects, repo.common / "objects", wanted)
        wanted = objects.missing(wanted)
        if present := sizes_of(view, wanted):
            objects.store.need_room()
            _write_pack(objects.store, view, "\n".join(present).encode(), "--window=0")
        return len(present) == len(wanted)
    with closing(Reader(view, objects.store.algorithm)) as source:
        return objects.copy_from(source, wanted) == len(wanted)


def link_large_packs(store: Store, common: Path, *, checked: bool = False) -> None:
    """Share the repository's large packs, where the file system allows hard links."""
    for index in common.glob("objects/pack/*.idx"):
        with suppress(OSError):
            is_new = not (store.packs / f"{LINKED}{index.name}").exists()
            is_large = index.with_suffix(".pack").stat().st_size > CHUNK
            if is_new and is_large and (not checked or _is_whole(index, store.algorithm)):
                _link_pack(store, index)


def copy_pack(draft: Path, folder: Path, *, promisor: bool) -> None:
    """Put a pack into a repository, durably. Git finds a pack by its index, so that goes last."""
    name = draft.stem.replace("draft", "pack")
    if promisor:
        (folder / f"{name}.promisor").touch()
    for suffix in (".pack", ".idx"):
        copy = folder / f"tmp_{name}{suffix}"
        shutil.copyfile(draft.with_suffix(suffix), copy)
        sync_path(copy)
        copy.replace(folder / f"{name}{suffix}")
    sync_path(folder)


def own_packs(store: Store) -> list[Path]:
    return [index.with_suffix(".pack") for index in store.packs.glob("own-*.idx")]


def own_bytes(store: Store) -> int:
    """Return the store's size, less what it shares with the repository."""
    total = 0
    for file in (*store.packs.iterdir(), *store.subfolder("large").iterdir()):
        with suppress(FileNotFoundError):
            if not _is_shared(file):
                total += file.stat().st_size
    return total


def merge_small_packs(store: Store) -> None:
    """Merge all but the packs that outweigh the smaller ones, so each byte moves rarely."""
    packs = sorted(own_packs(store), key=lambda pack: pack.stat().st_size)
    sizes = [pack.stat().st_size for pack in packs]
    while len(packs) > MANY_PACKS // 2 and sizes[-1] * 2 > sum(sizes[:-1]):
        del packs[-1], sizes[-1]
    store.need_room(sum(sizes))
    names = "\n".join(pack.name for pack in packs).encode()
    _remove_packs(
        store, packs, _write_pack(store, store.git, names, "--stdin-packs", "--threads=1")
    )


def keep_only(store: Store, roots: Collection[str], history: bytes) -> None:
    """Drop what neither `roots` reach nor `history` lists. What the project shares is free."""
    packs = list(store.packs.glob("*.pack"))
    shared = [pack for pack in packs if _is_shared(pack) and pack.with_suffix(".idx").exists()]
    if sum(pack.stat().st_size for pack in packs) > _SLOW_BYTES:
        progress.report("Repacking the checkpoint store")
    asked = ("rev-list", "--objects", "--missing=print", "--stdin")
    reached = store.git.run(*asked, stdin="".join(f"{root}\n" for root in roots).encode())
    lines = {
        line.partition(b" ")[0].decode(): line for line in (history + reached).split(b"\n")[:-1]
    }
    # Git does not have the files that are stored in pieces, so it lists them as missing.
    large = {name[1:] for name in lines if name.startswith("?")}
    pieces = {piece for oid in large for piece in (store.recipe(oid) or [""])[1:]}
    lines = {oid: oid.encode() for oid in sizes_of(store.git, pieces)} | lines
    dropped = [recipe for recipe in store.subfolder("large").iterdir() if recipe.name not in large]
    for loose in store.objects.glob("??/*"):
        if loose.stat().st_nlink == 1 or not lines.pop(loose.parent.name + loose.name, None):
            dropped.append(loose)
    listing = b"".join(line + b"\n" for line in lines.values() if not line.startswith(b"?"))
    new = _write_pack(store, store.git, listing, *(f"--keep-pack={pack.name}" for pack in shared))
    for file in dropped:
        file.unlink()
    _remove_packs(store, set(packs) - set(shared), new)


def damaged_packs(store: Store, *, only_changed: bool = False) -> set[str]:
    """Name the packs that are gone or fail their checksums.

    With `only_changed`, a pack is read only if its seal shows that something has written to it.
    """
    seals = set(os.listdir(store.subfolder("seals")))
    names = {seal.partition(".")[0] for seal in seals}
    names |= {
        name.removesuffix(".idx") for name in os.listdir(store.packs) if name.endswith(".idx")
    }
    damaged = set()
    for name in names:
        try:
            if only_changed and store.seal_of(name) in seals:
                continue
            if _is_whole(store.packs / f"{name}.idx", store.algorithm):
                store.seal(name)
                continue
        except FileNotFoundError:
            if not store.seals_of(name) and not (store.packs / f"{name}.idx").exists():
                continue  # It has just been merged into another.
        damaged.add(name)
    return damaged


def discard_damage(objects: Objects) -> None:
    """Remove whatever is damaged, keeping the objects in it that still read back.

    A pack waits in `damaged/` until its objects are out. Its index stays there, so that a damaged
    pack of the repository's is not linked again.
    """
    store, aside = objects.store, objects.store.subfolder("damaged")
    for name in damaged_packs(store):
        for suffix in (".idx", ".pack"):
            with suppress(FileNotFoundError):
                (store.packs / f"{name}{suffix}").replace(aside / f"{name}{suffix}")
        store.remove_pack(name)
    for pack in aside.glob("*.pack"):
        with store.scratch() as folder, suppress(GitError, FileNotFoundError):
            _salvage(objects, pack, IsolatedGit.create(folder, store.algorithm))
        objects.flush()
        pack.unlink()
    singles = {file.parent.name + file.name: file for file in store.objects.glob("??/*")}
    for oid, file in (singles | {f.name: f for f in store.subfolder("large").iterdir()}).items():
        if not objects.holds(oid):
            file.unlink()


def _salvage(objects: Objects, pack: Path, git: IsolatedGit) -> None:
    copy = Path(shutil.copyfile(pack, git.folder / "objects/pack/copy.pack"))
    try:
        git.run("index-pack", copy)  # This is enough if only the index was damaged.
    except GitError:
        # Git opens no pack whose first and last bytes disagree with its index.
        index, width = pack.with_suffix(".idx").read_bytes(), len(objects.name(b"")) // 2
        copy.with_suffix(".idx").write_bytes(index)
        with copy.open("r+b") as file:
            file.write(struct.pack(">4sI4s", b"PACK", 2, index[1028:1032]))
            file.seek(0, os.SEEK_END)
            file.write(index[-2 * width : -width])
    listing = git.run("show-index", stdin=copy.with_suffix(".idx").read_bytes()).decode()
    with closing(Reader(git, objects.store.algorithm)) as source:
        objects.copy_from(source, [line.split()[1] for line in listing.splitlines()])


def _is_whole(index: Path, algorithm: str) -> bool:
    """Whether a pack and its index each end in the checksum of what comes before."""
    for path in (index, index.with_suffix(".pack")):
        digest = hashlib.new(algorithm)
        with path.open("rb") as file:
            left = os.fstat(file.fileno()).st_size - digest.digest_size
            while left > 0 and (chunk := file.read(min(left, CHUNK))):
                digest.update(chunk)
                left -= len(chunk)
            if file.read() != digest.digest():
                return False
    return True


def _is_shared(file: Path) -> bool:
    return file.name.startswith(LINKED) and file.stat().st_nlink > 1


def _link(objects: Objects, source: Path, wanted: list[str]) -> None:
    store = objects.store
    for index in source.glob("pack/*.idx"):
        _link_pack(store, index)
    if len(loose := objects.missing(wanted)) >= _WORTH_LINKING:
        for prefix in {oid[:2] for oid in loose}:
            (store.objects / prefix).mkdir(exist_ok=True)
        try:
            for oid in loose:
                with suppress(FileNotFoundError, FileExistsError):
                    os.link(f"{source}/{oid[:2]}/{oid[2:]}", f"{store.objects}/{oid[:2]}/{oid[2:]}")
        finally:
            os.sync()


def _link_pack(store: Store, index: Path) -> None:
    name = LINKED + index.stem.replace(".", "-")
    if not any(
        (place / f"{name}.idx").exists() for place in (store.packs, store.folder / "damaged")
    ):
        with store.scratch() as folder:
            for suffix in (".pack", ".idx"):
                os.link(index.with_suffix(suffix), folder / f"draft{suffix}")
            store.install_pack(folder / "draft.pack", name)


def _write_pack(store: Store, git: IsolatedGit, stdin: bytes, *options: str) -> Path:
    with store.scratch() as folder:
        asked = ("-c", "core.fsync=none", "pack-objects", "-q", "--delta-base-offset", *options)
        name = git.run(*asked, folder / "draft", stdin=stdin).decode().strip()
        store.install_pack(folder / f"draft-{name}.pack", f"own-{name}")
    sync_path(store.packs)
    return store.packs / f"own-{name}.pack"


def _remove_packs(store: Store, packs: Iterable[Path], replacement: Path) -> None:
    for pack in packs:
        if pack != replacement:
            store.remove_pack(pack.stem)
