"""Variables and a seeded home that point each real agent CLI at the scripted model.

repo.env |= claude_env(tmp_path / "claude", model, trusted=repo.path)
"""

import json
import os
import shutil

from tests.support import tools

KEY = "made-up-key"


# For tests of the turn controls, whose turns end with the bead unfinished.
CONVERSATION = {"GEMBA_DISPATCH__NUDGES": "0"}


def claude_env(home, model, trusted=None):
    """`trusted` is the repository whose trust dialog has been answered."""
    projects = {str(trusted): {"hasTrustDialogAccepted": True}} if trusted else {}
    state = {"hasCompletedOnboarding": True, "projects": projects}
    env = _own_home(home, "claude")
    (home / ".claude.json").write_text(json.dumps(state))
    return env | {
        "ANTHROPIC_BASE_URL": model.url,
        "ANTHROPIC_AUTH_TOKEN": KEY,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",
        "DISABLE_AUTOUPDATER": "1",
        "DISABLE_ERROR_REPORTING": "1",
        "DISABLE_TELEMETRY": "1",
    }


def codex_env(home, model):
    env = _own_home(home, "codex", "node")
    (home / ".codex").mkdir(exist_ok=True)
    (home / ".codex/config.toml").write_text(f"""\
model = "scripted"
model_provider = "scripted"
check_for_update_on_startup = false
web_search = "disabled"

[analytics]
enabled = false

[feedback]
enabled = false

[features]
apps = false
daemon_auto_start = false
daemon_updates = false
plugins = false
remote_plugin = false

# Test repositories are in the temporary folder, which the sandbox would otherwise leave open.
[sandbox_workspace_write]
exclude_slash_tmp = true
exclude_tmpdir_env_var = true

[model_providers.scripted]
name = "scripted"
base_url = "{model.url}/v1"
wire_api = "responses"
env_key = "SCRIPTED_MODEL_KEY"
request_max_retries = 0
stream_max_retries = 0
""")
    return env | {"SCRIPTED_MODEL_KEY": KEY}


def opencode_env(home, model):
    provider = {"npm": "@ai-sdk/openai-compatible", "models": {"scripted": {}}}
    provider["options"] = {"baseURL": f"{model.url}/v1", "apiKey": KEY}
    config = {"provider": {"test": provider}, "enabled_providers": ["test"]}
    config |= {"model": "test/scripted", "small_model": "test/scripted"}
    config |= {"autoupdate": False, "share": "disabled"}
    env = _own_home(home, "opencode")
    (home / ".config/opencode").mkdir(parents=True, exist_ok=True)
    (home / ".config/opencode/opencode.json").write_text(json.dumps(config))
    switched_off = ("MODELS_FETCH", "AUTOUPDATE", "LSP_DOWNLOAD", "DEFAULT_PLUGINS", "CLAUDE_CODE")
    env |= {f"OPENCODE_DISABLE_{name}": "1" for name in switched_off}
    return env | {"npm_config_offline": "true"}


def gemini_env(home, model):
    settings = {
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        "privacy": {"usageStatisticsEnabled": False},
        "telemetry": {"enabled": False},
        "security": {"auth": {"selectedType": "gemini-api-key"}},
        "model": {"name": "gemini-2.5-pro"},
    }
    env = _own_home(home, "gemini", "node")
    (home / ".gemini").mkdir()
    (home / ".gemini/settings.json").write_text(json.dumps(settings))
    return env | {"GOOGLE_GEMINI_BASE_URL": model.url, "GEMINI_API_KEY": KEY}


def qwen_env(home, model):
    settings = {
        "general": {"enableAutoUpdate": False},
        "privacy": {"usageStatisticsEnabled": False},
        "telemetry": {"enabled": False},
    }
    env = _own_home(home, "qwen", "node")
    (home / ".qwen").mkdir()
    (home / ".qwen/settings.json").write_text(json.dumps(settings))
    scripted = {"OPENAI_BASE_URL": f"{model.url}/v1", "OPENAI_MODEL": "scripted"}
    return env | scripted | {"OPENAI_API_KEY": KEY}


def copilot_env(home, model):
    return _own_home(home, "copilot", "node") | {
        "COPILOT_PROVIDER_BASE_URL": f"{model.url}/v1",
        "COPILOT_PROVIDER_API_KEY": KEY,
        "COPILOT_MODEL": "scripted",
        "COPILOT_OFFLINE": "true",  # No login, and no telemetry.
        "COPILOT_AUTO_UPDATE": "false",
    }


def _own_home(home, *programs):
    """A home with the tests' git identity, and a PATH that gains only these programs."""
    (home / "bin").mkdir(parents=True)
    for program in programs:
        (home / "bin" / program).symlink_to(tools.require(program))
    shutil.copy(os.path.expanduser("~/.gitconfig"), home)
    return {"HOME": str(home), "PATH": f"{home / 'bin'}{os.pathsep}{os.environ['PATH']}"}
