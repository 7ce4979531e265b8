"""The ACP agents that Gemba has a profile for, and what each needs beside the protocol."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from gemba_tasks.agents.acp.options import Habits
from gemba_tasks.ledger.profile import Profile


@dataclass(frozen=True)
class Abilities:
    forks: bool = False
    resumes: bool = False
    counts_tokens: bool = False


@dataclass(frozen=True)
class Cli:
    name: str = ""
    """Its profile's."""
    args: tuple[str, ...] = ()
    """They make it speak ACP, unless the profile's own hold the first of them."""
    abilities: Abilities | None = None
    """Those of the tested release."""
    login: str = "Log in with the agent's own command."
    habits: Habits = field(default_factory=Habits)
    model_option: str = ""
    mcp_option: str = ""
    """The option that gives it an MCP server, if it takes none over ACP."""
    folders: Callable[[Mapping[str, str]], tuple[Path, ...]] = lambda _: ()
    """Makes and returns those of its login and conversations, given its variables."""
    settings: tuple[str, ...] = ()
    """What it would obey in those folders, the next time that the user runs it unconfined."""
    confined: dict[str, str] = field(default_factory=dict)
    """Its variables in the sandbox, unless the user sets them."""
    unconfined: dict[str, str] = field(default_factory=dict)


def _folder(name: str, variable: str, below: str, given: Mapping[str, str]) -> tuple[Path, ...]:
    """Make a CLI's folder: `name` in the home, unless `variable` moves it."""
    home = Path(given.get("HOME") or Path.home())
    folder = Path(given[variable], below) if given.get(variable) else home / name
    folder.mkdir(parents=True, exist_ok=True)
    return (folder,)


def _opencode_folders(given: Mapping[str, str]) -> tuple[Path, ...]:
    from gemba_tasks.agents.opencode import own_folders

    return own_folders(given)


_GEMINI_SETTINGS = (
    *("settings.json", "trustedFolders.json", ".env"),
    *("agents", "commands", "extensions", "hooks", "policies", "skills"),
)
# By itself it has a model judge each command, guess the next turn and pick memories from the task.
_QWEN_DEFAULTS = {
    "QWEN_CODE_SYSTEM_DEFAULTS_PATH": str(Path(__file__).with_name("qwen-defaults.json"))
}
# By the name of the program.
SHIPPED = {
    "gemini": Cli(
        "gemini",
        ("--acp",),
        Abilities(resumes=True, counts_tokens=True),
        login="Run gemini once and sign in, or set GEMINI_API_KEY.",
        model_option="--model",
        folders=partial(_folder, ".gemini", "GEMINI_CLI_HOME", ".gemini"),
        settings=(*_GEMINI_SETTINGS, "GEMINI.md"),
        # In a folder that it does not trust, it starts no MCP server.
        confined={"GEMINI_CLI_TRUST_WORKSPACE": "true"},
    ),
    "copilot": Cli(
        "copilot",
        ("--acp",),
        Abilities(resumes=True, counts_tokens=True),
        login="Log in:  copilot login\n"
        "The sandbox hides the keychain and gh's login, so there set COPILOT_GITHUB_TOKEN.",
        model_option="--model",
        mcp_option="--additional-mcp-config",
        habits=Habits(usage_is_total=True, says_errors=True),
        folders=partial(_folder, ".copilot", "COPILOT_HOME", ""),
        settings=(
            *("settings.json", "mcp-config.json", "lsp-config.json", "permissions-config.json"),
            *("agents", "extensions", "hooks", "installed-plugins", "instructions", "skills"),
            "copilot-instructions.md",
        ),
    ),
    "qwen": Cli(
        "qwen",
        ("--acp",),
        Abilities(forks=True, resumes=True, counts_tokens=True),
        login="Run qwen once, and choose a provider with /auth.",
        model_option="--model",
        folders=partial(_folder, ".qwen", "QWEN_HOME", ""),
        settings=(*_GEMINI_SETTINGS, "QWEN.md"),
        confined=_QWEN_DEFAULTS,
        unconfined=_QWEN_DEFAULTS,
    ),
    "opencode": Cli(
        "opencode-acp",
        ("acp", "--print-logs", "--log-level=ERROR"),
        Abilities(forks=True, resumes=True),
        login="Log in:  opencode auth login",
        habits=Habits(logged_error=r'"stream error".* session.id=(\S+) small=false.*?error="(.*)"'),
        folders=_opencode_folders,
        # Left to itself it asks for next to nothing.
        unconfined={"OPENCODE_PERMISSION": '{"bash": "ask", "edit": "ask", "webfetch": "ask"}'},
    ),
}


def cli_of(profile: Profile) -> Cli:
    return SHIPPED.get(Path(profile.binary).name, Cli())
