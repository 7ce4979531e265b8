import base64
import json
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from gemba_tasks.core import caller
from gemba_tasks.core.errors import GembaError, Refused
from gemba_tasks.core.masking import masked
from gemba_tasks.core.settings import load_settings
from gemba_tasks.publishing.forges.github_hosts import find_host
from gemba_tasks.publishing.readiness import readiness_report
from gemba_tasks.scm.addresses import Address, parse_address
from gemba_tasks.scm.remotes import Credential, Remotes, list_heads
from tests.support import tools
from tests.support.github import HOST, TOKEN


@pytest.mark.parametrize(
    "url",
    [
        "https://github.test/acme/app",
        "https://me:p@ss@GitHub.test:8443/acme/app.git/",
        "ssh://git@github.test:22/acme/app.git",
        "git@github.test:acme/app.git",
        "github.test:/acme/app",
        "git://github.test/acme/app.git",
    ],
)
def test_every_spelling_of_a_remote_gives_one_address(url):
    assert parse_address(url) == Address("github.test", "acme/app")


@pytest.mark.parametrize("url", ["/srv/app.git", "../app", "./a:b", "file:///srv/app.git"])
def test_a_folder_is_on_no_host(url):
    assert parse_address(url) is None


def test_an_ssh_alias_is_resolved(repo, github, as_user, tmp_path):
    # ssh finds the user's file by the password database, not by HOME.
    (tmp_path / "ssh_config").write_text(f"Host work\n  HostName {HOST}\n")
    wrapper = tmp_path / "bin/ssh"
    wrapper.parent.mkdir()
    wrapper.write_text(f'#!/bin/sh\nexec {tools.require("ssh")} -F {tmp_path}/ssh_config "$@"\n')
    wrapper.chmod(0o755)
    github.host(repo, url="git@work:acme/app.git")
    repo.env["PATH"] = f"{wrapper.parent}:{caller.environment()['PATH']}"
    assert as_user(readiness_report)["auth"]["repository"] == "acme/app"


@pytest.mark.parametrize(
    ("host", "listed", "chosen", "source"),
    [
        ("github.com", [], "", "GH_TOKEN"),
        ("ssh.github.com", ["a.test"], "a.test", "GH_TOKEN"),
        ("a.test", ["a.test"], "", "GH_ENTERPRISE_TOKEN"),
        ("a.test", ["a.test"], "b.test", None),
        ("a.test", ["a.test", "b.test"], "", None),
        ("a.test", ["a.test", "b.test"], "a.test", "GH_ENTERPRISE_TOKEN"),
        ("acme.ghe.com", ["acme.ghe.com"], "", None),
        ("acme.ghe.com", ["acme.ghe.com"], "acme.ghe.com", "GH_TOKEN"),
        ("github.com", ["acme.ghe.com"], "acme.ghe.com", None),
    ],
)
def test_a_token_is_used_only_for_the_host_that_it_is_for(host, listed, chosen, source):
    hosts = json.dumps({name: f"https://{name}/api/v3" for name in listed})
    variables = dict.fromkeys(("GH_TOKEN", "GITHUB_TOKEN", "GH_ENTERPRISE_TOKEN"), TOKEN)
    with caller.acting_for(
        variables | {"GEMBA_GITHUB__HOSTS": hosts, "GH_HOST": chosen, "PATH": ""}
    ):
        token = find_host(host, load_settings()).token(seconds=60)
    assert (token and token.source) == source
    assert TOKEN not in repr(token)


def test_lookalike_hosts_are_not_github_and_an_api_in_the_clear_is_refused():
    with caller.acting_for({"GEMBA_GITHUB__HOSTS": '{"a.test": "http://a.test/api/v3"}'}):
        settings = load_settings()
    assert not any(find_host(name, settings) for name in ("github.com.b.test", "mygithub.com"))
    with pytest.raises(Refused, match="https://"):
        find_host("a.test", settings)


