"""Settings. Highest first: `GEMBA_*` variables, the project's file, the user's file."""

import os
import pickle
import re
import socket
from datetime import time
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal

import platformdirs
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    ValidationError,
)
from pydantic_settings import (
    BaseSettings,
    EnvSettingsSource,
    InitSettingsSource,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from gemba_tasks.core import caller
from gemba_tasks.core.errors import Refused
from gemba_tasks.core.files import read_toml
from gemba_tasks.core.project import Project
from gemba_tasks.core.validation import Table, checked_domain, plain_keys, problems

# These say where tokens go and who may run code here, so a cloned project cannot set them.
USER_ONLY = ("prefect", "github", "host", "notify")


def _time_of_day(value: object) -> object:
    if value is False or str(value).lower() in ("off", "false"):
        return "off"
    if isinstance(value, str):
        from dateutil.parser import parse

        if ":" not in value and not value.lower().endswith("m"):
            raise ValueError('give a time such as "23:55", or "off"')
        return parse(value).time()
    return value


class Prefect(Table):
    api_url: str | None = None
    """A Prefect server to use instead of Gemba's own."""
    auth: SecretStr | None = None
    """That server's `user:password`."""
    work_pool: str | None = None
    """The work pool whose workers share an epic's beads."""


class Host(Table):
    name: Annotated[str, Field(pattern=r"^[A-Za-z0-9][\w.-]*$")] | None = None
    """This host's name on a shared Prefect server. Default: its network name."""
    max_sessions: PositiveInt = 100
    """How many agents may run at once on this host."""
    projects: list[Path] = Field(default_factory=list)
    """This host's clones of the projects whose epics are spread over the work pool."""
    lease_seconds: Annotated[float, Field(ge=5, le=86400)] = 60
    """A host that is not heard for this long freezes its agents, and at twice this loses them."""
    keep_awake: bool = True
    """Keep this machine from falling asleep while a session is at work or waits for you."""


class Notify(Table):
    desktop: bool = True
    """Show notices on this machine's desktop."""
    urls: list[SecretStr] = Field(default_factory=list)
    """Apprise addresses to send them to, such as a phone's or a chat's."""
    command: str = ""
    """A shell command that gets each as a line of JSON: `event`, `project`, `bead` and `text`."""


class GitHub(Table):
    hosts: dict[str, str] = Field(default_factory=dict)
    """GitHub Enterprise host names, each with its API address."""


class Dispatch(Table):
    agent: str | None = None
    """The agent to use when none is named. Default: the first installed one."""
    limit: PositiveInt = 3
    """How many of an epic's beads run at once."""
    nudges: NonNegativeInt = 1
    """How often an agent that ends its turn without `bead-done` is told to finish. After that its
    committed work is checked. With 0 you are asked instead, which suits a conversation."""
    stall_minutes: PositiveFloat = 15
    """A working agent with no output and no event for this long is flagged as stalled."""


class Worktrees(Table):
    root: Path | None = None
    """Where worktrees go, relative to the main checkout. Default: `../<repo>.worktrees`."""
    setup: str | None = None
    """A shell command that readies each worktree. It runs again there when it, a manifest, a lock
    file or a tracked file that it names has changed."""
    setup_minutes: PositiveFloat = 30
    """The time limit of the setup command."""
    spare: bool = True
    """Make worktrees ahead, for an epic's next beads and in a large repository."""


class Verify(Table):
    command: str | None = None
    """A shell command that must pass before a bead closes."""
    attempts: PositiveInt = 3
    """Tries in all. A failure goes back to the agent."""
    minutes: PositiveFloat = 30
    """The time limit of one try."""


class Review(Table):
    agent: str | None = None
    """A second agent, which must approve each bead's verified work. Default: none."""
    rounds: NonNegativeInt = 2
    """How often its findings go back to the author. After that you are asked."""


class BeadBudget(Table):
    minutes: PositiveFloat = 240
    """Agent time for one bead. Waiting for the operator does not count."""
    turns: PositiveInt | None = None
    """Turns for one bead."""
    tokens: PositiveInt | None = None
    """Tokens for one bead, input and output together."""


class EpicBudget(Table):
    minutes: PositiveFloat = 2880
    """Agent time, summed over an epic's beads."""
    turns: PositiveInt | None = None
    """Turns, summed over an epic's beads."""
    tokens: PositiveInt | None = None
    """Tokens, summed over an epic's beads."""
    attempts: PositiveInt = 100
    """Failed checks, summed over an epic's beads."""


class Budget(Table):
    bead: BeadBudget = BeadBudget()
    epic: EpicBudget = EpicBudget()


class Checkpoints(Table):
    nightly: Annotated[time | Literal["off"], BeforeValidator(_time_of_day)] = time(23, 55)
    """Local time of the nightly checkpoint, or `off`."""
    max_file_mb: PositiveInt = 100
    """Untracked files over this size are skipped, and listed."""
    auto_seconds: NonNegativeInt = 60
    """How often a main checkout that has changed is checkpointed. 0 switches that off."""
    max_store_mb: PositiveInt = 10_000
    """The cap on a project's checkpoint store. Over it, unlabelled checkpoints are dropped."""


class Sandbox(Table):
    enabled: bool = True
    """Confine agents, the setup, the check and git hooks. Only your own settings may set it."""
    write: list[str] = Field(default_factory=list)
    """More folders that they may write."""
    read: list[str] = Field(default_factory=list)
    """Credentials and sockets that are not to be hidden from them."""
    domains: list[Annotated[str, AfterValidator(checked_domain)]] = Field(default_factory=list)
    """More hosts that they may reach: `NAME`, `*.NAME`, `localhost:PORT`, or `*` for all."""
    env: list[str] = Field(default_factory=list)
    """Variables with tokens that are not to be withheld from them."""


class Readiness(Table):
    seconds: PositiveFloat = 15
    """How long to wait for remotes and forges."""


class Follow(Table):
    rounds: PositiveInt = 5
    """How often `publish --follow` gives a pull request to an agent. After that you are told."""
    seconds: Annotated[float, Field(ge=0.1, le=3600)] = 60
    """The time between two looks at the pull request."""


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="GEMBA_", env_nested_delimiter="__", frozen=True)

    prefect: Prefect = Prefect()
    host: Host = Host()
    github: GitHub = GitHub()
    notify: Notify = Notify()
    dispatch: Dispatch = Dispatch()
    worktrees: Worktrees = Worktrees()
    verify: Verify = Verify()
    sandbox: Sandbox = Sandbox()
    review: Review = Review()
    budget: Budget = Budget()
    checkpoints: Checkpoints = Checkpoints()
    readiness: Readiness = Readiness()
    follow: Follow = Follow()

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        assert isinstance(env_settings, EnvSettingsSource)
        assert isinstance(init_settings, InitSettingsSource)
        env_settings.env_vars = _variables()
        files = init_settings.init_kwargs["files"]
        return env_settings, *(InitSettingsSource(settings_cls, file) for file in files)


