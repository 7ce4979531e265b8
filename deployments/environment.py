"""How Prefect is configured for the service. The user's own Prefect profile plays no part."""

import os
import secrets

from gemba_tasks.core.files import write_atomically
from gemba_tasks.core.settings import Settings
from gemba_tasks.service.endpoint import service_file

QUIET = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
}


def prefect_environment(settings: Settings, port: int | None) -> dict[str, str]:
    """The variables that aim Prefect at the service's server or, with no port, at the settings'."""
    variables = {
        name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")
    }
    home = service_file("prefect")
    variables |= QUIET | {
        "PREFECT_HOME": str(home),
        "PREFECT_PROFILES_PATH": str(home / "profiles.toml"),
        "PREFECT_SERVER_EPHEMERAL_ENABLED": "false",
        "PREFECT_LOGGING_COLORS": "false",
        # Runs log to the server; the service's own log is for what goes wrong around them.
        "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL",
        "PREFECT_LOGGING_TO_API_BATCH_INTERVAL": "0.5",
    }
    if port is None:
        auth = settings.prefect.auth
        variables |= {"PREFECT_API_AUTH_STRING": auth.get_secret_value()} if auth else {}
        return variables | {"PREFECT_API_URL": str(settings.prefect.api_url).rstrip("/")}
    origin, auth_string = f"http://127.0.0.1:{port}", _password()
    direct = ",".join(filter(None, [os.getenv("no_proxy") or os.getenv("NO_PROXY"), "127.0.0.1"]))
    return variables | {
        "NO_PROXY": direct,
        "no_proxy": direct,
        "PREFECT_API_URL": f"{origin}/api",
        "PREFECT_API_AUTH_STRING": auth_string,
        "PREFECT_SERVER_API_AUTH_STRING": auth_string,
        "PREFECT_SERVER_API_CORS_ALLOWED_ORIGINS": origin,
        # Finished runs go after Prefect's 90 days, and events after its 7.
        "PREFECT_SERVER_SERVICES_DB_VACUUM_ENABLED": "events,flow_runs",
        # By default each change of a task's state is a transaction of its own.
        "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "200",
        "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
        "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_BATCH_SIZE": "200",
        "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_FLUSH_INTERVAL": "1",
        "PREFECT_SERVER_UI_API_URL": f"{origin}/api",
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(home / "ui"),
        "PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE": (
            "prefect.server.concurrency.lease_storage.filesystem"
        ),
    }


def _password() -> str:
    """The server's password. It is kept, so that a browser stays logged in across restarts."""
    path = service_file("auth")
    if not path.exists():
        write_atomically(path, f"gemba:{secrets.token_urlsafe(24)}".encode(), sync=True)
    return path.read_text()
