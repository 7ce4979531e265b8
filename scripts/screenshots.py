"""Make the pictures in docs/images from a real run, with real agent CLIs and a scripted model.

Run it from the checkout, after `make test` has installed the tools:

    .venv/bin/python -m scripts.screenshots [FOLDER]

The sample project's path is in the pictures. It is made in FOLDER (default /srv), and removed.
"""

import asyncio
import os
import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.harness import sandbox
from gemba_tasks.cli.cockpit.app import Cockpit
from gemba_tasks.service.login import login_file
from tests.runs.browser import chromium, page_for
from tests.support.agent_homes import claude_env, codex_env
from tests.support.model_script import Hang, Mcp, Say, Shell, Write
from tests.support.model_server import ModelServer
from tests.support.repo import Repo
from tests.support.service import Service
from tests.support.waiting import wait_for

IMAGES = Path(__file__).resolve().parents[1] / "docs/images"
CHECK = '[ ! -f tax.txt ] || grep -qx "tax 20" tax.txt || { echo "tax must be 20"; exit 1; }\n'
DONE = Mcp("report_state", {"state": "bead-done"})


def committing(path: str, content: str, subject: str) -> list[object]:
    commit = Shell(f"git add -A && git commit -m '{subject}'")
    return [Write(path, f"{content}\n"), commit, DONE, Say(f"{path} is written and committed.")]


def stock(shop: Repo, model: ModelServer) -> None:
    shop.commit({"check.sh": CHECK, "prices.txt": "tea 3\ncake 4\n"}, "Open the shop")
    shop.configure('[verify]\ncommand = "sh check.sh"')
    shop.add_agent("claude", binary="claude", model="scripted")
    shop.add_agent("codex", binary="gemba-codex-driver")
    shop.add_agent("script", 'gemba-state working --note "resizing the photos"; sleep 3600')
    shop.add_bead("shop-1", "Resize the product photos")
    shop.add_bead("shop-2", "Add the opening hours")
    shop.add_bead("shop-3", "Checkout", issue_type="epic")
    shop.add_bead("shop-3.1", "Add tax", parent="shop-3")
    shop.add_bead("shop-3.2", "Add shipping", parent="shop-3", after=["shop-3.1"])
    shop.add_bead("shop-3.3", "Add up the total", parent="shop-3", after=["shop-3.2"])
    shop.add_bead("shop-4", "Show prices in euros")
    shop.add_bead("shop-5", "Send a receipt by mail")
    shop.git("add", "--all")
    shop.git("commit", "-qm", "Plan the work")
    model.when("is bead shop-2", Write("hours.txt", "Nine to five.\n"), Hang())
    model.when("is bead shop-4", *committing("currency.txt", "EUR", "Use euros"))
    model.when("is bead shop-3.1", *committing("tax.txt", "tax 200", "Add tax"))
    model.when("tax must be 20", *committing("tax.txt", "tax 20", "Correct the tax"))
    model.when("is bead shop-3.2", Write("shipping.txt", "shipping 5\n"), Shell("sh migrate.sh"))


@contextmanager
def shop_at_work(folder: Path) -> Iterator[tuple[Repo, Service]]:
    own = [folder / name for name in ("shop", "shop.worktrees", "gemba", "blog", "blog.worktrees")]
    if taken := [str(each) for each in own if each.exists()]:
        sys.exit(f"Give another folder; these exist: {', '.join(taken)}")
    with ExitStack() as stack:
        stack.enter_context(sandbox())
        for each in own:
            stack.callback(shutil.rmtree, each, ignore_errors=True)
        shop, state = Repo.create(own[0]), own[2]
        state.mkdir(mode=0o700)
        os.environ |= {"GEMBA_HOME": str(state), "USER": "operator"}
        model = stack.enter_context(ModelServer())
        stock(shop, model)
        service = stack.enter_context(Service(state))
        blog = Repo.create(own[3])
        blog.add_agent("script", 'gemba-state working --note "checking the links"; sleep 3600')
        blog.add_bead("blog-1", "Mend the broken links")
        blog.add_bead("blog-2", "Add a feed")
        blog.gemba("dispatch", "blog-1")
        shop.gemba("dispatch", "shop-1", "--agent", "script")
        shop.gemba("dispatch", "shop-2", "--agent", "codex", env=codex_env(state / "codex", model))
        claude = claude_env(state / "claude", model, trusted=shop.path)
        shop.gemba("dispatch", "shop-4", "--agent", "claude", "--wait", env=claude)
        shop.gemba("dispatch", "shop-3", "--agent", "claude", env=claude)
        wait_for(lambda: model.asked("is bead shop-3.2"), "the epic's second bead", timeout=300)
        shop.await_escalation("permission_prompt")
        yield shop, service


async def draw_cockpit(shop: Repo) -> None:
    app = Cockpit(shop.project)
    async with app.run_test(size=(132, 31)) as pilot:
        await pilot.pause(4)
        await pilot.press("w")
        await pilot.pause(2)
        drawing = app.export_screenshot(title="gemba cockpit", simplify=True)
    # Rich's SVG would fetch a font; any monospace one will do.
    (IMAGES / "cockpit.svg").write_text(re.sub(r"@font-face \{.*?\}", "", drawing, flags=re.S))


def draw_run(shop: Repo, service: Service) -> None:
    url = service.endpoint.run_url(shop.gemba("show", "shop-3.1")["flow_run_id"])
    with chromium() as browser, page_for(browser, service.endpoint.url, height=1140) as page:
        page.goto(login_file(service.endpoint, url).as_uri())
        page.get_by_text("tax must be 20").first.wait_for()
        page.locator("canvas").wait_for()
        page.wait_for_timeout(10_000)  # The timeline gives no sign that it is drawn.
        page.screenshot(path=IMAGES / "run.png")


def main() -> None:
    with shop_at_work(Path(sys.argv[1] if sys.argv[1:] else "/srv").resolve()) as (shop, service):
        asyncio.run(draw_cockpit(shop))
        draw_run(shop, service)


if __name__ == "__main__":
    main()
