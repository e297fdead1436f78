"""Gives a trade on several underlyings a market for each, and their correlations."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from riskengine.columns import Array, Ragged, groups_of, joined, places_in, repeated, row_codes
from riskengine.inputs.limits import MAX_LEGS
from riskengine.inputs.rows import Rows
from riskengine.market.underliers import Underliers
from riskengine.models.base import Model
from riskengine.products.base import LegToday, Product, Today
from riskengine.products.trades import Leg, Positions
from riskengine.resolve.correlations import nearest_valid
from riskengine.resolve.labels import listings_of
from riskengine.resolve.underliers import MarketResolver

INDEX_LEVEL = 100.0  # the spot of a trade that has several


def leg_counts(rows: Rows, labels: pa.Array, underlyings: Array) -> Array:
    """Rejects the rows whose list of names is not sound."""
    counts = np.zeros(len(rows), int)
    for code, places in groups_of(underlyings):
        names, users = labels[code].as_py().split(";"), underlyings == code
        rows.reject(users & (len(names) > MAX_LEGS), "underlying", f"the limit is {MAX_LEGS} names")
        rows.reject(users & (len(set(names)) < len(names)), "underlying", "it lists a name twice")
        counts[places] = len(names)
    for name in ("spot", "dividends"):
        remedy = "it cannot serve several underlyings; give them in --market"
        rows.reject((counts > 1) & rows.given(name), name, remedy)
    return counts


def legs_today(
    rows: Rows, product: Product, today: Today, held: Positions, resolver: MarketResolver
) -> Today:
    """The rows have equally many legs. They go by name, unless the product reads their order."""
    known, (labels, codes) = resolver.labels, np.unique(held.underlying, return_inverse=True)
    names = np.array([label.split(";") for label in known.take(labels).to_pylist()])[codes]
    places = np.broadcast_to(np.arange(names.shape[1]), names.shape)
    if not product.keeps_order_of_legs:
        names = np.take_along_axis(names, places := names.argsort(axis=1), axis=1)
    legs = []
    for own in names.T:
        listings = listings_of(texts := pa.array(own, pa.string()), resolver.market)
        view = rows.with_cells("underlying", texts)
        legs.append(
            LegToday(view, own, places_in(texts, known), listings, resolver.spot(view, listings))
        )
    spot = legs[0].spot if len(legs) == 1 else np.full(len(rows), INDEX_LEVEL)
    return replace(today, spot=spot, legs=tuple(legs), written_places=places)


def _correlations(rows: Rows, today: Today, resolver: MarketResolver) -> Ragged:
    """Below the diagonal, row by row."""
    names, lower = (
        np.column_stack([leg.names for leg in today.legs]),
        np.tril_indices(len(today.legs), -1),
    )
    found = np.zeros((len(rows), len(lower[0])))
    for _, places in groups_of(row_codes(np.column_stack([leg.underlying for leg in today.legs]))):
        users, ordered = rows.subset(places), sorted(own := names[places[0]].tolist())
        pairs = [[frozenset((a, b)) for a in ordered] for b in ordered]
        matrix = np.array(
            [
                [resolver.correlations.get(p, np.nan if len(p) > 1 else 1) for p in row]
                for row in pairs
            ]
        )
        everyone = np.ones(len(users), bool)
        if len(missing := np.argwhere(np.isnan(matrix))):
            pair = " and ".join(ordered[n] for n in missing[0])
            remedy = (
                f"no correlation of {pair}; add it to the market's correlations, or give --history"
            )
            users.reject(everyone, "underlying", remedy)
            continue
        if np.linalg.eigvalsh(matrix)[0] < -1e-9:
            mended = nearest_valid(matrix)
            remark = (
                "no stocks can have these correlations, so the nearest that can are taken, "
                f"up to {np.abs(mended - matrix).max():.3f} away"
            )
            users.warn_of(everyone, "underlying", remark)
            matrix = mended
        ranks = [ordered.index(name) for name in own]
        found[places] = matrix[np.ix_(ranks, ranks)][lower]
    return Ragged.counted(np.full(len(rows), found.shape[1], np.int32), found.ravel())


def resolve_legs(
    rows: Rows,
    product: Product,
    model: Model,
    today: Today,
    held: Positions,
    resolver: MarketResolver,
) -> tuple[Underliers, dict[str, Leg]]:
    """The trade's own market discounts, and lays out its steps and bumps."""
    ranks = np.column_stack([leg.names for leg in today.legs]).argsort(axis=1).argsort(axis=1)
    legs, keys = {}, repeated(np.uint64(0), len(rows))
    for number, leg in enumerate(today.legs):
        given = Underliers.at(leg.spot, today.years)
        market = resolver.underliers(
            leg.rows, given, product.needs, model, leg.listing, held.currency
        )
        market = resolver.as_quantos(leg.rows, market, model, leg.listing, held.currency, True)
        legs[str(number)] = Leg(market, leg.underlying, ranks[:, number], keys)
    markets = [leg.underliers for leg in legs.values()]
    paid = joined([market.dividends for market in markets])
    vol = np.max([market.typical_vol for market in markets], axis=0)
    lead = replace(
        Underliers.at(today.spot, today.years),
        rate=markets[0].rate,
        parameters=markets[0].parameters,
        dividends=replace(paid, values=0 * paid.values).keep(~paid.repeats()),
        vol=vol,
        typical_vol=vol,
        skewed=np.any([market.skewed for market in markets], axis=0),
        correlations=_correlations(rows, today, resolver),
    )
    return lead, legs
