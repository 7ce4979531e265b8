"""GitHub on loopback, over real bare repositories.

Every request body and every reply is checked against GitHub's published OpenAPI description.
"""

import hashlib
import json
import re
import subprocess
import threading
from dataclasses import dataclass, field
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from jsonschema import Draft4Validator

from tests.support import tools

DESCRIPTION = tools.TOOLS / "openapi/node_modules/@octokit/openapi/generated/api.github.com.json"
HOST = "github.test"
TOKEN = "ghp_madeUpForTests0123456789"
_REPO = "/repos/{owner}/{repo}"
_ROUTES = {
    ("GET", _REPO): "_get_repo",
    ("GET", _REPO + "/pulls"): "_list_pulls",
    ("POST", _REPO + "/pulls"): "_create_pull",
    ("GET", _REPO + "/pulls/{pull_number}"): "_get_pull",
    ("PATCH", _REPO + "/pulls/{pull_number}"): "_edit_pull",
    ("GET", _REPO + "/pulls/{pull_number}/reviews"): "_list_reviews",
    ("GET", _REPO + "/pulls/{pull_number}/comments"): "_list_comments",
    ("GET", _REPO + "/collaborators/{username}/permission"): "_get_permission",
    ("GET", _REPO + "/issues/{issue_number}"): "_get_issue",
    ("GET", _REPO + "/check-runs/{check_run_id}/annotations"): "_list_annotations",
    ("GET", _REPO + "/actions/jobs/{job_id}/logs"): "_get_job_log",
    ("GET", _REPO + "/commits/{ref}/check-runs"): "_list_check_runs",
    ("GET", _REPO + "/commits/{ref}/status"): "_get_status",
}


@cache
def description():
    if not DESCRIPTION.exists():
        tools.missing("@octokit/openapi")
    return json.loads(DESCRIPTION.read_bytes(), object_hook=_as_json_schema)


def _as_json_schema(node):
    """OpenAPI 3.0 says `nullable` where JSON Schema has a null type."""
    if node.get("nullable") is True:
        if "type" in node:
            node["type"] = [node["type"], "null"]
        if "enum" in node:
            node["enum"] = [*node["enum"], None]
        if "anyOf" in node:
            node["anyOf"] = [*node["anyOf"], {"type": "null"}]
    return node


def _resolved(node):
    while "$ref" in node:
        steps, node = node["$ref"].split("/")[1:], description()
        for step in steps:
            node = node[step]
    return node


def _least(schema):
    """The smallest value that a schema allows."""
    schema = _resolved(schema)
    choices = schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf") or [schema]
    schema = _resolved(choices[0])
    if schema.get("nullable"):
        return None
    if "enum" in schema:
        return schema["enum"][0]
    if schema["type"] == "object":
        return {name: _least(schema["properties"][name]) for name in schema.get("required", [])}
    if schema.get("format") == "date-time":
        return "2030-01-01T00:00:00Z"
    return {"string": "", "integer": 0, "boolean": False, "array": []}[schema["type"]]


@cache
def _blank(name):
    return _least(description()["components"]["schemas"][name] | {"nullable": False} | _OBJECT)


_OBJECT = {"type": "object"}


def _violations(schema, value):
    validator = Draft4Validator(schema | {"components": description()["components"]})
    return [f"{error.json_path}: {error.message[:200]}" for error in validator.iter_errors(value)]


def _user(login):
    return _blank("simple-user") | {"login": login}


def error(message, **more):
    return {"message": message, "documentation_url": "https://docs.github.com/rest", **more}


@dataclass
class Fault:
    """Replaces the reply to the next `times` requests whose "METHOD path" matches."""

    pattern: str
    status: int | None = None
    """None closes the connection with no reply."""
    message: str = "Server Error"
    headers: dict = field(default_factory=dict)
    times: int = 1
    after_acting: bool = False
    hang: bool = False


