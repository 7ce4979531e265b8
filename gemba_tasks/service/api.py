"""Prefect's REST API over the standard library, which imports 80 ms faster than httpx."""

import base64
import http.client
import json
import time
from typing import Any
from urllib.parse import urlsplit

from gemba_tasks.core.errors import GembaError, TransientError
from gemba_tasks.service.endpoint import Endpoint

_BUSY_SECONDS = 30


def call_api(endpoint: Endpoint, method: str, path: str, body: object = None) -> Any:
    """Return the JSON answer, or None for 404. It waits out the 503s of a busy server."""
    deadline = time.monotonic() + _BUSY_SECONDS
    while (answer := _request(endpoint, method, path, body))[0] == 503:
        if time.monotonic() > deadline:
            break
        time.sleep(0.05)
    status, content = answer
    if status == 404:
        return None
    if status >= 400:
        raise GembaError(
            "prefect_api",
            f"the Prefect server answered {status}: {content.decode(errors='replace')[:500]}",
            "Check prefect.auth in your settings." if status == 401 else "Run:  gemba doctor",
        )
    return json.loads(content or "null")


def _request(endpoint: Endpoint, method: str, path: str, body: object) -> tuple[int, bytes]:
    address = urlsplit(endpoint.api_url)
    secure = address.scheme == "https"
    kind = http.client.HTTPSConnection if secure else http.client.HTTPConnection
    headers = {"Content-Type": "application/json"}
    if endpoint.auth:
        headers["Authorization"] = f"Basic {base64.b64encode(endpoint.auth.encode()).decode()}"
    connection = kind(address.netloc, timeout=120)
    try:
        content = None if body is None else json.dumps(body, default=str)
        connection.request(method, address.path + path, content, headers)
        response = connection.getresponse()
        return response.status, response.read()
    except (OSError, http.client.HTTPException) as error:
        raise TransientError(
            "service_unreachable",
            f"the Prefect server at {endpoint.api_url} did not answer: {error}.",
            "Try again, or run:  gemba doctor",
        ) from error
    finally:
        connection.close()
