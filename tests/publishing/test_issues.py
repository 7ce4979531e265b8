import pytest

from gemba_tasks.core.errors import Refused
from gemba_tasks.core.settings import load_settings
from gemba_tasks.publishing.forges.registry import read_issue
from tests.support.github import HOST

URL = f"https://{HOST}/acme/app/issues/7"


@pytest.fixture
def read(hosted, github, as_user):
    links = dict.fromkeys(("diff_url", "html_url", "patch_url", "url"))
    github.issues |= {7: {"title": "Dark mode", "body": None}, 8: {"pull_request": links}}
    return lambda url: as_user(lambda project: read_issue(url, load_settings(project)))


def test_an_issue_is_read_by_its_address_and_a_public_one_without_a_login(hosted, github, read):
    issue = read(f" {URL}#issuecomment-1\n")
    assert (issue.title, issue.body, issue.url) == ("Dark mode", "", URL)
    hosted.env["GH_ENTERPRISE_TOKEN"] = ""
    with pytest.raises(Refused, match="gh auth login"):
        read(URL)
    github.repos["acme/app"]["private"] = False
    assert read(URL) == issue


@pytest.mark.parametrize(
    ("url", "code"),
    [
        (f"https://{HOST}/acme/app/issues/9", "issue_not_found"),
        (f"https://{HOST}/acme/app/pull/8", "not_an_issue"),
        (f"https://{HOST}/acme/app", "not_an_issue"),
        ("https://unlisted.test/acme/app/issues/7", "forge_unsupported"),
    ],
)
def test_any_other_address_is_refused(read, url, code):
    with pytest.raises(Refused) as raised:
        read(url)
    assert raised.value.code == code
