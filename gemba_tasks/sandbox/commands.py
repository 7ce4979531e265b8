"""Putting a command inside this machine's sandbox."""

import os
import shlex
import socket
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from fcntl import F_DUPFD_CLOEXEC, fcntl
from pathlib import Path

from gemba_tasks.core import caller
from gemba_tasks.core.files import write_atomically
from gemba_tasks.sandbox import bubblewrap, seatbelt
from gemba_tasks.sandbox.policy import SEATBELT, Policy
from gemba_tasks.sandbox.proxy import Proxy, loopback_ports, proxy_variables
from gemba_tasks.sandbox.variables import adapted, without_secrets

# Below the ports that the kernel hands out, and none that a common program takes.
_PROXY_PORT = 31287
# Ctrl-C reaches every process in the terminal, and would end bubblewrap under a living agent.
_PAST_CTRL_C = ("/bin/sh", "-c", 'trap "" INT QUIT; exec "$@"', "sh")


@dataclass(frozen=True)
class Command:
    argv: list[str]
    variables: dict[str, str]
    descriptors: tuple[int, ...] = ()
    """Those that it must inherit."""
    refused_hosts: set[str] = field(default_factory=set)
    """Filled while it runs."""


def confined_agent(policy: Policy, argv: Sequence[str], variables: Mapping[str, str]) -> Command:
    """Wrap a whole agent CLI, to run in a terminal. It keeps its network."""
    policy = policy.for_whole_agent()
    if policy.program == SEATBELT:
        return confined_offline(policy, argv, variables)
    command = confined_offline(policy, bubblewrap.entering(argv), variables)
    return replace(command, argv=[*_PAST_CTRL_C, *command.argv])


def guarded_agent(policy: Policy, argv: Sequence[str], variables: Mapping[str, str]) -> Command:
    """Wrap an agent CLI whose own sandbox confines its commands, to run in a terminal."""
    _lay_out(policy)
    if policy.has_guard:
        guard, inner = bubblewrap.guard(policy), bubblewrap.entering(argv)
        argv = [*_PAST_CTRL_C, *bubblewrap.running(policy.program, guard, inner)]
    return Command(list(argv), adapted(policy, variables))


def confined_offline(policy: Policy, argv: Sequence[str], variables: Mapping[str, str]) -> Command:
    """Wrap a command with no proxy, so that it reaches no host unless the network is left open."""
    _lay_out(policy)
    given = without_secrets(policy, adapted(policy, variables))
    if policy.program == SEATBELT:
        given["TMPDIR"] = str(policy.temporary)
        return Command([policy.program, "-p", seatbelt.profile(policy), *argv], given)
    arguments = bubblewrap.confine(policy, argv, given)
    return Command(bubblewrap.running(policy.program, arguments, argv), given)


@contextmanager
def confined(
    policy: Policy, argv: Sequence[str], variables: Mapping[str, str]
) -> Iterator[Command]:
    """Wrap a command, which has a fresh temporary folder and its proxy until the block ends."""
    with ExitStack() as stack:
        fresh = tempfile.TemporaryDirectory(dir=policy.temporary, ignore_cleanup_errors=True)
        temporary = Path(stack.enter_context(fresh))
        write = tuple(temporary if path == policy.temporary else path for path in policy.write)
        policy = replace(policy, temporary=temporary, write=write)
        if policy.domains is None:
            yield confined_offline(policy, argv, variables)
            return
        proxy = stack.enter_context(Proxy(policy.domains, variables))
        descriptors: tuple[int, ...] = ()
        if policy.program == SEATBELT:
            listener = socket.create_server(("127.0.0.1", 0))
            port = listener.getsockname()[1]
            proxy.serve(lambda: [listener])
        else:
            outside, inside = socket.socketpair()
            with inside:
                channel = fcntl(inside, F_DUPFD_CLOEXEC, bubblewrap.FIRST_FREE_DESCRIPTOR)
            stack.callback(os.close, channel)
            port, descriptors = _PROXY_PORT, (channel,)
            ports = [port, *(each for each in loopback_ports(policy.domains) if each >= 1024)]
            argv = bubblewrap.entering(argv, channel, ports)
            proxy.serve(lambda: _received(outside, len(ports)))
        command = confined_offline(policy, argv, {**variables, **proxy_variables(port)})
        yield replace(command, descriptors=descriptors, refused_hosts=proxy.refused)


def lay_out_programs(policy: Policy, folder: Path) -> None:
    """Fill the first folder on an agent's `PATH` with the programs that the sandbox needs."""
    stand_in = Path(__file__).with_name("bin").joinpath("bd").read_bytes()
    for name in ("bd", "gemba"):
        write_atomically(folder / name, stand_in, mode=0o755)
    # An agent CLI looks these up outside its sandbox, and the worktree has folders on its `PATH`.
    for program in filter(None, (policy.program, caller.which("socat"), caller.which("git"))):
        with suppress(FileExistsError):
            (folder / Path(program).name).symlink_to(program)


def opening_ports(policy: Policy) -> str:
    """Return the shell text that brings the allowed ports of this machine to an agent's command."""
    if not (policy.has_guard and (ports := loopback_ports(policy.domains or ()))):
        return ""
    script = Path(__file__).with_name("ports.py")
    command = shlex.join([sys.executable, "-I", "-S", str(script), *map(str, ports)])
    return f"{command} < /dev/null > /dev/null 2>&1\n"


def _received(channel: socket.socket, most: int) -> list[socket.socket]:
    """Take the listening sockets that `enter.py` hands out. There are none if it never ran."""
    with channel:
        return [socket.socket(fileno=each) for each in socket.recv_fds(channel, 1, most)[1]]


def _lay_out(policy: Policy) -> None:
    if policy.repository:
        policy.repository.lay_out()
