"""Files in a folder that a container can write. No link is followed, and no pipe is opened."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from gemba_tasks.core.errors import GembaError, TransientError
from gemba_tasks.core.files import open_plain

_NOT_A_PLAIN_FILE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENXIO)
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


@dataclass(frozen=True)
class UntrustedFolder:
    path: Path

    def files(self, below: str = ".") -> Iterator[str]:
        """The names of everything but folders, at any depth."""
        with suppress(FileNotFoundError, NotADirectoryError), self._parent(f"{below}/*") as top:
            for folder, _, names, _ in os.fwalk(dir_fd=top):
                yield from (str(PurePosixPath(below, folder, name)) for name in names)

    @contextmanager
    def open(self, name: str) -> Iterator[BinaryIO | None]:
        """The file, or None if there is no regular file of that name."""
        try:
            with self._parent(name) as parent:
                file = open_plain(os.path.basename(name), parent)
        except OSError as error:
            if error.errno not in _NOT_A_PLAIN_FILE:
                raise
            yield None
        else:
            with file:
                yield file

    def read(self, name: str, limit: int = 256 << 20) -> bytes:
        """The file's content; empty if there is none."""
        with self.open(name) as file:
            size = os.fstat(file.fileno()).st_size if file else 0
            if size > limit:
                raise GembaError(
                    "container_file_too_large",
                    f"the container wrote more than {limit:,} bytes to {self.path / name}.",
                    "Delete that file.",
                )
            return file.read(size) if file else b""

    def write(
        self, name: str, data: bytes, *, over: bytes | None = None, mtime_ns: int | None = None
    ) -> None:
        """Replace a file under git's kind of lock, and only if it still holds `over`."""
        busy = TransientError(
            "container_git_busy",
            f"git in the container is changing {self.path / name}.",
            f"Try again. If no git is running there, delete {self.path / name}.lock",
        )
        lock = f"{os.path.basename(name)}.lock"
        with self._parent(name, create=True) as parent:
            try:
                flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
                descriptor = os.open(lock, flags, 0o644, dir_fd=parent)
            except FileExistsError:
                raise busy from None
            try:
                with os.fdopen(descriptor, "wb") as file:
                    file.write(data)
                if mtime_ns:
                    os.utime(lock, ns=(mtime_ns, mtime_ns), dir_fd=parent, follow_symlinks=False)
                if over is not None and self.read(name) != over:
                    raise busy
                os.rename(lock, os.path.basename(name), src_dir_fd=parent, dst_dir_fd=parent)
            except BaseException:
                os.unlink(lock, dir_fd=parent)
                raise

    def make_folder(self, name: str) -> None:
        with self._parent(f"{name}/*", create=True):
            pass

    def remove(self, name: str) -> None:
        with suppress(FileNotFoundError, NotADirectoryError), self._parent(name) as parent:
            os.unlink(os.path.basename(name), dir_fd=parent)

    @contextmanager
    def _parent(self, name: str, *, create: bool = False) -> Iterator[int]:
        if name.startswith("/") or ".." in PurePosixPath(name).parts:
            raise ValueError(f"{name} leads out of {self.path}")
        descriptor = os.open(self.path, _FOLDER)
        try:
            for part in PurePosixPath(name).parent.parts:
                if create:
                    with suppress(FileExistsError):
                        os.mkdir(part, dir_fd=descriptor)
                above, descriptor = descriptor, os.open(part, _FOLDER, dir_fd=descriptor)
                os.close(above)
            yield descriptor
        finally:
            os.close(descriptor)