class GitHub:
    def __init__(self, folder):
        description()
        self.folder = folder
        self.token = TOKEN
        self.scopes = "repo, workflow"
        self.repos, self.pulls, self.faults = {}, [], []
        self.check_runs, self.statuses = {}, {}
        self.permissions, self.issues = {}, {}
        self.unchanged, self.log_tokens, self.log_faults = 0, [], 0
        self._runs = []
        self.requests, self.tokens_seen, self.violations = [], set(), []
        self.before_reply = lambda request: None
        self.validating = True
        self._lock, self._closing = threading.Lock(), threading.Event()
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.github = self
        self.api = f"http://127.0.0.1:{self._server.server_port}/api/v3"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()
        assert not self.violations, self.violations

    @property
    def environment(self):
        hosts = json.dumps({HOST: self.api})
        patient = {"GEMBA_READINESS__SECONDS": "120"}
        return {"GEMBA_GITHUB__HOSTS": hosts, "GH_ENTERPRISE_TOKEN": self.token} | patient

    def host(self, repo, name="acme/app", remote="origin", url=None, parent=None, **facts):
        """Make a repository with `repo`'s main branch, and add it to `repo` as a remote."""
        bare = self.bare(name)
        subprocess.run(["git", "init", "-q", "--bare", "-b", "main", bare], check=True)
        url = url or f"https://{HOST}/{name}.git"
        repo.git("remote", "add", remote, url)
        repo.git("config", f"url.{bare}.insteadOf", url)
        repo.git("push", "-q", "-u", remote, "main")
        repo.env |= self.environment
        role = {"admin": False, "pull": True, "push": True}
        self.repos[name] = {"private": True, "permissions": role, "parent": parent, **facts}

    def bare(self, name):
        return self.folder / f"{name}.git"

    def commit_at(self, name, branch):
        command = ["git", "-C", self.bare(name), "rev-parse", "-q", "--verify", branch]
        return subprocess.run(command, capture_output=True, text=True).stdout.strip() or None

    def add_pull(self, branch, repo="acme/app", source=None, **facts):
        pull = {"number": len(self.pulls) + 1, "repo": repo, "source": source or repo}
        pull |= {"branch": branch, "base": "main", "title": "A change", "body": None}
        pull |= {"state": "open", "draft": False, "merged_at": None, "reviews": []}
        pull |= {"comments": []}
        pull |= {"mergeable": [True], "mergeable_state": "clean"} | facts
        pull.setdefault("sha", self.commit_at(pull["source"], branch))
        self.pulls.append(pull)
        return pull

    def add_run(self, commit, name, conclusion, log=None, annotations=(), **facts):
        """Add a check run. With a `log` it is a job of GitHub Actions."""
        app = _blank("nullable-integration") | {"slug": "github-actions" if log else "other-ci"}
        run = {"id": len(self._runs) + 1, "app": app} | facts
        self._runs.append((log, annotations))
        self.check_runs.setdefault(commit, []).append((name, conclusion, run))

    def add_review(self, pull, login, state, body="", on_lines=()):
        """Add a review. Each of `on_lines` is a path, a line and a text."""
        pull["reviews"].append((login, state, {"body": body}))
        for path, line, text in on_lines:
            comment = {"path": path, "line": line, "original_line": line, "body": text}
            comment |= {"pull_request_review_id": len(pull["reviews"]), "user": _user(login)}
            pull["comments"].append(comment | {"diff_hunk": "@@ -0,0 +1 @@\n+hello"})

    def fail(self, *args, **options):
        self.faults.append(Fault(*args, **options))

    def count(self, pattern):
        return sum(bool(re.search(pattern, request)) for request in self.requests)

    def answer(self, method, target, token, sent, etag=None):
        """The status, headers and body of the reply, or None for no reply."""
        url = urlsplit(target)
        if url.path.startswith("/storage/"):
            return self._stored_log(int(url.path.rpartition("/")[2]), token)
        path = url.path.removeprefix("/api/v3")
        request = f"{method} {path}"
        with self._lock:
            self.requests.append(request)
            self.tokens_seen.add(token)
            fault = next(
                (f for f in self.faults if f.times and re.search(f.pattern, request)), None
            )
            if fault:
                fault.times -= 1
        self.before_reply(request)
        template, values = self._route(method, path)
        operation = description()["paths"][template][method.lower()]
        if sent is not None:
            self._check(request, operation["requestBody"], sent)
        status, body, headers = self._reply(method, template, values, url, token, sent, fault)
        if fault and fault.hang:
            self._closing.wait()
        if fault and fault.status is None:
            return None
        if fault:
            status, body, headers = fault.status, error(fault.message), fault.headers
        general = {"$ref": "#/components/responses/internal_error"}
        if status != 302:
            self._check(request, operation["responses"].get(str(status), general), body)
        if (method, status) == ("GET", 200):
            headers |= {"ETag": f'W/"{hashlib.sha256(json.dumps(body).encode()).hexdigest()}"'}
            if headers["ETag"] == etag:
                self.unchanged += 1
                status, body = 304, b""
        scopes = {} if self.scopes is None else {"X-OAuth-Scopes": self.scopes}
        return status, scopes | headers, body

    def _route(self, method, path):
        for verb, template in _ROUTES:
            found = re.fullmatch(re.sub(r"{\w+}", "([^/]+)", template), path)
            if verb == method and found:
                return template, found.groups()
        self.violations.append(f"{method} {path} is not scripted")
        raise LookupError(path)

    def _reply(self, method, template, values, url, token, sent, fault):
        name = next((n for n in self.repos if n.lower() == "/".join(values[:2]).lower()), None)
        if not token and name and self.repos[name]["private"]:
            return 404, error("Not Found"), {}
        if token not in ("", self.token):
            return 401, error("Bad credentials"), {}
        if not name or (fault and not fault.after_acting):
            return 404, error("Not Found"), {}
        with self._lock:
            handler = getattr(self, _ROUTES[method, template])
            status, body, *headers = handler(name, *values[2:], url if sent is None else sent)
        return status, body, headers[0] if headers else {}

    def _check(self, request, part, value):
        if self.validating:
            schema = _resolved(part)["content"]["application/json"]["schema"]
            schema = {"allOf": [schema]}
            self.violations += [f"{request}: {each}" for each in _violations(schema, value)]

    def _page(self, items, url):
        query = dict(parse_qsl(url.query))
        size, page = min(int(query.get("per_page", 30)), 100), int(query.get("page", 1))
        following = f"{self.api.removesuffix('/api/v3')}{url.path}?"
        following += urlencode(query | {"page": page + 1})
        links = {"Link": f'<{following}>; rel="next"'} if len(items) > size * page else {}
        return items[size * (page - 1) : size * page], links

    def _repo(self, name, schema="repository"):
        facts = dict(self.repos.get(name, {}))
        parent = facts.pop("parent", None)
        facts |= {"full_name": name, "url": f"{self.api}/repos/{name}", "fork": bool(parent)}
        if parent and schema == "full-repository":
            facts["parent"] = self._repo(parent)
        return _blank(schema) | {"default_branch": "main"} | facts

    def _pull(self, pull, schema="pull-request"):
        def end(name, ref, sha):
            return {"label": ref, "ref": ref, "sha": sha, "repo": self._repo(name), "user": user}

        user, number, name = _blank("simple-user"), pull["number"], pull["repo"]
        if pull["state"] == "open" and pull["source"] in self.repos:
            pull["sha"] = self.commit_at(pull["source"], pull["branch"]) or pull["sha"]
        shown = {key: pull[key] for key in ("number", "title", "body", "state", "draft")}
        shown |= {
            "url": f"{self.api}/repos/{name}/pulls/{number}",
            "html_url": f"https://{HOST}/{name}/pull/{number}",
            "merged_at": pull["merged_at"],
            "head": end(pull["source"], pull["branch"], pull["sha"] or "0" * 40),
            "base": end(name, pull["base"], "0" * 40),
            "requested_reviewers": [],
            "requested_teams": [],
        }
        return _blank(schema) | shown

    def _get_repo(self, name, url):
        return 200, self._repo(name, "full-repository")

    def _list_pulls(self, name, url):
        query = dict(parse_qsl(url.query))
        found = [
            pull
            for pull in reversed(self.pulls)
            if pull["repo"] == name
            and query.get("state", "open") in ("all", pull["state"])
            and query.get("head") in (None, f"{pull['source'].split('/')[0]}:{pull['branch']}")
        ]
        page, links = self._page(found, url)
        return 200, [self._pull(pull, "pull-request-simple") for pull in page], links

    def _create_pull(self, name, sent):
        def invalid(**detail):
            return 422, error("Validation Failed", errors=[{"resource": "PullRequest", **detail}])

        owner, _, branch = sent["head"].partition(":")
        source = next((each for each in self.repos if each.startswith(f"{owner}/")), None)
        for end, repo, ref in (("head", source, branch), ("base", name, sent["base"])):
            if not repo or not self.commit_at(repo, ref):
                return invalid(field=end, code="invalid")
        if len(sent["title"]) > 256 or len(sent["body"]) > 65536:
            return invalid(code="custom", message="body is too long")
        same = {"repo": name, "source": source, "branch": branch, "state": "open"}
        if any(same.items() <= pull.items() for pull in self.pulls):
            message = f"A pull request already exists for {sent['head']}."
            return invalid(code="custom", message=message)
        facts = {key: sent[key] for key in ("base", "title", "body", "draft")}
        return 201, self._pull(self.add_pull(branch, name, source, **facts))

    def _get_pull(self, name, number, url):
        pull = self.pulls[int(number) - 1]
        answers = pull["mergeable"]
        mergeable = answers.pop(0) if len(answers) > 1 else answers[0]
        state = "unknown" if mergeable is None else pull["mergeable_state"]
        return 200, self._pull(pull) | {"mergeable": mergeable, "mergeable_state": state}

    def _edit_pull(self, name, number, sent):
        self.pulls[int(number) - 1].update(sent)
        return 200, self._pull(self.pulls[int(number) - 1])

    def _list_reviews(self, name, number, url):
        page, links = self._page([*enumerate(self.pulls[int(number) - 1]["reviews"], 1)], url)
        # Whoever they are, so that nothing can rely on it.
        blank = _blank("pull-request-review") | {"author_association": "MEMBER"}
        shown = [
            blank | {"id": id, "user": _user(login), "state": state} | dict(*more)
            for id, (login, state, *more) in page
        ]
        return 200, shown, links

    def _list_comments(self, name, number, url):
        page, links = self._page([*enumerate(self.pulls[int(number) - 1]["comments"], 1)], url)
        blank = _blank("pull-request-review-comment") | {"author_association": "MEMBER"}
        return 200, [blank | {"id": id} | comment for id, comment in page], links

    def _get_permission(self, name, login, url):
        if not (role := self.permissions.get(unquote(login), "read")):
            return 404, error(f"{login} is not a user")
        base = {"maintain": "write", "triage": "read"}.get(role, role)
        return 200, {"permission": base, "role_name": role, "user": None}

    def _get_issue(self, name, number, url):
        if not (issue := self.issues.get(int(number))):
            return 404, error("Not Found")
        return 200, _blank("issue") | {"html_url": f"https://{HOST}/{name}/issues/{number}"} | issue

    def _list_annotations(self, name, run, url):
        blank = _blank("check-annotation") | {"annotation_level": "failure"}
        return 200, [
            blank | {"path": path, "start_line": line, "message": message}
            for path, line, message in self._runs[int(run) - 1][1]
        ]

    def _get_job_log(self, name, job, url):
        return 302, b"", {"Location": self.api.replace("api/v3", f"storage/{job}?sig=signed")}

    def _stored_log(self, job, token):
        """Stand in for the other host, from which a log is downloaded."""
        self.log_tokens.append(token)
        self.log_faults -= 1
        return (
            (503, {}, b"") if self.log_faults >= 0 else (200, {}, self._runs[job - 1][0].encode())
        )

    def _list_check_runs(self, name, ref, url):
        runs = self.check_runs.get(ref, [])
        page, links = self._page(runs, url)
        shown = [
            _blank("check-run")
            | {"name": title, "conclusion": end, "status": "completed" if end else "in_progress"}
            | dict(*more)
            for title, end, *more in page
        ]
        return 200, {"total_count": len(runs), "check_runs": shown}, links

    def _get_status(self, name, ref, url):
        statuses = self.statuses.get(ref, [])
        states = {state for _, state in statuses}
        overall = "success" if states == {"success"} else "pending"
        page, links = self._page(statuses, url)
        blank = _blank("simple-commit-status") | {"description": "See the build."}
        shown = {
            "state": "failure" if states & {"error", "failure"} else overall,
            "total_count": len(statuses),
            "statuses": [blank | {"context": title, "state": state} for title, state in page],
        }
        return 200, _blank("combined-commit-status") | shown, links


class _Server(ThreadingHTTPServer):
    request_queue_size = 100


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        token = self.headers.get("Authorization", "").partition(" ")[2]
        reply = self.server.github.answer(
            self.command,
            self.path,
            token,
            json.loads(sent or "null"),
            self.headers["If-None-Match"],
        )
        if reply is None:
            return
        status, headers, body = reply
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        sized = {"Content-Type": "application/json", "Content-Length": len(data)}
        for name, value in (sized | headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    do_POST = do_PATCH = do_GET

    def log_message(self, *_):
        pass