def test_the_token_comes_from_gh_and_never_from_another_hosts_variable(hosted, github, as_user):
    folder = hosted.path.with_name("gh")
    del hosted.env["GH_ENTERPRISE_TOKEN"]
    path = f"{Path(tools.require('gh')).parent}:{caller.environment()['PATH']}"
    hosted.env |= {"GH_TOKEN": "ghp_forGithubCom", "GH_CONFIG_DIR": str(folder), "PATH": path}
    report = as_user(readiness_report)
    assert report["auth"]["state"] == "missing"
    assert f"gh auth login --hostname {HOST}" in report["problems"][0]["fix"]

    folder.mkdir(exist_ok=True)
    (folder / "config.yml").write_text('version: "1"\n')
    (folder / "hosts.yml").write_text(f"{HOST}:\n  oauth_token: {TOKEN}\n  user: me\n")
    assert as_user(readiness_report)["auth"]["source"] == "gh auth token"
    assert github.tokens_seen == {TOKEN}


def test_a_token_pasted_with_a_line_break_is_named_and_not_shown(hosted, as_user):
    hosted.env["GH_ENTERPRISE_TOKEN"] = f"{TOKEN}\r\n"
    assert as_user(readiness_report)["auth"]["state"] == "ok"
    hosted.env["GH_ENTERPRISE_TOKEN"] = "ghp_first\nsecond"
    report = as_user(readiness_report)
    assert report["auth"]["state"] == "invalid"
    assert "ghp_first" not in json.dumps(report)


def test_a_redirect_to_another_host_is_not_followed(hosted, github, as_user):
    elsewhere = github.api.replace("127.0.0.1", "localhost") + "/repos/acme/app"
    github.fail("GET", 301, "Moved Permanently", {"Location": elsewhere})
    assert as_user(readiness_report)["auth"]["state"] == "unknown"
    assert len(github.requests) == 1


def test_a_renamed_repository_is_followed(repo, github, as_user):
    github.host(repo, url=f"https://{HOST}/acme/old.git")
    github.fail("acme/old", 301, "Moved Permanently", {"Location": f"{github.api}/repos/acme/app"})
    assert as_user(readiness_report)["auth"]["repository"] == "acme/app"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("at 'https://me:s3cret@a.test/x': no", "at 'https://a.test/x': no"),
        ("https://s3cret@a.test/x", "https://a.test/x"),
        ("https://me:s3/c@ret@a.test/x", "https://a.test/x"),
        ("ssh://me:s3cret@a.test/x", "ssh://a.test/x"),
        ("ssh://git@a.test/x", "ssh://git@a.test/x"),
    ],
)
def test_logins_are_cut_from_addresses(text, shown):
    assert masked(text) == shown


@pytest.fixture
def guarded(repo, tmp_path):
    """The origin of a git server over HTTP that takes only the token as its password."""

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            login = base64.b64decode(self.headers.get("Authorization", " ").split(" ")[1])
            if login.endswith(f":{TOKEN}".encode()):
                return super().do_GET()
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="git"')
            return self.end_headers()

        def log_message(self, *_):
            pass

    repo.git("update-server-info")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=repo.path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        origin = f"http://127.0.0.1:{server.server_port}"
        repo.git("remote", "add", "origin", f"{origin}/.git")
        yield origin
        server.shutdown()


def test_nothing_asks_for_a_password(repo, guarded, as_user, tmp_path):
    asker = tmp_path / "ask"
    asker.write_text(f"#!/bin/sh\ntouch {tmp_path}/asked\n")
    asker.chmod(0o755)
    repo.git("config", "core.askPass", str(asker))
    repo.env |= {"GIT_ASKPASS": str(asker), "SSH_ASKPASS": str(asker)}
    assert as_user(readiness_report)["remote"]["reachable"] is False
    assert not (tmp_path / "asked").exists()


def test_a_password_in_a_remote_is_in_no_report(repo, guarded, as_user):
    repo.git("remote", "set-url", "origin", guarded.replace("//", "//me:s3cret@") + "/.git")
    report = as_user(readiness_report)
    assert report["remote"]["url"] == f"{guarded}/.git"
    assert "s3cret" not in json.dumps(report)


def test_git_borrows_the_token_for_its_host_alone_and_does_not_save_it(repo, guarded, tmp_path):
    repo.git("config", "credential.helper", f"store --file {tmp_path}/saved")
    remote = Remotes(repo.project).for_branch("main")
    assert list(list_heads(repo.project, remote, 60, Credential(guarded, TOKEN))) == ["main"]
    assert not (tmp_path / "saved").exists()
    with pytest.raises(GembaError, match="prompts disabled"):
        list_heads(repo.project, remote, 60, Credential(f"https://{HOST}", TOKEN))
