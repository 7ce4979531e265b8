"""`GEMBA_HOME`, the folder that holds all of Gemba's state."""

import os
from pathlib import Path


def home() -> Path:
    if chosen := os.environ.get("GEMBA_HOME"):
        return Path(chosen).expanduser().absolute()
    import platformdirs

    return platformdirs.user_state_path("gemba")


def state_folder(*parts: str) -> Path:
    """A folder under `GEMBA_HOME`, made on first use and private to the user."""
    folder = home().joinpath(*parts)
    if not folder.is_dir():
        home().mkdir(mode=0o700, parents=True, exist_ok=True)
        home().joinpath(*parts[:1]).mkdir(mode=0o700, exist_ok=True)
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder
