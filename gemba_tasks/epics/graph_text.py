"""An epic's graph and order, as text."""

from collections.abc import Mapping

from gemba_tasks.beads.model import Bead
from gemba_tasks.beads.plan import Plan
from gemba_tasks.core.text import one_line

MAX_INDENT = 60


def draw_graph(plan: Plan, marks: Mapping[str, str] | None = None) -> str:
    """The tree of beads. An arrow points from each bead's blockers to it. `marks` are by id."""
    lines, seen = [], set()
    pending = [(plan.epic, "", "")]
    while pending:
        bead, twig, indent = pending.pop()
        lines.append(twig + _label(plan, bead, (marks or {}).get(bead.id)))
        if bead.id in seen:
            continue
        seen.add(bead.id)
        for position, child in enumerate(reversed(plan.graph.children(bead.id))):
            fork, stem = ("├─ ", "│  ") if position else ("└─ ", "   ")
            pending.append((child, indent + fork, (indent + stem)[-MAX_INDENT:]))
    return "\n".join(lines)


def draw_order(rounds: list[list[Bead]]) -> str:
    return "\n".join(
        f"{number:>3}. {', '.join(bead.id for bead in beads)}"
        for number, beads in enumerate(rounds, 1)
    )


def _label(plan: Plan, bead: Bead, mark: str | None) -> str:
    words = [bead.id, f"P{bead.priority}", one_line(bead.title, 50)]
    if mark or bead.status != "open":
        words.append(f"({mark or bead.status})")
    if agent := bead.agent:
        words.append(f"[{agent}]")
    if blockers := plan.graph.own_blockers(bead.id):
        words.append(f"← {', '.join(blocker.id for blocker in blockers)}")
    return "  ".join(words)
