"""What Gemba adds to Prefect's UI: a page that logs in, and a policy that fetches nothing."""

from starlette.applications import Starlette
from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import HTMLResponse
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from gemba_tasks.service.login import LOGIN_PATH

# Artifacts are Markdown, whose images a browser would fetch from anywhere.
_POLICY = "img-src 'self' data: blob:; media-src 'self'; frame-src 'none'; frame-ancestors 'none'"
# A fragment is never sent to a server. The UI keeps its credential under this key.
_LOGIN = """\
<!doctype html><meta charset="utf-8"><title>Gemba</title>
<script type="module">
const given = new URLSearchParams(location.hash.slice(1));
history.replaceState(null, "", location.pathname);
const key = given.get("key"), next = given.get("next") ?? "";
const answer = await fetch("/api/admin/version", {headers: {Authorization: `Basic ${key}`}});
if (answer.ok) localStorage.setItem("prefect-password", key);
location.replace(next.startsWith("/v2/") ? next : "/v2/");
</script>
"""


def with_pages(app: Starlette) -> ASGIApp:
    app.router.routes.insert(0, Route(LOGIN_PATH, _login))

    async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_policy(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message)["Content-Security-Policy"] = _POLICY
            await send(message)

        is_page = scope["type"] == "http" and not scope["path"].startswith("/api/")
        await app(scope, receive, send_with_policy if is_page else send)

    return guarded


async def _login(request: Request) -> HTMLResponse:
    return HTMLResponse(_LOGIN, headers={"Cache-Control": "no-store"})
