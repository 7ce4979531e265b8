"""A test image made from this machine's own programs, so that nothing is pulled."""

import io
import os
import re
import subprocess
import sys
import tarfile

import pytest

from tests.support import tools

# Agent CLIs are too large to copy, so tests mount them. These are what they link to.
_AGENT_LIBRARIES = ("librt.so.1", "libpthread.so.0", "libdl.so.2", "libm.so.6")


def import_image(client, without=None):
    """Import `root_files`, and return the image's name."""
    tag = os.urandom(4).hex()
    client.api.import_image_from_data(root_files(without), repository="gemba-test", tag=tag)
    return f"gemba-test:{tag}"


def root_files(without=None):
    """A tar archive of busybox, bash and git."""
    if sys.platform != "linux":
        pytest.skip("the test image is made of this machine's programs, so it needs Linux")
    busybox = tools.require("busybox")
    programs = {"/bin/busybox": busybox, "/bin/bash": tools.require("bash")}
    programs["/bin/git"] = tools.require("git")
    libraries = set(re.findall(r"(/\S+) \(0x", _output("ldd", *programs.values())))
    beside_libc = os.path.dirname(next(path for path in libraries if "/libc." in path))
    libraries |= {f"{beside_libc}/{name}" for name in _AGENT_LIBRARIES}
    files = programs | {path: path for path in libraries if os.path.exists(path)}
    applets = set(_output(busybox, "--list").split()) - {"busybox"}

    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w", dereference=True) as tar:
        for inside in files.keys() - {without}:
            tar.add(files[inside], inside)
        for inside in [*(f"bin/{applet}" for applet in applets), "usr/bin/env"]:
            link = tarfile.TarInfo(inside)
            link.type, link.linkname = tarfile.SYMTYPE, "/bin/busybox"
            tar.addfile(link)
    return archive.getvalue()


def _output(*command):
    return subprocess.run(command, capture_output=True, text=True).stdout
