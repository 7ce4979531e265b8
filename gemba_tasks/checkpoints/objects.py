"""Reading the store's objects, and adding new ones as a single synced pack."""

import errno
import hashlib
import itertools
import os
import sqlite3
import struct
import subprocess
import zlib
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from io import BufferedRandom
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import BinaryIO

from gemba_tasks.checkpoints.store import IsolatedGit, Store, open_store
from gemba_tasks.core.errors import GembaError, TransientError
from gemba_tasks.core.files import sync_path, write_atomically
from gemba_tasks.core.locks import Lock
from gemba_tasks.core.project import Project

CHUNK = 1024 * 1024
_HELD_IN_MEMORY = 32 * CHUNK
_PACK_TYPES = {"commit": 1, "tree": 2, "blob": 3, "tag": 4}
LARGE = 8 * CHUNK
"""A larger file is stored in pieces, so that an edit adds only the pieces that it touches."""
_LEAST_PIECE = CHUNK // 8
_FAR = 2**31
"""From here on, a pack's index keeps an offset in a table of its own."""


class Damaged(GembaError):
    """An object is missing, or is not what its name says."""


class FileChanging(TransientError):
    def __init__(self) -> None:
        super().__init__("file_changing", "a file changed as it was read.", "Try again.")


class Reader:
    """One `git cat-file`, kept running. Everything it returns is checked against its name."""

    def __init__(self, git: IsolatedGit, algorithm: str) -> None:
        self._git = git
        self._algorithm = algorithm
        self._process: subprocess.Popen[bytes] | None = None

    def stream(self, oid: str, write: Callable[[bytes], object]) -> str:
        """Pass an object's content to `write`, and return its kind."""
        process = self._process = self._process or self._git.start("cat-file", "--batch")
        assert process.stdin and process.stdout
        try:
            process.stdin.write(f"{oid}\n".encode())
            process.stdin.flush()
            header = process.stdout.readline().split()
            digest = hashlib.new(self._algorithm, b" ".join(header[1:]) + b"\0")
            left = int(header[2]) if len(header) == 3 else 0
            while left and (chunk := process.stdout.read(min(left, CHUNK))):
                digest.update(chunk)
                write(chunk)
                left -= len(chunk)
            if digest.hexdigest() != oid:
                raise damaged(oid)
            process.stdout.read(1)
            return header[1].decode()
        except BaseException:
            self.close()
            raise

    def read(self, oid: str) -> bytes:
        chunks: list[bytes] = []
        self.stream(oid, chunks.append)
        return b"".join(chunks)

    def holds(self, oid: str) -> bool:
        try:
            self.stream(oid, len)
        except Damaged:
            return False
        return True

    def close(self) -> None:
        if self._process:
            with suppress(BrokenPipeError), self._process as process:
                process.kill()
        self._process = None


