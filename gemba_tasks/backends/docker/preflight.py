"""Finding out whether a profile can run on the caller's engine."""

import hashlib
import os
from typing import Any

from docker import APIClient
from docker.errors import NotFound

from gemba_tasks.backends.docker import containers, mounts
from gemba_tasks.backends.docker.engine import connected, engine_address, ensure_image
from gemba_tasks.backends.docker.launch_files import find_secrets
from gemba_tasks.backends.docker.layout import ContainerSetup, container_folder, container_home
from gemba_tasks.backends.docker.untrusted import UntrustedFolder
from gemba_tasks.core.errors import Refused
from gemba_tasks.core.home import state_folder
from gemba_tasks.ledger.profile import Container, Profile
from gemba_tasks.ledger.sessions import Session

_NO_GIT, _NO_PROGRAM = 81, 82
_TRIAL = f'command -v git || exit {_NO_GIT}; command -v "$0" || exit {_NO_PROGRAM}'
_LIMITS = {"MemoryLimit": "memory", "PidsLimit": "process"}


def check(profile: Profile, box: Container, program: str) -> None:
    mounts.check_sources(box)
    find_secrets(box)
    address = engine_address()
    with connected(address) as api:
        containers.remember_engine(address)
        facts = api.info()
        lacking = [limit for key, limit in _LIMITS.items() if not facts.get(key, True)]
        if lacking and not box.unsafe:
            raise Refused(
                "docker_unlimited",
                f"the Docker engine at {address} cannot enforce a {' or '.join(lacking)} limit.",
                "Give the engine those cgroup controllers, or set unsafe = true.",
            )
        _check_network(api, box.network)
        image = ensure_image(api, box.image)
        # A mount, the worktree or the setup command may bring the program.
        brought = any(mount.src for mount in mounts.extra_mounts(box)) or "PATH" in profile.env
        is_local = "/" in program and (program[0] != "/" or program.startswith(f"{box.cwd}/"))
        wanted = "git" if brought or is_local else program
        key = hashlib.sha256(f"{image} {wanted} {box}".encode()).hexdigest()[:16]
        if not (passed := state_folder("docker", "tried") / key).exists():
            _try_image(api, box, facts, wanted)
            passed.touch()


def set_up(session: Session, box: Container) -> ContainerSetup:
    """Settle on an engine, and lay out the session's folders."""
    address = engine_address()
    with connected(address) as api:
        containers.remember_engine(address)
        ensure_image(api, box.image)
        facts = api.info()
    setup = ContainerSetup(
        container_folder(session),
        session.project.root,
        session.worktree,
        session.branch,
        engine=address,
        user=_user(facts),
        cpus=_cpus(box, facts),
        survives_restart=bool(facts.get("LiveRestoreEnabled")),
    )
    container_home(session).mkdir(parents=True, exist_ok=True)
    # Docker Desktop shows mounted files as root's, which git would refuse.
    UntrustedFolder(container_home(session)).write(".gitconfig", b"[safe]\n\tdirectory = *\n")
    setup.git.create(_mount_points_in_worktree(session, box))
    mounts.binds(session, box, setup, setup.agent_launch)  # Refuses a bad mount now.
    setup.save()
    return setup


def _mount_points_in_worktree(session: Session, box: Container) -> list[str]:
    """Make and list the mount points that fall in the worktree, when GEMBA_HOME is under `cwd`."""
    root = mounts.worktree_inside(box)
    folders = (session.kit, session.spool, container_home(session))
    points = [str(each.relative_to(root)) for each in folders if each.is_relative_to(root)]
    for point in points:
        # Or the engine would make them, as root.
        UntrustedFolder(session.worktree).make_folder(point)
    return points


def _check_network(api: APIClient, network: str) -> None:
    kind, _, name = network.partition(":")
    if kind != "bridge":
        return
    try:
        driver = api.inspect_network(name)["Driver"]
    except NotFound:
        raise Refused(
            "network_missing",
            f'Docker has no network "{name}".',
            f"Create it:  docker network create {name}",
        ) from None
    if driver != "bridge":
        raise Refused(
            "not_a_bridge",
            f'the Docker network "{name}" is no bridge: its driver is {driver}.',
            'Name a bridge network, or use network = "host" with unsafe = true.',
        )


def _try_image(api: APIClient, box: Container, facts: dict[str, Any], program: str) -> None:
    trial = containers.create(
        api,
        box,
        ["-c", _TRIAL, program],
        owner=containers.TRIAL,
        user=_user(facts),
        cpus=_cpus(box, facts),
        binds=[],
    )
    try:
        api.start(trial)
        status = api.wait(trial, timeout=120)["StatusCode"]
    finally:
        containers.remove(api, trial)
    if status:
        lacks = {_NO_GIT: "git", _NO_PROGRAM: program}.get(status, "/bin/sh that starts")
        raise Refused(
            "binary_missing",
            f"the image {box.image} has no {lacks}.",
            "Add it to the image, or name another in [agent.container].\n"
            "Gemba's deployments/Dockerfile builds one with git and the agent CLIs.",
        )


def _user(facts: dict[str, Any]) -> str:
    """The user to run as. Under a rootless engine, the container's root is the host's user."""
    rootless = "name=rootless" in (facts.get("SecurityOptions") or ())
    return "0:0" if rootless else f"{os.getuid()}:{os.getgid()}"


def _cpus(box: Container, facts: dict[str, Any]) -> float | None:
    """The CPU limit, cut to what the machine has, since Docker refuses more."""
    return min(box.cpus, float(facts["NCPU"])) if box.cpus else None
