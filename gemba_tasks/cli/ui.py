import os
import webbrowser

from gemba_tasks.cli import context, desktop, output
from gemba_tasks.service.endpoint import Endpoint
from gemba_tasks.service.lifecycle import ensure_service
from gemba_tasks.service.login import login_file


def ui(session: str | None = None, /, *, no_browser: bool = False) -> None:
    """Open the Prefect UI in a browser, logged in.

    Args:
        session: Open this session's run. A session id, or a bead id for its latest session.
        no_browser: Only print the address and the password.
    """
    run_id = context.session(session).flow_run_id if session else None
    endpoint = ensure_service()
    url = endpoint.run_url(run_id) if run_id else endpoint.url
    address = {"url": url, "api_url": endpoint.api_url, "auth": endpoint.auth}
    # Without a desktop, `webbrowser` would start a text browser, which cannot show the UI.
    has_browser = os.environ.get("BROWSER") or desktop.opener()
    if context.options.json or no_browser or not has_browser or not _open(endpoint, url):
        output.show(address, output.facts({"Open": url, "Password": endpoint.auth}))
    elif desktop.browser_is_snap():
        output.show(address, output.facts({"Opened": url, "Password": endpoint.auth}))
    else:
        output.show(address, f"Opened {url}\nFor the password:  gemba ui --no-browser")


def _open(endpoint: Endpoint, url: str) -> bool:
    from gemba_tasks.core.settings import load_settings

    # A snap cannot read hidden folders, and agents could read the page anywhere that it can.
    logs_in = not load_settings().prefect.api_url and not desktop.browser_is_snap()
    return webbrowser.open(login_file(endpoint, url).as_uri() if logs_in else url)