class Objects(Reader):
    """The store for one piece of work. What is added is durable once `flush` returns."""

    def __init__(self, store: Store, cleanup: ExitStack) -> None:
        super().__init__(store.git, store.algorithm)
        self.store = store
        self._cleanup = cleanup
        self._waiting: dict[str, tuple[str, bytes]] = {}
        self._waiting_bytes = 0
        self._packed: dict[str, tuple[int, int]] = {}
        """The CRC and the offset of each entry in the draft."""
        self._sizes: dict[str, int] = {}
        self._draft: BufferedRandom | None = None
        self._recent: dict[str, bytes] = {}
        self._recipes: dict[str, str] = {}
        self.written = 0
        """The bytes that it has added to the store."""

    def name(self, data: bytes, kind: str = "blob") -> str:
        return self._name_of(kind, len(data), [data])

    def name_file(self, file: BinaryIO, size: int) -> str:
        return self._name_of("blob", size, _chunks(file, size))

    def read(self, oid: str) -> bytes:
        return self._recent[oid] if oid in self._recent else super().read(oid)

    def stream(self, oid: str, write: Callable[[bytes], object]) -> str:
        if not (recipe := self.store.recipe(oid)):
            return super().stream(oid, write)
        digest = hashlib.new(self.store.algorithm, f"blob {recipe[0]}\0".encode())
        for piece in recipe[1:]:
            digest.update(data := self.read(piece))
            write(data)
        if digest.hexdigest() != oid:
            raise damaged(oid)
        return "blob"

    def add(self, data: bytes, kind: str = "blob") -> str:
        oid = self.name(data, kind)
        if kind == "tree":  # Edited again before they are flushed.
            self._recent[oid] = data
        self._waiting[oid] = (kind, data)
        self._waiting_bytes += len(data)
        if self._waiting_bytes > _HELD_IN_MEMORY:
            self._pack_waiting()
        return oid

    def add_file(self, file: BinaryIO, size: int) -> str:
        if size <= LARGE:
            return self.add(b"".join(_chunks(file, size)))
        if not self.missing([oid := self.name_file(file, size)]):
            return oid
        # The file may have changed since it was named, so name what is really stored.
        digest, recipe = hashlib.new(self.store.algorithm, f"blob {size}\0".encode()), [str(size)]
        for piece in _pieces(_chunks(file, size)):
            digest.update(piece)
            recipe.append(self.add(piece))
        self._recipes[digest.hexdigest()] = "\n".join(recipe)
        return digest.hexdigest()

    def copy_from(self, source: Reader, oids: Iterable[str]) -> int:
        """Add, whole, those of these objects that `source` holds, and return their number.

        Each is checked against its name, so a forged or damaged one cannot enter the store.
        """
        copied, scratch = 0, str(self.store.subfolder("scratch"))
        for oid in oids:
            with SpooledTemporaryFile(LARGE, dir=scratch) as file:
                try:
                    kind = source.stream(oid, file.write)
                except Damaged:
                    continue
                size, copied = file.tell(), copied + 1
                file.seek(0)
                if size <= LARGE:
                    self.add(file.read(), kind)
                elif self.missing([oid]):
                    self.store.need_room(size)
                    self._write(oid, kind, size, iter(partial(file.read, CHUNK), b""))
        return copied

    def missing(self, oids: Iterable[str]) -> list[str]:
        asked = [oid for oid in dict.fromkeys(oids) if oid not in self._packed]
        present = self.sizes(asked)
        return [oid for oid in asked if oid not in present]

    def sizes(self, oids: Iterable[str]) -> Mapping[str, int]:
        """Return the sizes of those of `oids` that the store has, with any asked for before."""
        self._sizes |= sizes_of(self.store.git, [oid for oid in oids if oid not in self._sizes])
        return self._sizes

    def flush(self) -> None:
        self._pack_waiting()
        if draft := self._draft:
            draft.seek(0)
            draft.write(struct.pack(">4sII", b"PACK", 2, len(self._packed)))
            draft.seek(0)
            checksum = hashlib.file_digest(draft, self.store.algorithm)
            draft.write(checksum.digest())
            self.written += draft.tell()
            draft.close()
            index = _pack_index(self._packed, checksum.digest(), self.store.algorithm)
            Path(draft.name).with_suffix(".idx").write_bytes(index)
            self.store.install_pack(Path(draft.name), f"own-{checksum.hexdigest()}")
            self._draft, self._packed = None, {}
        # Also when nothing is new: this may lean on a pack that another capture just moved in.
        sync_path(self.store.packs)
        self._recent.clear()
        while self._recipes:
            oid, recipe = self._recipes.popitem()
            write_atomically(self.store.subfolder("large") / oid, recipe.encode(), sync=True)

    def _name_of(self, kind: str, size: int, chunks: Iterable[bytes]) -> str:
        digest = hashlib.new(self.store.algorithm, f"{kind} {size}\0".encode())
        for chunk in chunks:
            digest.update(chunk)
        return digest.hexdigest()

    def _pack(self) -> BufferedRandom:
        if not self._draft:
            folder = self._cleanup.enter_context(self.store.scratch())
            self._draft = self._cleanup.enter_context((folder / "draft.pack").open("w+b"))
            self._draft.write(bytes(12))
        return self._draft

    def _pack_waiting(self) -> None:
        new = {oid: self._waiting[oid] for oid in self.missing(self._waiting)}
        # A little may always be added, so that a restore can free a disk that an agent has filled.
        if (size := sum(len(data) for _, data in new.values())) > LARGE:
            self.store.need_room(size)
        for oid, (kind, data) in new.items():
            self._write(oid, kind, len(data), [data])
        self._waiting, self._waiting_bytes = {}, 0

    def _write(self, oid: str, kind: str, size: int, chunks: Iterable[bytes]) -> None:
        """Write one pack entry."""
        header = [_PACK_TYPES[kind] << 4 | size & 15]
        size >>= 4
        while size:
            header[-1] |= 128
            header.append(size & 127)
            size >>= 7
        pack, deflate = self._pack(), zlib.compressobj(1)
        offset, crc = pack.tell(), 0
        for data in itertools.chain([bytes(header)], map(deflate.compress, chunks)):
            pack.write(data)
            crc = zlib.crc32(data, crc)
        pack.write(rest := deflate.flush())
        self._packed[oid] = (zlib.crc32(rest, crc), offset)


