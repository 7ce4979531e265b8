"""What requests to a model cost at its maker's list prices, as genai-prices ships them."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, NamedTuple

_STANDARD_TIERS = (None, "standard", "default", "auto")
# A price changes on a date, or at a half hour of the day.
_PERIOD_SECONDS = 1800

Rates = tuple[tuple[str, Any], ...]


class ModelRequest(NamedTuple):
    at: float
    model: str
    tier: str | None
    """The speed or service tier that it was served at, such as `fast`."""
    input: int
    """With the cached tokens."""
    output: int
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0
    """The part of `cache_write` that is kept for an hour, which costs more."""


def cost_of(requests: Iterable[ModelRequest]) -> tuple[float, int]:
    """Return the dollars for the requests whose price is known, and the number of their tokens."""
    alike: dict[Rates, list[ModelRequest]] = {}
    for each in requests:
        bands = _bands(each.model, each.tier, int(each.at // _PERIOD_SECONDS))
        if rates := next((rates for start, rates in bands if each.input > start), None):
            alike.setdefault(rates, []).append(each)
    dollars, tokens = 0.0, 0
    for rates, group in alike.items():
        with suppress(ValueError):  # More tokens are said to be cached than were sent.
            dollars += _cost_at(rates, group)
            tokens += sum(each.input + each.output for each in group)
    return dollars, tokens


def _cost_at(rates: Rates, requests: list[ModelRequest]) -> float:
    from genai_prices.types import ModelPrice, Usage

    kinds = ("input", "output", "cache_read", "cache_write", "cache_write_1h")
    used = {f"{kind}_tokens": sum(getattr(each, kind) for each in requests) for kind in kinds}
    return float(ModelPrice(**dict(rates)).calc_price(Usage(**used))["total_price"])


@lru_cache(maxsize=4096)
def _bands(model: str, tier: str | None, period: int) -> list[tuple[int, Rates]]:
    """List a model's rates by the size of input above which each holds, the largest first."""
    from genai_prices.data_snapshot import get_snapshot
    from genai_prices.types import TieredPrices

    try:
        _, known = get_snapshot().find_provider_model(model, None, None, None)
    except LookupError:
        return []
    moment = datetime.fromtimestamp(period * _PERIOD_SECONDS, UTC)
    variants = (
        each.when
        for each in known.price_variants or ()
        if not each.constraint or each.constraint.active(moment)
    )
    variant = next((when for when in variants if [*when.values()] == [tier]), None)
    if not variant and tier not in _STANDARD_TIERS:
        return []
    prices = vars(known.get_prices(moment, variant))
    steps = {
        name: {-1: price.base} | {step.start: step.price for step in price.tiers}
        if isinstance(price, TieredPrices)
        else {-1: price}
        for name, price in prices.items()
        if price is not None
    }

    def rates_above(size: int) -> Rates:
        return tuple((name, by[max(at for at in by if at <= size)]) for name, by in steps.items())

    starts = sorted({start for by_start in steps.values() for start in by_start}, reverse=True)
    return [(start, rates_above(start)) for start in starts]
