"""The git remote through which hosts share a project, and an epic's branch on it."""

from contextlib import AbstractContextManager
from pathlib import PurePosixPath

from gemba_tasks.core.errors import GembaError, Refused
from gemba_tasks.core.locks import Lock, locked
from gemba_tasks.core.project import Project
from gemba_tasks.hosts import tickets
from gemba_tasks.hosts.tickets import Ticket
from gemba_tasks.scm import remotes
from gemba_tasks.scm.addresses import parse_address
from gemba_tasks.scm.branches import branch_tip, epic_branch, safe_name
from gemba_tasks.scm.epic_branches import checked_out_refusal, move_epic_branch, with_branch
from gemba_tasks.scm.git import is_ancestor
from gemba_tasks.scm.remotes import Remote, Remotes


def remote_of(project: Project) -> Remote:
    if remote := Remotes(project).for_branch(None):
        return remote
    raise Refused(
        "no_remote",
        f"{project.root} has no git remote, and work travels between hosts through one.",
        "Add one:  git remote add origin URL\nOr take the project out of host.projects.",
    )


def repository_name(remote: Remote) -> str:
    """Name the repository, as `acme/app`, however its address is written. No password shows."""
    address = parse_address(remote.urls[0])
    path = PurePosixPath(address.path if address else remote.urls[0].removesuffix("/.git"))
    return "/".join(path.parts[-2:]).lower().removesuffix(".git").strip("/")


def share_epic(project: Project, remote: Remote, epic_id: str) -> str:
    """Merge the epic's branch with the remote's, in both directions, and return its tip."""
    branch = epic_branch(epic_id)
    ref = f"refs/heads/{branch}"
    while True:
        theirs, ours = remotes.fetch_tip(project, remote, ref), branch_tip(project, branch)
        both = theirs or ours
        if theirs and ours:
            both = with_branch(project, theirs, branch, ours, f"{remote.name}/{branch}")
        if both is None:
            raise Refused("no_branch", f"{branch} is neither here nor on {remote.name}.")
        if both == theirs or remotes.advance(project, remote, {ref: (theirs, both)}, hooks=True):
            _catch_up(project, epic_id, both)
            return both


def gather_epic(project: Project, epic_id: str) -> None:
    """As `share_epic`, for when the lead's own branch must have all of the work."""
    tip = share_epic(project, remote_of(project), epic_id)
    behind = not is_ancestor(project.root, tip, f"refs/heads/{epic_branch(epic_id)}")
    if behind and (refusal := checked_out_refusal(project, epic_id)):
        raise refusal


def fetch_epic(project: Project, remote: Remote, epic_id: str) -> str:
    """Fetch the epic's tip. The local branch follows, for an agent that must merge it."""
    branch = epic_branch(epic_id)
    if not (tip := remotes.fetch_tip(project, remote, f"refs/heads/{branch}")):
        fix = f"On the host that leads the epic:  gemba dispatch {epic_id}"
        raise GembaError("no_branch", f"{branch} was deleted from {remote.name}.", fix)
    _catch_up(project, epic_id, tip)
    return tip


def held_ticket(project: Project, remote: Remote, bead_id: str, ticket_id: str) -> Ticket:
    ticket = tickets.read(project, remote, bead_id)
    if ticket and ticket.id == ticket_id and ticket.state != "withdrawn":
        return ticket
    raise Refused(
        "ticket_withdrawn",
        f"{bead_id} is no longer this host's to work on.",
        "Dispatch its epic again, on the host that leads it.",
    )


def changing_ticket(project: Project, bead_id: str) -> AbstractContextManager[bool]:
    """Lock the ticket, so that renewing it cannot make this host's landing lose the race."""
    return locked(project.state / Lock.TICKET.of(safe_name(bead_id.lower())))


def _catch_up(project: Project, epic_id: str, tip: str) -> None:
    local = branch_tip(project, epic_branch(epic_id))
    if local != tip and (local is None or is_ancestor(project.root, local, tip)):
        move_epic_branch(project, epic_id, local, tip)
