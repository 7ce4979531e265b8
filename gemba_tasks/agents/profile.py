"""One `[[agent]]` of `agents.toml`.

These are plain dataclasses so that reading a session needs no pydantic; `registry` validates.
"""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal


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
class Profile:
    __pydantic_config__: ClassVar[dict[str, Any]] = {"extra": "forbid"}

    name: str
    binary: str
    provider: str = ""
    """Always set once the registry has read the profile."""
    args: list[str] = field(default_factory=list)
    model: str = ""
    env: dict[str, str] = field(default_factory=dict)
    preamble: Literal["claude_md", "first_message", "codex_exec", "stdout_banner"] | None = None
    hooks: Literal["claude_code", "prompt_command", "none"] | None = None
    interaction_mode: Literal["dangerous", "balanced", "cautious"] = "balanced"
    interaction_profile: str = ""
    intra_parallel: bool = False
    max_parallel: int | None = None
    container: Container | None = None

    @property
    def backend(self) -> str:
        return "docker" if self.container else "tmux"

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Profile":
        if box := fields.get("container"):
            mounts = [Mount(**mount) for mount in box["mounts"]]
            fields = fields | {"container": Container(**box | {"mounts": mounts})}
        return cls(**fields)
