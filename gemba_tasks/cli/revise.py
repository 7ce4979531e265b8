from gemba_tasks.cli import context, output
from gemba_tasks.cli.dispatch import follow_bead
from gemba_tasks.cli.epics import follow_epic
from gemba_tasks.core.errors import GembaError, Refused
from gemba_tasks.work import revision


def revise(bead: str, text: context.Text, /, *, wait: bool = False) -> int:
    """Give feedback on a bead or an epic to an agent. The fix is checked as any work is.

    Args:
        bead: A bead that is at work, finished or failed, or an epic.
        text: What should change, as in "src/app.py:12: off by one". `-` reads standard input.
        wait: Show progress until the work has ended. Exit 1 unless it is completed.
    """
    project = context.project()
    asked, call = revision.revise(project, bead, context.text_or_stdin(text))
    output.note(revision.describe(asked))
    try:
        if asked.epic:
            return follow_epic(project, asked.epic, call, wait)
        return follow_bead(project, call, wait)
    except Refused as refusal:
        again = f"{asked.epic}" if asked.epic else f"{asked.bead} --reuse"
        fix = f"{refusal.fix}\nThe feedback is kept. Then:  gemba dispatch {again}"
        raise GembaError(refusal.code, refusal.message, fix.strip()) from refusal