def _pack_index(entries: Mapping[str, tuple[int, int]], checksum: bytes, algorithm: str) -> bytes:
    """Write a pack's index, version 2. `git index-pack` would take a fifth of a small capture."""
    oids = sorted(entries)
    starts = Counter(int(oid[:2], 16) for oid in oids)
    fanout = itertools.accumulate(starts[byte] for byte in range(256))
    offsets, far = [], list[int]()
    for _, offset in map(entries.__getitem__, oids):
        offsets.append(offset if offset < _FAR else 2**31 + len(far))
        far += [offset] * (offset >= _FAR)
    body = struct.pack(">4s257I", b"\xfftOc", 2, *fanout) + bytes.fromhex("".join(oids))
    crcs = (entries[oid][0] for oid in oids)
    body += struct.pack(f">{2 * len(oids)}I{len(far)}Q", *crcs, *offsets, *far) + checksum
    return body + hashlib.new(algorithm, body).digest()


def sizes_of(git: IsolatedGit, oids: Collection[str]) -> dict[str, int]:
    """Return the size of each object that is there."""
    if not oids:
        return {}
    asked = ("cat-file", "--buffer", "--batch-check=%(objectname) %(objectsize)")
    words = git.run(*asked, stdin="\n".join(oids).encode()).decode().split()
    pairs = zip(words[::2], words[1::2], strict=True)
    return {oid: int(size) for oid, size in pairs if size != "missing"}


@contextmanager
def open_objects(project: Project, *, alone: bool = False) -> Iterator[Objects]:
    """Use the store. Nothing is removed from it meanwhile, except by a user that is `alone`."""
    try:
        store = open_store(project)
        with store.lock(Lock.STORE_OBJECTS, shared=not alone), ExitStack() as cleanup:
            objects = Objects(store, cleanup)
            cleanup.callback(objects.close)
            yield objects
    except (OSError, sqlite3.OperationalError) as error:
        full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        if not full and getattr(error, "sqlite_errorcode", None) != sqlite3.SQLITE_FULL:
            raise
        raise GembaError(
            "disk_full",
            f"there is no room to write in {project.state} ({error}).",
            "Free some space and try again. Earlier checkpoints are unharmed.",
        ) from error


def damaged(oid: str) -> Damaged:
    return Damaged(
        "store_damaged",
        f"object {oid} is missing from the checkpoint store, or damaged.",
        "See which checkpoints are whole:  gemba checkpoint verify",
    )


def _chunks(file: BinaryIO, size: int) -> Iterator[bytes]:
    """Read the first `size` bytes from the disk, never from the file's buffer."""
    done = 0
    while done < size:
        if not (chunk := os.pread(file.fileno(), min(size - done, CHUNK), done)):
            raise FileChanging
        done += len(chunk)
        yield chunk


def _pieces(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Cut where the content says, so that an insertion leaves the later pieces as they were."""
    rest = b""
    for chunk in itertools.chain(chunks, [b""]):
        rest += chunk
        while len(rest) >= (CHUNK if chunk else 1):
            end = rest.find(b"\n", _LEAST_PIECE, CHUNK)
            while end > 0 and zlib.crc32(rest[end - 64 : end]) % 512:
                end = rest.find(b"\n", end + 16, CHUNK)
            end = end if end > 0 else CHUNK
            yield rest[:end]
            rest = rest[end:]
