import pytest

from gemba_tasks.service.login import login_file
from tests.runs.browser import chromium, page_for

# With no graphics card, drawing a run's timeline 60 times a second takes every core.
_FEW_FRAMES = """
window.requestAnimationFrame = (draw) => setTimeout(() => draw(performance.now()), 1000);
window.cancelAnimationFrame = (id) => clearTimeout(id);
"""


# Not for the whole run: while it is open, Playwright holds this thread's event loop.
@pytest.fixture(scope="module")
def browser():
    with chromium() as running:
        yield running


@pytest.fixture
def page(browser, service):
    with page_for(browser, service.endpoint.url, height=1500) as fresh:
        fresh.add_init_script(_FEW_FRAMES)
        yield fresh


@pytest.fixture
def visit(page, service):
    """Open a run's page, logged in."""

    def visit(run_id):
        page.goto(login_file(service.endpoint, service.endpoint.run_url(run_id)).as_uri())
        page.get_by_role("tab", name="Logs").wait_for()

    return visit
