"""One `[[agent]]` of `agents.toml`.

These are plain dataclasses so that reading a session needs no pydantic; `registry` validates.
"""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from gemba_tasks.ledger.database import build


@dataclass(frozen=True)
class Mount:
    __pydantic_config__: ClassVar[dict[str, Any]] = {"extra": "forbid"}

    dst: str
    src: str | None = None
    mode: Literal["rw", "ro", "tmpfs"] = "rw"
    size: str | None = None


@dataclass(frozen=True)
class Container:
    __pydantic_config__: ClassVar[dict[str, Any]] = {"extra": "forbid"}

    image: str
    cwd: str = "/work"
    cpus: float | None = None
    memory: str = "4g"
    pids_limit: int = 512
    mounts: list[Mount] = field(default_factory=list)
    secrets: list[str] = field(default_factory=list)
    pass_env: list[str] = field(default_factory=list)
    """Names of the caller's variables that go in, beside the profile's `env`."""
    network: str = "none"
    unsafe: bool = False
    read_only_rootfs: bool = True
    surface_mode: Literal["additive", "exclusive"] = "additive"


@dataclass(frozen=True)
class Grants:
    """One agent's additions to the settings of the same names under `[sandbox]`."""

    __pydantic_config__: ClassVar[dict[str, Any]] = {"extra": "forbid"}

    enabled: bool = True
    write: list[str] = field(default_factory=list)
    read: list[str] = field(default_factory=list)
    domains: list[str] = field(default_factory=list)
    env: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Profile:
    __pydantic_config__: ClassVar[dict[str, Any]] = {"extra": "forbid"}

    name: str
    """What `--agent` and the label `agent:NAME` call it. It must be unique."""
    binary: str
    """The program. `gemba-codex-driver` means Codex under Gemba's driver."""
    provider: str = ""
    """`claude`, `codex`, [`acp`](acp.md), `opencode`, `shell` or `generic`.
    Default: from `binary` and `hooks`, which never give `acp`."""
    args: list[str] = field(default_factory=list)
    """Its arguments. `{{prompt}}` stands for the task, and `{{prompt_file}}` for a file of it."""
    model: str = ""
    """The model that it is to use. For a `generic` CLI it is only a label."""
    env: dict[str, str] = field(default_factory=dict)
    """Variables to set, beside those of the command that dispatched it."""
    preamble: Literal["claude_md", "first_message", "codex_exec", "stdout_banner"] | None = None
    """How the task arrives. `first_message` types it, and so allows `send` to any CLI;
    `stdout_banner` shows it. `claude_md` and `codex_exec` mean those agents' usual way."""
    hooks: Literal["claude_code", "prompt_command", "none"] | None = None
    """With `prompt_command`, a shell reports each command and its exit status."""
    interaction_mode: Literal["dangerous", "balanced", "cautious"] = "balanced"
    """`dangerous`: it may not ask. `balanced`: a blocker stops it, and a question does not.
    `cautious`: both stop it."""
    interaction_profile: str = ""
    """A Markdown file whose `## MODE` section joins the prompt.
    Default: `.gemba/interaction_profile.md`."""
    intra_parallel: bool = False
    """Accepted, with no effect: each bead always has its own pane and worktree."""
    max_parallel: int | None = None
    """How many sessions of it may run at once. Default: no limit of its own."""
    fallback: list[str] = field(default_factory=list)
    """The agents that [take a bead over](fallback.md), in order, when this one is at a usage
    limit, has no credit or has used its last attempt."""
    sandbox: Grants = field(default_factory=Grants)
    """`false` runs it, and its setup and check, unconfined. A table adds to
    [the sandbox's](sandbox.md#allowing-more) `write`, `read`, `domains` and `env`."""
    container: Container | None = None
    """Run it in Docker. See [the keys](docker.md#keys-of-agentcontainer)."""

    @property
    def backend(self) -> str:
        return "docker" if self.container else "tmux"

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Profile:
        if box := fields.get("container"):
            mounts = [build(Mount, mount) for mount in box["mounts"]]
            fields = fields | {"container": build(Container, box, mounts=mounts)}
        return build(cls, fields, sandbox=build(Grants, fields.get("sandbox", {})))


Fidelity = Literal["Integrated", "Managed", "Invoked"]


@dataclass(frozen=True)
class Traits:
    """What a profile can observe and do. It is derived, never declared."""

    fidelity: Fidelity
    hooks: str
    """`claude_code`, `prompt_command`, `driver` or `none`."""
    mcp: bool
    lacks: dict[str, str] = field(default_factory=dict)
    """Capabilities that it lacks, each with a reason that can follow '"NAME" ...'."""
    limitations: list[str] = field(default_factory=list)
    observes_turns: bool = False
    """It emits `turn_started` and `turn_ended`. Otherwise each start or send is one turn."""
    runs_to_exit: bool = False
    """It exits when it is through, so Gemba waits for that even after `bead-done`."""
    reports_tokens: bool = False
