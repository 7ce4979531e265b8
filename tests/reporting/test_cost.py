"""Prices. The expected ones are worked out from the makers' lists, in dollars a million tokens."""

import json
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from gemba_tasks.agents.providers import refresh
from gemba_tasks.core.prices import ModelRequest, cost_of
from gemba_tasks.ledger.profile import Profile
from gemba_tasks.ledger.sessions import Share
from gemba_tasks.ledger.totals import totals_by_agent
from gemba_tasks.sessions import events, reducer
from gemba_tasks.sessions.spool import write_report
from tests.support.sessions import force, stage_session

AT = datetime(2027, 1, 4, tzinfo=UTC).timestamp()
SONNET = "claude-sonnet-4-5-20250929"


def dollars(*requests):
    return cost_of(ModelRequest(AT, *each) for each in requests)[0] * 1e6


def test_cached_tokens_have_their_own_prices():
    assert dollars((SONNET, None, 100_000, 1000, 80_000, 15_000, 5000)) == pytest.approx(
        5000 * 3 + 80_000 * 0.30 + 10_000 * 3.75 + 5000 * 6 + 1000 * 15
    )
    assert dollars(("gpt-5", None, 10_000, 100, 9000)) == pytest.approx(
        1000 * 1.25 + 9000 * 0.125 + 100 * 10
    )


def test_the_price_of_a_long_context_holds_for_one_request_and_not_for_their_sum():
    assert dollars(*[(SONNET, None, 200_000, 0)] * 3) == pytest.approx(600_000 * 3)
    assert dollars((SONNET, None, 200_001, 10), (SONNET, None, 10, 0)) == pytest.approx(
        200_001 * 6 + 10 * 22.5 + 10 * 3
    )


def test_a_faster_tier_costs_more():
    assert dollars(("gpt-5", "priority", 1000, 0)) == 2 * dollars(("gpt-5", "default", 1000, 0))


@pytest.mark.parametrize(
    "request_",
    [
        ("claude-opus-4-99", None, 10, 1),
        ("my-own-model", None, 10, 1),
        (SONNET, "warp", 10, 1),
        (SONNET, None, 10, 1, 11),
    ],
    ids=["newer", "unknown", "tier", "more cached than sent"],
)
def test_no_price_is_guessed(request_):
    assert cost_of([ModelRequest(AT, *request_)]) == (0, 0)


def test_a_reply_that_claude_code_reports_twice_is_priced_once_with_its_own_model(repo):
    profile = Profile("claude", "claude", provider="claude")
    session = stage_session(repo, "a", profile=profile)
    session = force(session, traits=replace(session.traits, reports_tokens=True))

    def reply(id_, model, **usage):
        message = {"id": id_, "model": model, "usage": usage}
        return json.dumps({"type": "assistant", "message": message}) + "\n"

    cached = {"input_tokens": 10, "cache_read_input_tokens": 1000}
    first = reply("m1", SONNET, output_tokens=1, **cached)
    again = reply("m1", SONNET, output_tokens=50, **cached)
    helper = reply("m2", "claude-haiku-4-5", input_tokens=100, output_tokens=10)
    for text in (first, again + again + helper):
        write_report(session.spool, "usage", text.encode())
    session = reducer.record(refresh(session), events.Usage("driver", 7, 0))

    used = totals_by_agent(repo.project, [session])["claude"]
    assert used.dollars * 1e6 == pytest.approx(10 * 3 + 1000 * 0.30 + 50 * 15 + 100 * 1 + 10 * 5)
    assert "1,177 tokens, under $0.01 for 1,170 of them at list prices" in str(used)


def test_each_agent_of_a_bead_that_was_passed_on_has_its_own_cost(repo):
    session = stage_session(repo, "a", profile=Profile("codex", "codex", provider="codex"))
    session = force(session, traits=replace(session.traits, reports_tokens=True))
    first = events.Usage("hook", 100_000, 0, SONNET, at=AT)
    reducer.record(session, first, events.Usage("driver", 200_000, 0, "gpt-5", at=AT + 2))
    share = Share(agent="claude", turns=1, tokens_in=100_000, tokens_out=0, ended_at=AT + 1)

    used = totals_by_agent(repo.project, [force(session, earlier=[share])])

    assert {agent: (each.tokens, each.cost) for agent, each in used.items()} == {
        "claude": (100_000, 0.30),
        "codex": (200_000, 0.25),
    }
