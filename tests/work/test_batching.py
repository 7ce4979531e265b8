"""The merge queue's rules, with no git and no check."""

import random
from dataclasses import replace

import pytest

from gemba_tasks.ledger.merge_queue import Entry
from gemba_tasks.work.batching import fates, next_batch


def entry(name, **fields):
    return Entry(str(name), "e", "head", **fields)


def work_off(names, passes):
    """Return who landed, who was blamed, and each batch that was checked."""
    queue, landed, blamed, batches = [entry(name) for name in names], [], [], []
    while batch := next_batch(queue):
        batches.append([each.session for each in batch])
        found = fates(queue, batch, passed=passes({*landed, *batches[-1]}))
        landed += [name for name, fate in found.items() if fate == "landed"]
        blamed += [name for name, fate in found.items() if fate == "culprit"]
        queue = [
            replace(each, state=found.get(each.session, each.state))
            for each in queue
            if each.session not in (*landed, *blamed)
        ]
    return landed, blamed, batches


def test_sound_beads_cost_one_check():
    assert work_off("abcd", lambda _: True) == (list("abcd"), [], [list("abcd")])


@pytest.mark.parametrize("bad", range(16))
def test_one_culprit_in_sixteen_costs_at_most_seven_checks(bad):
    landed, blamed, batches = work_off(range(16), lambda tree: str(bad) not in tree)
    assert (len(landed), blamed) == (15, [str(bad)]) and len(batches) <= 7


def test_of_two_that_fail_only_together_the_first_lands():
    assert work_off("abc", lambda tree: not {"a", "c"} <= tree)[:2] == (["a", "b"], ["c"])


@pytest.mark.parametrize("names", ["a", "abcde"])
def test_one_stray_failure_blames_nobody(names):
    results = iter([False])
    assert work_off(names, lambda _: next(results, True))[:2] == (list(names), [])


def test_exactly_the_bad_are_blamed_and_each_has_failed_twice_and_alone():
    for seed in range(300):
        chance = random.Random(seed)
        names = [str(number) for number in range(chance.randint(1, 20))]
        bad = set(chance.sample(names, chance.randint(0, min(5, len(names)))))
        landed, blamed, batches = work_off(names, bad.isdisjoint)
        assert (landed, set(blamed)) == ([each for each in names if each not in bad], bad)
        for name in bad:
            checked = [batch for batch in batches if name in batch]
            assert len(checked) > 1 and checked[-1] == [name]


def test_a_resolver_holds_back_only_later_beads_that_change_its_files():
    queue = [
        entry("earlier", files=["f"]),
        entry("resolver", files=["f"], state="resolving"),
        entry("later", files=["f", "g"]),
        entry("elsewhere", files=["g"]),
    ]
    assert [each.session for each in next_batch(queue)] == ["earlier", "elsewhere"]


def test_beads_with_different_checks_are_not_stacked():
    queue = [entry("a", runner="host"), entry("b", runner="container"), entry("c", runner="host")]
    assert [each.session for each in next_batch(queue)] == ["a", "c"]
