import os
import sys

from gemba_tasks.cli import context, output
from gemba_tasks.core.errors import Refused, UsageError
from gemba_tasks.core.settings import host_name, load_settings, user_config_path
from gemba_tasks.hosts.pool import pool_name, shared_projects
from gemba_tasks.hosts.remote_epic import remote_of, repository_name
from gemba_tasks.scm.layout import find_project
from gemba_tasks.service.lifecycle import ensure_service, service_environment


def worker() -> None:
    """Join the work pool, and run a stock Prefect worker that takes beads for this host."""
    if context.options.json:
        raise UsageError("usage", "a worker runs until it is stopped.", "Leave out --json.")
    settings = load_settings()
    pool, names = pool_name(settings), []
    for project in shared_projects(settings):
        if (found := find_project(project.root)) != project:
            raise Refused(
                "not_a_clone",
                f"host.projects names {project.root}, which is not a main checkout.",
                f"Name {found.root} instead, in {user_config_path()}",
            )
        names.append(repository_name(remote_of(project)))
    ensure_service()  # For this host's chores, and to hear at once of a wrong address or password.
    output.note(f"{host_name()} joins {pool}, for: {', '.join(names) or 'no shared project'}")
    command = [sys.executable, "-P", "-m", "gemba_deployments.worker"]
    os.execve(sys.executable, command, service_environment())
