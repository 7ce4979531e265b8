import pytest

from gemba_tasks.beads.graph import Graph
from gemba_tasks.beads.model import Bead
from gemba_tasks.beads.stores import open_store
from gemba_tasks.core.errors import Refused


@pytest.fixture
def graph(repo):
    repo.add_bead("done", status="closed")
    repo.add_bead("free", "Lay the floor", after=["done", "not-here"])
    repo.add_bead("epic", issue_type="epic", after=["free", "done"])
    repo.add_bead("inner", issue_type="milestone", parent="epic")
    repo.add_bead("leaf", parent="inner", after=["held"])
    repo.add_bead("held", status="in_progress", assignee="ann")
    repo.add_bead("assigned", assignee="bob")
    repo.add_bead("later", defer_until="2099-01-01T00:00:00Z")
    repo.add_bead("later.1", parent="later")
    repo.add_bead("shelved", status="deferred")
    repo.add_bead("choice", issue_type="decision", priority=0)
    return open_store(repo.project).load()


def ids(beads):
    return [bead.id for bead in beads]


def test_blockers_are_inherited_from_every_ancestor(graph):
    assert ids(graph.ancestors("leaf")) == ["inner", "epic"]
    assert ids(graph.blockers("leaf")) == ["held", "free", "done"]
    assert ids(graph.ready()) == ["choice", "free", "assigned"]
    assert graph.require_dispatchable("free").title == "Lay the floor"


@pytest.mark.parametrize(
    ("bead_id", "cause"),
    [
        ("leaf", r"blocked by held .*, free \(Lay the floor\)"),
        ("done", "already closed"),
        ("held", "claimed by ann"),
        ("assigned", "claimed by bob"),
        ("later.1", "deferred until 209"),
        ("shelved", "is deferred"),
        ("choice", "type decision"),
        ("epic", "type epic"),
        ("FREE", "Did you mean free"),
        ("shelvd", "Did you mean shelved"),
    ],
)
def test_a_refusal_names_what_is_in_the_way(graph, bead_id, cause):
    with pytest.raises(Refused, match=cause):
        graph.require_dispatchable(bead_id)


def test_a_deep_or_circular_hierarchy_needs_no_recursion():
    def bead(number, parent, *more):
        edges = [{"depends_on_id": f"b{parent}", "type": "parent-child"}, *more]
        return Bead({"id": f"b{number}", "dependencies": edges})

    top = bead(0, 19_999, {"depends_on_id": "root", "type": "blocks"})
    graph = Graph([Bead({"id": "root"}), top, *(bead(n, n - 1) for n in range(1, 20_000))])
    assert ids(graph.ready()) == ["root"]
    assert ids(graph.blockers("b19999")) == ["root"]
