import sys

from gemba_tasks.cli import context, output
from gemba_tasks.cli.cockpit.overview import read_overview
from gemba_tasks.core import progress
from gemba_tasks.core.errors import Refused


def cockpit() -> int:
    """Watch and steer all sessions in one view. With --json, print one snapshot of it."""
    project = context.project()
    if context.options.json:
        output.show(read_overview(project).as_json(), "")
        return 0
    # Textual draws on stderr.
    if not (output.interactive() and sys.stderr.isatty()):
        raise Refused(
            "no_terminal",
            "the cockpit needs a terminal.",
            "The same as text:  gemba status\nOr as data:        gemba cockpit --json",
        )
    from gemba_tasks.cli.cockpit.app import Cockpit

    app = Cockpit(project)
    with progress.reporting_to(lambda _: None):
        app.run()
    return app.return_code or 0
