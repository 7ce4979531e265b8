"""Checks of the agents: their programs, logins, sandboxes and the MCP server."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from gemba_tasks.agents.providers import provider_named
from gemba_tasks.backends.registry import backend_named
from gemba_tasks.core import caller
from gemba_tasks.core.errors import GembaError
from gemba_tasks.core.project import Project
from gemba_tasks.core.settings import load_settings
from gemba_tasks.core.text import one_line
from gemba_tasks.doctor.findings import Finding, failed
from gemba_tasks.doctor.logins import LOGINS
from gemba_tasks.doctor.probes import SECONDS
from gemba_tasks.ledger.profile import Profile
from gemba_tasks.sandbox.enforcement import enforcement_for
from gemba_tasks.sessions.agent_files import MCP_SERVER

INSTALL = (
    "Claude Code:  npm install -g @anthropic-ai/claude-code\n"
    "Codex:        npm install -g @openai/codex\n"
    "OpenCode:     npm install -g opencode-ai\n"
    "Gemini CLI:   npm install -g @google/gemini-cli\n"
    "Copilot CLI:  npm install -g @github/copilot\n"
    "Qwen Code:    npm install -g @qwen-code/qwen-code"
)
_TOOLS = {"report_state", "ask_question", "raise_blocker", "emit_skill_output"}


def check_agent(
    profile: Profile, wanted: bool, project: Project | None = None
) -> Iterator[Finding]:
    """Check one agent. One that is not `wanted` is built in, and the user may never use it."""
    for finding in _check_agent(profile, project):
        if finding.state == "problem" and not wanted:
            finding = replace(finding, state="warning")
            if finding.check == "agent":
                finding = replace(finding, state="none", detail="not installed", fix="")
        yield replace(finding, subject=profile.name)


def _check_agent(profile: Profile, project: Project | None) -> Iterator[Finding]:
    provider = provider_named(profile.provider)
    try:
        program, traits = provider.program(profile), provider.traits(profile)
        if profile.container and not _has_image(profile.container.image):
            # The backend's own check would pull it.
            message = f"the image {profile.container.image} is not here; dispatch will pull it."
            yield Finding("docker", "warning", message, f"docker pull {profile.container.image}")
            return
        backend_named(profile.backend).check(profile, program)
    except GembaError as error:
        # These have lines of their own, and must not hide a missing program.
        if error.code not in ("tmux_missing", "no_sandbox") or profile.container:
            yield failed("docker" if error.code.startswith("docker") else "agent", error)
            return
    with caller.acting_for(caller.environment() | profile.env):
        path = caller.which(program)
    if profile.container:
        yield Finding("docker", "ok", f"{profile.container.image} starts, and has git")
    elif not path:
        yield Finding("agent", "problem", f"{program} is not on PATH.", "Install it.")
        return
    else:
        yield Finding("agent", "ok", f"{traits.fidelity}, {path}")
        yield _check_sandbox(profile)
    if profile.provider in LOGINS and not traits.mcp:
        fix = "gemba-state and gemba-ask do the same. For MCP, run it outside a container."
        yield Finding("mcp", "warning", "this agent gets no MCP server.", fix)
    if profile.provider in LOGINS and path and not profile.container:
        yield Finding("login", *LOGINS[profile.provider](path, profile))
    if profile.provider == "acp":
        from gemba_tasks.doctor.handshake import check_handshake

        yield from check_handshake(profile, project)


def _check_sandbox(profile: Profile) -> Finding:
    """Try the sandbox that would hold this agent."""
    enforced = enforcement_for(profile, load_settings())
    shown = enforced.as_json(profile)
    if enforced.confines_agent:
        tried = f"{shown['commands']} allowed a write inside, and stopped one outside"
        own = shown["agent"] != shown["commands"]
        return Finding("sandbox", "ok", f"{shown['agent']}'s own; {tried}" if own else tried)
    if not enforced.fix:
        return Finding("sandbox", "warning", f"unconfined, since {enforced.cause}")
    return Finding("sandbox", "problem", " ".join(shown["summary"][:2]), enforced.fix)


def _has_image(image: str) -> bool:
    from docker.errors import ImageNotFound

    from gemba_tasks.backends.docker.engine import connected, engine_address

    with connected(engine_address()) as api:
        try:
            return bool(api.inspect_image(image))  # type: ignore[no-untyped-call]
        except ImageNotFound:
            return False


def check_mcp(command: Sequence[str] = ()) -> Iterator[Finding]:
    """Start the server as a session does, and ask it for its tools."""
    fix = "Reinstall Gemba with its dependencies. Until then, gemba-state and gemba-ask work."
    program, *args = command or MCP_SERVER
    try:
        missing = _TOOLS - _tools_of(program, args)
    except Exception as error:  # Whatever the SDK raises, the server is of no use.
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        cause = one_line(str(error) or type(error).__name__, 200)
        yield Finding("mcp", "problem", f"the gemba MCP server does not start: {cause}", fix)
        return
    if missing:
        yield Finding("mcp", "problem", f"the server lacks {', '.join(sorted(missing))}.", fix)
    else:
        yield Finding("mcp", "ok", "the gemba server starts and has its tools")


def _tools_of(program: str, args: list[str]) -> set[str]:
    import asyncio

    from mcp import Client, StdioServerParameters

    async def ask() -> set[str]:
        async with Client(StdioServerParameters(command=program, args=args)) as client:
            return {tool.name for tool in (await client.list_tools()).tools}

    return asyncio.run(asyncio.wait_for(ask(), SECONDS))
