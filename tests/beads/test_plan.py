import pytest

from gemba_tasks.beads.graph import Graph
from gemba_tasks.beads.model import Bead
from gemba_tasks.beads.plan import Limits, Plan
from gemba_tasks.core.errors import Refused
from gemba_tasks.epics.graph_text import draw_graph


def bead(id, after=(), parent="epic", **fields):
    edges = [(each, "blocks") for each in after] + [(parent, "parent-child")] * bool(parent)
    dependencies = [{"depends_on_id": other, "type": kind} for other, kind in edges]
    return Bead({"id": id, "title": id.upper(), "dependencies": dependencies, **fields})


def plan_of(*beads):
    return Plan(Graph([bead("epic", parent=None, issue_type="epic"), *beads]), "epic")


def ids(beads):
    return [each.id for each in beads]


def test_order_is_priority_then_the_longest_chain():
    plan = plan_of(
        bead("wide"),
        *(bead(f"w{n}", ["wide"]) for n in range(3)),
        bead("long"),
        bead("phase", ["long"], issue_type="milestone"),
        bead("l1", parent="phase"),
        bead("l2", ["phase"]),
        bead("urgent", priority=0),
    )
    assert ids(plan.ready()) == ["urgent", "long", "wide"]
    rounds = [ids(each) for each in plan.rounds(Limits(2))]
    assert rounds == [["urgent", "long"], ["wide", "l1"], ["w0", "w1"], ["w2", "l2"]]


def test_a_busy_agent_does_not_keep_other_agents_waiting():
    plan = plan_of(*(bead(name, labels=[f"agent:{name[0]}"]) for name in ("a1", "a2", "b1", "b2")))
    limits = Limits(3, lambda each: each.agent, {"a": 1})
    first, *rest = plan.ready()
    assert ids(limits.fitting(rest, running=[first])) == ["b1", "b2"]
    assert [ids(each) for each in plan.rounds(limits)] == [["a1", "b1", "b2"], ["a2"]]


def test_work_that_no_agent_may_take_holds_back_its_dependents():
    plan = plan_of(
        bead("outside", parent=None),
        bead("waits", ["outside"]),
        bead("choice", issue_type="decision"),
        bead("chosen", ["choice"]),
        bead("free"),
    )
    assert [ids(each) for each in plan.rounds(Limits(9))] == [["free"]]


@pytest.mark.parametrize(
    ("beads", "names"),
    [
        ([bead("a", ["b"]), bead("b", ["a"]), bead("c", ["a"])], {"a", "b"}),
        ([bead("a", ["a"])], {"a"}),
        ([bead("a", ["x"]), bead("x", ["a"], parent=None)], {"a", "x"}),
        ([bead("a", ["epic"])], {"a", "epic"}),
        ([bead("group", ["a"]), bead("a", parent="group")], {"a", "group"}),
    ],
)
def test_a_cycle_is_refused_and_named(beads, names):
    plan = plan_of(*beads)
    assert set(plan.cycle) == names
    with pytest.raises(Refused, match=" → ".join(plan.cycle)):
        plan.require_no_cycle()


def test_a_cycle_through_a_closed_bead_is_harmless():
    assert ids(plan_of(bead("a", ["b"]), bead("b", ["a"], status="closed")).ready()) == ["a"]


def test_groups_finish_from_the_inside_out():
    beads = [bead("phase"), bead("a", parent="phase", status="closed")]
    assert ids(plan_of(*beads).finished_groups()) == ["phase", "epic"]
    assert ids(plan_of(*beads, bead("b")).finished_groups()) == ["phase"]
    assert plan_of(*beads).finished_groups(keep_open=["phase"]) == []
    assert plan_of().finished_groups() == []


def test_the_drawing_shows_nesting_and_blockers():
    plan = plan_of(bead("phase"), bead("a", parent="phase", status="closed"), bead("b", ["a"]))
    assert draw_graph(plan).splitlines() == [
        "epic  P2  EPIC",
        "├─ phase  P2  PHASE",
        "│  └─ a  P2  A  (closed)",
        "└─ b  P2  B  ← a",
    ]


def test_a_long_chain_needs_no_recursion():
    plan = plan_of(*(bead(f"b{n}", [f"b{n - 1}"]) for n in range(5000)))
    assert len(plan.rounds(Limits(3))) == 5000