def _variables() -> dict[str, str]:
    given = caller.environment() | {"GEMBA_PREFECT__AUTH": os.getenv("GEMBA_PREFECT__AUTH", "")}
    lowered = ((name.lower(), value) for name, value in given.items() if value)
    return {name: value for name, value in lowered if name.startswith("gemba_")}


def user_config_path() -> Path:
    chosen = caller.environment().get("XDG_CONFIG_HOME")
    return (Path(chosen) if chosen else platformdirs.user_config_path()) / "gemba" / "config.toml"


def host_name() -> str:
    return load_settings().host.name or re.sub(r"[^\w.-]", "-", socket.gethostname())


def deployment_name() -> str:
    """Name this host's deployments, as in `dispatch/local`."""
    return host_name() if load_settings().prefect.api_url else "local"


def project_config_path(project: Project) -> Path:
    return project.config / "config.toml"


def load_settings(project: Project | None = None) -> Settings:
    """Read the settings afresh. A project's file is always the main checkout's."""
    paths = [*([project_config_path(project)] if project else []), user_config_path()]
    where = ", ".join([*(str(path) for path in paths if path.exists()), "GEMBA_* variables"])
    try:
        files = [_plain_sections(read_toml(path)) for path in paths]
        if project and (forbidden := [name for name in USER_ONLY if name in files[0]]):
            raise Refused(
                "user_only_setting",
                f"{paths[0]} sets [{forbidden[0]}], which only the user's own settings may.",
                f"Move that table to {user_config_path()}",
            )
        if project and "enabled" in _sandbox_table(files[0]):
            raise Refused(
                "user_only_setting",
                f"{paths[0]} sets sandbox.enabled, which only the user's own settings may.",
                f"Move it to {user_config_path()}\n"
                "Or switch it off for one agent: sandbox = false in .gemba/agents.toml",
            )
        return _validated(pickle.dumps((files, _variables())))
    except (ValueError, SettingsError) as error:
        found = problems(error, Settings) if isinstance(error, ValidationError) else [str(error)]
        raise Refused(
            "bad_settings", "\n  ".join(["the settings are wrong:", *found]), f"Look in: {where}"
        ) from error


@lru_cache(maxsize=64)
def _validated(inputs: bytes) -> Settings:
    """Validate each state of the files and variables once, since every step asks for them."""
    files, _ = pickle.loads(inputs)
    return _with_all_grants(settings_from(files), files)


def settings_from(files: list[dict[str, Any]]) -> Settings:
    """The variables, then what these files hold, highest first."""
    return Settings(files=files)  # type: ignore[call-arg]


def _sandbox_table(file: dict[str, Any]) -> dict[str, Any]:
    return table if isinstance(table := file.get("sandbox"), dict) else {}


def _with_all_grants(settings: Settings, files: list[dict[str, Any]]) -> Settings:
    """Join the sandbox's lists, so that the project's add to the user's."""
    tables = [settings.sandbox, *(Sandbox(**_sandbox_table(file)) for file in files)]
    joined = {
        name: list(dict.fromkeys(item for table in tables for item in getattr(table, name)))
        for name in ("write", "read", "domains", "env")
    }
    return settings.model_copy(update={"sandbox": settings.sandbox.model_copy(update=joined)})


def _plain_sections(table: dict[str, Any]) -> dict[str, Any]:
    """Normalise keys before files are merged, so that precedence holds across spellings."""
    return {
        key: _plain_sections(value) if isinstance(value, dict) and key != "hosts" else value
        for key, value in plain_keys(table).items()
    }
