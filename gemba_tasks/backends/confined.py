"""Running a command on this host to its end, inside the sandbox."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from gemba_tasks.backends.backend import Finished
from gemba_tasks.backends.processes import run_bounded
from gemba_tasks.core import caller
from gemba_tasks.core.project import Project
from gemba_tasks.sandbox.commands import confined, confined_offline
from gemba_tasks.sandbox.enforcement import folder_policy
from gemba_tasks.sandbox.explanation import note_on, stopped_in
from gemba_tasks.sandbox.placeholders import ignoring_placeholders, placeholders_in
from gemba_tasks.sandbox.policy import Policy

_GIT_VARIABLES = {"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}


def run_in_folder(
    project: Project, folder: Path, argv: Sequence[str], env: Mapping[str, str], seconds: float
) -> Finished:
    """Run a command in a folder with no session, confined as a check is. It gets only `env`."""
    if policy := folder_policy(project, folder):
        return run_confined(policy, argv, env, seconds)[0]
    return run_bounded(argv, folder, env, seconds)


def run_confined(
    policy: Policy, argv: Sequence[str], env: Mapping[str, str], seconds: float
) -> tuple[Finished, str]:
    """Run a command, and also return what the sandbox stopped. A failure's output explains it."""
    with confined(policy, argv, env) as command:
        status, output = run_bounded(
            command.argv, policy.folder, command.variables, seconds, command.descriptors
        )
    stopped = stopped_in(output, command.refused_hosts)
    return Finished(status, output + note_on(stopped) if stopped and status else output), stopped


def confined_git(policy: Policy, args: Sequence[str], notes: Path) -> Finished:
    """Run git without hooks where an agent has written, since a filter may run the agent's files.

    `notes` is a folder of Gemba's that the sandbox can read.
    """
    variables = caller.environment() | _GIT_VARIABLES
    if names := placeholders_in(policy.folder):
        variables = ignoring_placeholders(policy.folder, notes / "ignored-now", variables, names)
    argv = [caller.which("git") or "git", "-c", f"core.hooksPath={os.devnull}", *args]
    command = confined_offline(policy, argv, variables)
    done = subprocess.run(
        command.argv,
        cwd=policy.folder,
        env=command.variables,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        start_new_session=True,
    )
    output = done.stdout + (done.stderr if done.returncode else b"")
    return Finished(done.returncode, os.fsdecode(output))
