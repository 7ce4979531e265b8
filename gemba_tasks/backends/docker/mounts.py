"""All that a container sees of the host."""

import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import urlsplit

from docker.types import Mount as DockerMount
from docker.utils import parse_bytes

from gemba_tasks.backends.docker.container_git import BORROWED_OBJECTS, GIT_FOLDER
from gemba_tasks.backends.docker.launch_files import SCRIPT
from gemba_tasks.backends.docker.layout import ContainerSetup, container_home
from gemba_tasks.core.errors import Refused
from gemba_tasks.core.home import home
from gemba_tasks.ledger.profile import Container, Mount
from gemba_tasks.ledger.sessions import Session
from gemba_tasks.scm.worktrees import all_checkouts

_PLACEHOLDER = re.compile(r"\{\{\s*(\w+)\s*\}\}")
_WORKSPACE = re.compile(r"\{\{\s*workspace\s*\}\}/*")


def worktree_inside(box: Container) -> str:
    """Where the worktree is mounted: at `cwd`, unless a mount puts it above."""
    cwd = PurePosixPath(box.cwd)
    above = (mount.dst for mount in _worktree_mounts(box) if cwd.is_relative_to(mount.dst))
    return str(PurePosixPath(next(above, cwd)))


def extra_mounts(box: Container) -> list[Mount]:
    extra = [mount for mount in box.mounts if mount not in _worktree_mounts(box)]
    return extra if box.surface_mode == "additive" else []


def temporary_folders(box: Container) -> dict[str, str]:
    """Docker's options for each tmpfs. They count against the container's memory limit."""
    sizes: dict[str, str | None] = {"/tmp": None}
    for mount in extra_mounts(box):
        sizes.pop(str(PurePosixPath(mount.dst)), None)
        if mount.mode == "tmpfs":
            sizes[mount.dst] = mount.size
    options = "rw,exec,nosuid,nodev,mode=1777,size="
    return {path: f"{options}{size_in_bytes(size or box.memory)}" for path, size in sizes.items()}


def size_in_bytes(size: str) -> int:
    return int(parse_bytes(size.lower()))


def check_sources(box: Container) -> None:
    """Refuse the mounts that can be seen to be wrong before there is a session."""
    for mount in extra_mounts(box):
        if str(PurePosixPath(mount.dst)) == worktree_inside(box):
            raise _bad(mount, "hides the worktree, which is at cwd", "Give it another dst.")
        source = mount.src or ""
        if set(_PLACEHOLDER.findall(source)) - {"workspace", "session_id", "agent_name"}:
            known = "{{workspace}}, {{session_id}} or {{agent_name}}"
            raise _bad(mount, "has an unknown placeholder", f"Use {known}.")
        if source.startswith("/") and "{{" not in source and not Path(source).exists():
            raise _bad(mount, "has a src that does not exist", "Create it, or remove the mount.")


def binds(session: Session, box: Container, setup: ContainerSetup, launch: Path) -> list[Any]:
    git, root = setup.git, worktree_inside(box)
    places = {root: "rw"}
    places |= {str(PurePosixPath(mount.dst)): mount.mode for mount in _worktree_mounts(box)}
    extra = list(_extra_sources(session, box, setup))
    table: dict[str, tuple[str | Path, str]] = {}
    for _, source in extra:
        if source.is_relative_to(session.worktree):
            # A mount point cannot be moved, so no step of this path can be swapped for a link.
            path = source.relative_to(session.worktree)
            for step in [path, *path.parents[:-1]]:
                table[f"{root}/{step}"] = (session.worktree / step, places[root])
    table |= {str(PurePosixPath(mount.dst)): (source, mount.mode) for mount, source in extra}
    for place, mode in places.items():
        # For the same reason, the real `.git` file is safe beneath this one.
        table |= {place: (session.worktree, mode), f"{place}/.git": (git.folder / "gitfile", "ro")}
    table |= {
        GIT_FOLDER: (git.inside.path, "rw"),
        BORROWED_OBJECTS: (git.shared / "objects", "ro"),
        SCRIPT: (launch / "launch.sh", "ro"),
        "/run/secrets": (launch / "secrets", "ro"),
        str(session.kit): (session.kit, "ro"),
        str(session.spool): (session.spool, "rw"),
        str(container_home(session)): (container_home(session), "rw"),
        **{folder: (folder, "ro") for folder in git.further_objects()},
    }
    return [
        DockerMount(place, str(source), type="bind", read_only=mode == "ro")
        for place, (source, mode) in table.items()
    ]


def _worktree_mounts(box: Container) -> list[Mount]:
    return [m for m in box.mounts if m.mode != "tmpfs" and _WORKSPACE.fullmatch(m.src or "")]


def _extra_sources(
    session: Session, box: Container, setup: ContainerSetup
) -> Iterator[tuple[Mount, Path]]:
    values = {"workspace": session.worktree, "session_id": session.id, "agent_name": session.agent}
    written = {
        mount: session.project.root
        / Path(_PLACEHOLDER.sub(lambda name: str(values[name[1]]), mount.src or "")).expanduser()
        for mount in extra_mounts(box)
        if mount.mode != "tmpfs"
    }
    writable = [path.resolve() for mount, path in written.items() if mount.mode == "rw"]
    for mount, path in written.items():
        source = path.resolve()
        if path.is_relative_to(session.worktree):
            if source != path or source.relative_to(session.worktree).parts[:1] in ((), (".git",)):
                raise _bad(mount, "must be a real folder or file in the worktree", "Remove it.")
        elif any(parent.resolve() in writable for parent in path.parents):
            raise _bad(mount, "lies in a writable mount", "Remove it, or make the outer one ro.")
        elif not box.unsafe:
            _refuse_if_guarded(mount, source, session, setup)
        if not source.exists():
            if "{{" not in (mount.src or ""):
                raise _bad(mount, f"has no {source} to mount", "Create it, or remove the mount.")
            source.mkdir(parents=True)
        yield mount, source


def _refuse_if_guarded(mount: Mount, source: Path, session: Session, setup: ContainerSetup) -> None:
    guarded = {home(): "Gemba's own state"}
    if socket := urlsplit(setup.engine).path:
        guarded[Path(socket)] = "the Docker engine"
    if mount.mode == "rw":
        checkouts = [checkout.path for checkout in all_checkouts(session.project)]
        guarded |= dict.fromkeys([*checkouts, setup.git.shared], "the repository")
    for path, what in guarded.items():
        if source.is_relative_to(path.resolve()) or path.resolve().is_relative_to(source):
            fix = "Mount a folder that is apart from it, or set unsafe = true."
            raise _bad(mount, f"would open {what} ({path}) to the container", fix)


def _bad(mount: Mount, problem: str, fix: str) -> Refused:
    named = f"{mount.src or 'tmpfs'} at {mount.dst}"
    return Refused("bad_mount", f"in .gemba/agents.toml, the mount of {named} {problem}.", fix)
