"""A FUSE disk that, like macOS's APFS, keeps names as typed but ignores case and Unicode form.

python -m tests.support.folding_disk BACKING MOUNT_POINT
"""

import os
import subprocess
import sys
import unicodedata
from contextlib import contextmanager

import pytest

from tests.support import tools
from tests.support.waiting import wait_for

_STATUS = ("st_mode", "st_ino", "st_nlink", "st_uid", "st_gid", "st_size")


@contextmanager
def folding_disk(place):
    """Give a folder on a disk that ignores case: `place` itself, if it is on one."""
    backing, mount = place / "Backing", place / "mount"
    backing.mkdir()
    if (place / "backing").exists():
        yield backing
        return
    if os.geteuid() and not os.access("/dev/fuse", os.W_OK):
        pytest.skip("only root may use FUSE here")
    unmount = tools.require("fusermount3")
    if not os.access("/dev/fuse", os.W_OK):
        tools.missing("FUSE")
    mount.mkdir()
    with subprocess.Popen(
        [sys.executable, "-m", __name__, backing, mount], cwd=tools.CHECKOUT
    ) as fuse:
        try:
            wait_for(lambda: os.path.ismount(mount) or fuse.poll() is not None, "the mount")
            assert os.path.ismount(mount)
            yield mount
        finally:
            subprocess.run([unmount, "-uz", mount])
            fuse.terminate()


def _serve(backing, mount):
    import mfusepy

    def key(name):
        return unicodedata.normalize("NFD", name).casefold()

    def real(path):
        found = backing
        for name in filter(None, path.split("/")):
            if not os.path.lexists(f"{found}/{name}"):
                name = next((each for each in os.listdir(found) if key(each) == key(name)), name)
            found = f"{found}/{name}"
        return found

    def on_real_path(function):
        return lambda self, path, *rest: function(real(path), *rest) or 0

    class Folding(mfusepy.Operations):
        use_ns = True
        chmod, chown, mkdir, rmdir = map(on_real_path, (os.chmod, os.chown, os.mkdir, os.rmdir))
        unlink, readlink, open = map(on_real_path, (os.unlink, os.readlink, os.open))

        def getattr(self, path, fh=None):
            found = os.lstat(real(path))
            times = {f"st_{t}time": getattr(found, f"st_{t}time_ns") for t in "amc"}
            return {name: getattr(found, name) for name in _STATUS} | times

        def readdir(self, path, fh):
            return [".", "..", *os.listdir(real(path))]

        def create(self, path, mode, flags=None):
            return os.open(real(path), os.O_RDWR | os.O_CREAT, mode)

        def read(self, path, size, offset, fh):
            return os.pread(fh, size, offset)

        def write(self, path, data, offset, fh):
            return os.pwrite(fh, data, offset)

        def truncate(self, path, length, fh=None):
            return os.truncate(real(path), length) or 0

        def release(self, path, fh):
            return os.close(fh) or 0

        def utimens(self, path, times=None):
            return os.utime(real(path), **({"ns": times} if times else {})) or 0

        def symlink(self, path, target):
            return os.symlink(target, real(path)) or 0

        def link(self, path, source):
            return os.link(real(source), real(path)) or 0

        def rename(self, old, new):
            if real(old) == (place := real(new)):
                place = os.path.join(os.path.dirname(place), os.path.basename(new))
            return os.rename(real(old), place) or 0

    uncached = dict.fromkeys(("entry_timeout", "attr_timeout", "negative_timeout"), 0)
    mfusepy.FUSE(Folding(), mount, foreground=True, nothreads=True, **uncached)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
