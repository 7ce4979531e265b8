def test_a_dry_run_draws_the_graph_and_order_and_changes_nothing(repo):
    repo.add_bead("e", issue_type="epic")
    repo.add_bead("outside")
    repo.add_bead("a", parent="e")
    repo.add_bead("b", parent="e", after=["a"])
    repo.add_bead("c", parent="e", after=["a"], priority=1)
    repo.add_bead("d", parent="e", after=["b", "c"])
    repo.add_bead("stuck", parent="e", after=["outside"])

    text = repo.run("dispatch", "e", "--dry-run").stdout
    assert "├─ d  P2  Do d  ← b, c" in text
    assert "  1. a\n  2. c, b\n  3. d" in text
    assert "stuck is blocked by outside" in text
    assert repo.gemba("dispatch", "e", "--dry-run", "--limit", "1")["order"] == list("acbd")
    assert repo.git("branch", "--format=%(refname:short)") == "main"


def test_a_cycle_is_refused_by_name(repo):
    repo.add_bead("e", issue_type="epic")
    repo.add_bead("a", parent="e", after=["b"])
    repo.add_bead("b", parent="e", after=["a"])
    assert "a → b → a" in repo.refused("dispatch", "e")["message"]
