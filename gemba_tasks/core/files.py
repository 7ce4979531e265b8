"""Reading files that people edit or agents can replace, and writing files in one step."""

import errno
import fcntl
import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from gemba_tasks.core.errors import Refused

MAX_CONFIG_BYTES = 1024 * 1024
# What comes along when a file is copied from a web page.
_PASTED = {
    "\xa0": "The file has a no-break space, which looks like a space; type a plain one.",
    "```": "Remove the ``` lines.",
}


def write_atomically(path: Path, data: bytes, *, mode: int = 0o600, sync: bool = False) -> None:
    """Replace `path` in one step. With `sync`, the new content survives a power loss."""
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}.tmp")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            os.fchmod(file.fileno(), mode)
            file.write(data)
            if sync:
                file.flush()
                sync_descriptor(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    if sync:
        sync_path(path.parent)


def sync_descriptor(descriptor: int) -> None:
    """Wait until an open file is on the disk. On macOS, `fsync` leaves it in the drive's cache."""
    if full_sync := getattr(fcntl, "F_FULLFSYNC", None):
        with suppress(OSError):  # Network volumes refuse it.
            fcntl.fcntl(descriptor, full_sync)
            return
    os.fsync(descriptor)


def sync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        sync_descriptor(descriptor)
    finally:
        os.close(descriptor)


def read_text(path: Path) -> str:
    """A file that a person wrote; empty if there is none."""
    if not path.is_file():
        return ""
    if path.stat().st_size > MAX_CONFIG_BYTES:
        raise Refused("file_too_large", f"{path} is larger than 1 MiB.", "Shorten it.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise Refused(
            "not_utf8", f"{path} is not UTF-8 (byte {error.start}).", "Save it as UTF-8."
        ) from error


def read_toml(path: Path) -> dict[str, Any]:
    import tomllib

    text = read_text(path)
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        pasted = [advice for mark, advice in _PASTED.items() if mark in text]
        fix = " ".join(pasted) or 'Text needs straight quotes, as in name = "value".'
        message = f"{path} is not valid TOML: {error}."
        raise Refused("bad_toml", message, f"Correct that line. {fix}") from error


def open_plain(path: str | Path, folder: int | None = None) -> BinaryIO:
    """Open a regular file, following no link and waiting on no pipe. All else is an OSError."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise FileNotFoundError(errno.ENOENT, "Not a regular file", path)
    return open(descriptor, "rb")


def read_plain(path: Path, limit: int) -> bytes:
    """The start of a regular file; empty if there is none."""
    try:
        with open_plain(path) as file:
            return file.read(limit)
    except OSError:
        return b""
