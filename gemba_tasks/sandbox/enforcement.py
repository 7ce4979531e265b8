"""What is enforced for an agent on this machine, and the policy of a session or a folder."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gemba_tasks.core import caller
from gemba_tasks.core.errors import Refused
from gemba_tasks.core.files import write_atomically
from gemba_tasks.core.project import Project
from gemba_tasks.ledger.profile import Grants, Profile
from gemba_tasks.ledger.sessions import Session

if TYPE_CHECKING:
    from gemba_tasks.core.settings import Sandbox, Settings
    from gemba_tasks.sandbox.policy import Policy

OWN_SANDBOX = {"claude": "Claude Code", "codex": "Codex"}
# ACP lets an agent ask for permission, but does not make it.
KNOWN_TO_ASK = ("gemini", "copilot", "qwen", "opencode")
_RECORD_VERSION = 1


@dataclass(frozen=True)
class Enforcement:
    program: str | None = None
    """The sandbox around the setup, the check and git's hooks."""
    confines_agent: bool = False
    cause: str = ""
    """Why something is not confined."""
    fix: str = ""
    """Empty if that is the user's choice."""
    write: tuple[str, ...] = ()
    read: tuple[str, ...] = ()
    domains: tuple[str, ...] = ()

    def require_for(self, profile: Profile) -> None:
        """Refuse an agent that would be both unconfined and unprompted, unless the user said so."""
        if self.fix and not _asks(profile):
            raise Refused(
                "no_sandbox",
                f'"{profile.name}" runs commands unasked, and has no sandbox here: {self.cause}',
                f"{self.fix}\nOr run it unconfined: sandbox = false in .gemba/agents.toml",
            )

    def as_json(self, profile: Profile) -> dict[str, Any]:
        name = self.program and ("bubblewrap" if self.program.endswith("bwrap") else "Seatbelt")
        agent = OWN_SANDBOX.get(profile.provider, name) if self.confines_agent else None
        if profile.container:
            name = agent = "Docker"
        return {
            "agent": agent,
            "commands": name,
            "write": self.write,
            "read": self.read,
            "domains": self.domains,
            "fix": self.fix or None,
            "summary": self._summary(profile, agent, name),
        }

    def _summary(self, profile: Profile, agent: str | None, name: str | None) -> list[str]:
        if profile.container:
            return [f"The container holds everything. Network: {profile.container.network}."]
        if not self.fix and not name:
            return [f"None: {self.cause}"]
        commands = f"{name} confines" if name else "Nothing confines"
        commands += " the setup, the check and git hooks."
        if not agent:
            instead = "It asks before it acts" if _asks(profile) else "Dispatch refuses it"
            return [f"None for the agent: {self.cause}", f"{instead}. {commands}", self.fix]
        hosts = ", ".join(("package registries", *self.domains))
        network = "unlimited" if "*" in self.domains else f"loopback, {hosts}"
        if profile.provider in OWN_SANDBOX:
            held = f"{agent}'s own confines its commands, but not its hooks or MCP servers."
        else:
            held = f"{name} confines the whole agent."
            network = f"unlimited for the agent; for the check, {network}"
        own = "its worktree, branch, spool, temporary folder and the project's cache"
        revealed = f", but for {', '.join(self.read)}" if self.read else ""
        return [
            f"{held} {commands}",
            f"Writes: {', '.join((own, *self.write))}.",
            f"Hidden: credentials, Gemba's state and outside sockets{revealed}.",
            f"Network: {network}.",
        ]


def enforcement_for(profile: Profile | None, settings: Settings) -> Enforcement:
    """Find out what would be enforced for the caller. With no profile, for commands alone."""
    from gemba_tasks.sandbox import machine

    if profile and profile.container:
        return Enforcement()
    if not settings.sandbox.enabled:
        return Enforcement(cause="sandbox.enabled is false in your settings.")
    if profile and not profile.sandbox.enabled:
        return Enforcement(cause="its profile switches the sandbox off.")
    grants: list[Sandbox | Grants] = [settings.sandbox, *([profile.sandbox] if profile else ())]
    found = Enforcement(
        write=tuple(name for each in grants for name in each.write),
        read=tuple(name for each in grants for name in each.read),
        domains=tuple(name for each in grants for name in each.domains),
    )
    try:
        program = machine.sandbox_program()
        found = replace(found, program=program)
        if profile and profile.provider in OWN_SANDBOX:
            machine.require_own_sandbox(profile.provider, program)
    except Refused as error:
        return replace(found, cause=error.message, fix=error.fix)
    return replace(found, confines_agent=True)


def recorded_enforcement(session: Session) -> Enforcement | None:
    """Return what was last enforced in a session, or None before anything has run in it."""
    with suppress(FileNotFoundError):
        fields = json.loads((session.folder / "sandbox.json").read_text())
        if fields.pop("version") == _RECORD_VERSION:
            lists = {name: tuple(fields[name]) for name in ("write", "read", "domains")}
            return Enforcement(**fields | lists)
    return None


def session_policy(session: Session, folder: Path | None = None) -> Policy | None:
    """Return the policy for the session's commands, or None if they are not confined.

    `folder` is another checkout to run in. The worktree and the branch are then read-only.
    """
    from gemba_tasks.ledger.session_settings import session_settings
    from gemba_tasks.sandbox.policy import policy_for

    if session.profile.container:
        return None
    session.folder.mkdir(parents=True, exist_ok=True)
    with caller.acting_for(session.caller_environment() or caller.environment()):
        settings = session_settings(session)
        if not (program := _enforce(session, settings).program):
            return None
        place = (folder or session.worktree, temporary_folder(session))
        branch = session.branch if place[0] == session.worktree else None
        policy = policy_for(
            session.project,
            settings,
            *place,
            program=program,
            profile=session.profile,
            branch=branch,
        )
    return policy.reading(session.kit)


def agent_policy(session: Session) -> Policy | None:
    """Return the policy for the session's agent, or None if it is not confined."""
    policy = session_policy(session)
    enforced = recorded_enforcement(session)
    if not (policy and enforced and enforced.confines_agent):
        return None
    return (policy if session.role == "author" else policy.read_only()).writing(session.spool)


def folder_policy(project: Project, folder: Path) -> Policy | None:
    """Return the caller's policy for commands in a folder that has no session, if there is one."""
    from gemba_tasks.core.settings import load_settings
    from gemba_tasks.sandbox.policy import policy_for

    settings = load_settings(project)
    if not (program := enforcement_for(None, settings).program):
        return None
    return policy_for(project, settings, folder, project.state / "tmp", program=program)


def temporary_folder(session: Session) -> Path:
    return session.folder / "tmp"


def _enforce(session: Session, settings: Settings) -> Enforcement:
    """Decide afresh and record it. A sandbox that breaks at night must fail, not fall away."""
    before, now = recorded_enforcement(session), enforcement_for(session.profile, settings)
    if before and now.fix and (before.confines_agent or (before.program and not now.program)):
        return before
    if now != before:
        record = json.dumps({"version": _RECORD_VERSION, **asdict(now)})
        write_atomically(session.folder / "sandbox.json", record.encode())
    return now


def _asks(profile: Profile) -> bool:
    """Say whether a person decides on its commands where there is no sandbox."""
    if profile.provider == "acp":
        return Path(profile.binary).name in KNOWN_TO_ASK
    return profile.provider in (*OWN_SANDBOX, "shell")
