"""Someone at the cockpit, who sees only what is painted and has only the keyboard."""

import asyncio
import time
from contextlib import asynccontextmanager

from gemba_tasks.cli.cockpit.app import Cockpit


class Operator:
    def __init__(self, pilot):
        self.pilot, self.app, self.press = pilot, pilot.app, pilot.press

    @property
    def lines(self):
        return [strip.text.rstrip() for strip in self.app.screen._compositor.render_strips()]

    @property
    def screen(self):
        return "\n".join(self.lines)

    @property
    def words(self):
        """The screen as one line, so that it does not matter where text wraps."""
        return " ".join(self.screen.replace("│", " ").split())

    async def until(self, condition, what="the condition"):
        deadline = time.monotonic() + 90
        while not (value := condition()):
            assert time.monotonic() < deadline, f"waited for {what}:\n{self.screen}"
            await asyncio.sleep(0.05)
        return value

    async def sees(self, *phrases):
        await self.until(lambda: all(each in self.words for each in phrases), phrases)

    async def sees_no(self, phrase):
        await self.until(lambda: phrase not in self.words, f"no {phrase!r}")

    async def write(self, text):
        await self.press(*text)


@asynccontextmanager
async def at_cockpit(repo, size=(80, 24)):
    async with Cockpit(repo and repo.project).run_test(size=size) as pilot:
        yield Operator(pilot)
