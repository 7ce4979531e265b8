"""The driver of an ACP agent:  driver.py OPTIONS HABITS COMMAND...

The first two are JSON. The driver runs in the pane, outside the sandbox that COMMAND enters.
"""

import json
import sys
from functools import partial

from gemba_tasks.agents.acp.conversation import AcpConversation
from gemba_tasks.agents.acp.options import Habits, Options
from gemba_tasks.agents.driver.loop import Driver, exiting_on_failure


def main() -> None:
    options, habits, *command = sys.argv[1:]
    told = (Options(**json.loads(options)), Habits(**json.loads(habits)))
    with exiting_on_failure():
        Driver("acp", partial(AcpConversation, command, *told)).run()


if __name__ == "__main__":
    main()
