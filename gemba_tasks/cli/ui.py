from gemba_tasks.cli import output
from gemba_tasks.service.lifecycle import ensure_service


def ui() -> None:
    endpoint = ensure_service()
    address = {"url": endpoint.url, "api_url": endpoint.api_url, "auth": endpoint.auth}
    output.show(address, output.facts({"Open": endpoint.url, "Password": endpoint.auth}))
