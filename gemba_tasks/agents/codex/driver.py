"""`gemba-codex-driver`, which runs in a session's pane and drives `codex app-server`."""

import sys
from functools import partial

from gemba_tasks.agents.codex.conversation import CodexConversation
from gemba_tasks.agents.codex.options import parse_options
from gemba_tasks.agents.driver.loop import Driver, exiting_on_failure


def main() -> None:
    with exiting_on_failure():
        options = parse_options(sys.argv[1:])
        Driver("codex", partial(CodexConversation, options)).run()


if __name__ == "__main__":
    main()
