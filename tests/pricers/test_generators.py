"""Seeded statistical tests of every generator, which a deliberately bad one must fail."""

import json

import numpy as np
import pytest
from helpers import CALL, REFERENCE, book, priced, run
from scipy import stats
from scipy.special import ndtr, ndtri

from riskengine.errors import InputError
from riskengine.pricers import streams
from riskengine.pricers.draws import Draws

GENERATORS = ["philox", "tausworthe", "wallace", "sobol"]
STEPS, PATHS, SIGMAS = 72, 16384, 5


def correlation_score(a, b):
    return abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) * np.sqrt(a.size)


def failed_checks(draw, neighbours_are_independent=True):
    """`draw(key, batch)` gives normals by step and path."""
    z = draw(1, 0).astype(float)
    n, scores = z.size, {}
    for power, mean, variance in ((1, 0, 1), (2, 1, 2), (3, 0, 15), (4, 3, 96), (6, 15, 10170)):
        scores[f"moment {power}"] = abs((z**power).mean() - mean) / np.sqrt(variance / n)
    for sign in (-1, 1):
        for level in (3, 4):
            expected = n * ndtr(-level)
            scores[f"tail {sign * level}"] = abs((sign * z > level).sum() - expected) / np.sqrt(
                expected
            )
    scores["ks"] = -ndtri(stats.kstest(z.ravel(), "norm").pvalue / 2)
    scores["ks of sums"] = -ndtri(stats.kstest(z.sum(axis=0) / np.sqrt(STEPS), "norm").pvalue / 2)
    for lag in (1, 2, 4, 8):
        scores[f"lag {lag}"] = correlation_score(z[:-lag], z[lag:])
        scores[f"lag {lag} of squares"] = correlation_score(z[:-lag] ** 2, z[lag:] ** 2)
    if neighbours_are_independent:
        scores["next path"] = correlation_score(z[:, :-1], z[:, 1:])
        scores["next batch"] = correlation_score(z, draw(1, 1))
        scores["next key"] = correlation_score(z, draw(2, 0))
    return {name for name, score in scores.items() if not score < SIGMAS}


@pytest.mark.parametrize("generator", GENERATORS)
def test_draws_are_standard_normal_and_uncorrelated(generator, backend):
    def draw(key, batch):
        return Draws(backend, key, batch).normals(generator, STEPS, PATHS)

    # Sobol points are dependent by design; it is their batch means that must not be.
    assert not failed_checks(draw, neighbours_are_independent=generator != "sobol")


def test_sobol_batches_and_keys_have_independent_means(backend):
    means = np.array(
        [
            [Draws(backend, key, batch).normals("sobol", 8, 64).mean(axis=1) for batch in range(32)]
            for key in range(16)
        ]
    )
    assert correlation_score(means[:, :-1], means[:, 1:]) < SIGMAS
    assert correlation_score(means[:-1], means[1:]) < SIGMAS
    assert abs(stats.ttest_1samp(means.sum(axis=2).ravel(), 0).statistic) < SIGMAS


def test_the_checks_catch_bad_generators():
    def consecutive_seeds(key, batch):
        state, rows = np.arange(PATHS, dtype=np.uint32) + np.uint32(key + batch), []
        for _ in range(STEPS):
            state = state * np.uint32(69069) + np.uint32(1)
            rows.append(ndtri((state + 0.5) / 2**32))
        return np.array(rows)

    def sum_of_twelve(key, batch):
        return np.random.default_rng([key, batch]).random((12, STEPS, PATHS)).sum(axis=0) - 6

    def sticky(key, batch):
        z = np.random.default_rng([key, batch]).standard_normal((STEPS + 1, PATHS))
        return (z[1:] + 0.02 * z[:-1]) / np.hypot(1, 0.02)

    assert {"next path", "next key"} <= failed_checks(consecutive_seeds)
    assert {"moment 4", "tail 3", "ks"} <= failed_checks(sum_of_twelve)
    assert "lag 1" in failed_checks(sticky)


def test_philox_known_answers(backend):
    for vector in json.loads((REFERENCE / "philox4x32_10_kat.json").read_text())["vectors"]:
        counter, (low, high), expected = (
            [int(w, 16) for w in vector[n]] for n in ("counter", "key", "expected")
        )
        assert Draws(backend, high << 32 | low).philox(counter) == expected


def test_philox_counters_hold_position_path_and_batch(backend):
    draws = Draws(backend, key=7, batch=5, first_path=64)
    assert draws.words("philox", 12, 32)[8:, 3].tolist() == draws.philox([2, 67, 5, 0])


def test_box_muller_against_numpy(backend):
    draws = Draws(backend, key=3)
    words = draws.words("philox", 8, 4096).view(np.int32).astype(float)
    radius, angle = (
        np.sqrt(np.abs(2 * np.log((np.abs(words[::2]) + 0.5) / 2**31))),
        words[1::2] * np.pi / 2**31,
    )
    expected = np.stack([radius * np.cos(angle), radius * np.sin(angle)], axis=1).reshape(8, -1)
    np.testing.assert_allclose(draws.normals("philox", 8, 4096, "double"), expected, atol=1e-12)
    np.testing.assert_allclose(draws.normals("philox", 8, 4096), expected, atol=1e-4)


def test_tausworthe_follows_the_published_recurrences(backend):
    draws = Draws(backend, key=9)
    a, b, c, d = draws.philox([0, 0, 0, 5])  # the counter that seeds path 0
    a, b, c, expected, word = a | 16, b | 16, c | 16, [], 0xFFFFFFFF
    for _ in range(40):
        a = ((a & 0xFFFFFFFE) << 12 & word) ^ (((a << 13 & word) ^ a) >> 19)
        b = ((b & 0xFFFFFFF8) << 4 & word) ^ (((b << 2 & word) ^ b) >> 25)
        c = ((c & 0xFFFFFFF0) << 17 & word) ^ (((c << 3 & word) ^ c) >> 11)
        d = (1664525 * d + 1013904223) & word
        expected.append(a ^ b ^ c ^ d)
    assert draws.words("tausworthe", 40, 32)[:, 0].tolist() == expected


def test_sobol_directions_match_scipy():
    reverse = np.vectorize(lambda word: int(f"{word:032b}"[::-1], 2))
    directions, index = reverse(streams.sobol_directions()), np.arange(4096)
    gray, points = index ^ index >> 1, np.zeros((4096, 64), np.int64)
    for bit in range(12):
        points ^= (gray >> bit & 1)[:, None] * directions[:, bit]
    np.testing.assert_array_equal(points / 2**32, stats.qmc.Sobol(64, scramble=False).random(4096))


def test_scrambled_sobol_end_points_stay_stratified(backend):
    ends = Draws(backend, key=4).normals("sobol", 100, 1024, "double").sum(axis=0) / 10
    assert sorted((ndtr(ends) * 1024).astype(int)) == list(range(1024))


@pytest.mark.parametrize("generator", GENERATORS)
def test_any_range_of_paths_can_be_drawn_alone(generator, backend):
    whole = Draws(backend, key=5).normals(generator, 41, 256)
    np.testing.assert_array_equal(
        Draws(backend, key=5, first_path=160).normals(generator, 41, 64), whole[:, 160:224]
    )


@pytest.mark.parametrize("generator", GENERATORS[:3])
def test_antithetic_paths_are_mirror_images(generator, backend):
    z = Draws(backend).normals(generator, 20, 128, antithetic=True)
    np.testing.assert_array_equal(z[:, ::2], -z[:, 1::2])
    assert len(np.unique(z[0])) == 128


@pytest.mark.parametrize(
    ("kind", "tolerance"), [("float", 3e-6), ("spline", 3e-6), ("double", 1e-13)]
)
def test_inverse_normal_is_finite_symmetric_and_accurate(kind, tolerance, backend):
    words = (
        np.random.default_rng(0).integers(2**31, size=4096, dtype=np.uint32)
        >> np.arange(4096, dtype=np.uint32) % 32
    )
    words[:2] = 0, 2**31 - 1
    lower, upper = (Draws(backend).quantiles(w, kind) for w in (words, ~words))
    np.testing.assert_allclose(lower, ndtri((words + 0.5) / 2**32), rtol=0, atol=tolerance)
    np.testing.assert_array_equal(lower, -upper)


def test_colliding_stream_keys_are_refused():
    assert (
        len(set(streams.stream_keys(0, ["A", "B"])) | set(streams.stream_keys(1, ["A", "B"]))) == 4
    )
    with pytest.raises(InputError, match="share a key"):
        streams.stream_keys(0, ["A", "A"])


ASIAN = CALL | {"product": "asian", "option_type": "put", "strike": 87.0, "spot": 90.0, "vol": 0.13}
ASIAN |= {"rate": 0.025, "dividend_yield": 0.06, "observations": 12}
ASIAN_PRICE = 2.11183889635  # open-asian-005
BARRIER = CALL | {
    "product": "barrier",
    "strike": 136.79,
    "years": 2.1506849315068495,
    "spot": 170.01,
}
BARRIER |= {"vol": 0.309, "rate": 0.0721, "dividend_yield": 0.0, "observations": 52}
BARRIER |= {"barrier_type": "up_out", "barrier": 200.63, "method": "mc"}
BARRIER_PRICE = 2.198612905343  # open-barrier-046


@pytest.mark.parametrize("rng", GENERATORS)
def test_intervals_cover_the_truth_for_trades_and_books(rng, device, tmp_path):
    """Each underlying is a fresh stream, so 600 of them stand for 600 seeds. A book's trades share
    their draws, and its error must allow for that."""
    legs = [(ASIAN, 3, ASIAN_PRICE), (ASIAN, 2, ASIAN_PRICE), (BARRIER, -1, BARRIER_PRICE)]
    rows = [
        t | {"quantity": q, "book": f"B{n}", "underlying": f"U{n}"}
        for n in range(600)
        for t, q, _ in legs
    ]
    result = run(book(*rows), tmp_path, device, rng=rng)
    trades, books = result.trades, result.totals.query("level == 'book'")
    width = stats.t.ppf(0.975, 31)
    covered = [
        ((trades.price[leg::3] - legs[leg][2]).abs() < width * trades.std_error[leg::3]).mean()
        for leg in (0, 2)
    ]
    covered.append(
        ((books.value - sum(q * p for _, q, p in legs)).abs() < width * books.std_error).mean()
    )
    print(rng, covered)
    assert all(0.92 < share < 0.98 for share in covered), covered


def test_hedges_net_only_when_they_share_draws(tmp_path):
    spread = book({"quantity": 1}, {"quantity": -1, "strike": 87.1}, **ASIAN, underlying="X")
    shared, apart = (
        run(spread, tmp_path / s, streams=s, rng="philox").summary["std_error"]
        for s in ("underlying", "trade")
    )
    assert shared < 0.1 * apart


@pytest.mark.parametrize(
    ("terms", "switch", "gain"),
    [
        (ASIAN, {"control_variates": "auto"}, 10),
        (ASIAN | {"strike": 100.0}, {"antithetic": "on"}, 2),
        (ASIAN, {"rng": "sobol"}, 5),
        (BARRIER | {"observations": 8}, {"conditioning": "on"}, 1.2),
    ],
    ids=["control", "antithetic", "sobol", "conditioning"],
)
def test_variance_reduction_pays(terms, switch, gain):
    plain = {
        "rng": "philox",
        "antithetic": "off",
        "control_variates": "off",
        "conditioning": "off",
        "paths": 16384,
    }
    before, after = (priced(book(*[terms] * 8), **options) for options in (plain, plain | switch))
    assert before.std_error.mean() > gain * after.std_error.mean()
    assert abs(before.price.mean() - after.price.mean()) < 2 * before.std_error.mean()


def test_a_control_that_paid_a_trifle_in_the_pilot_does_no_harm(device):
    """The strikes are so close that, for some, one pilot path's geometric mean just pays."""
    strikes, dates = np.linspace(125, 160, 3000), 12
    terms = CALL | {"product": "asian", "observations": dates, "underlying": "X", "spot": 100.0}
    terms |= {"years": 1.0, "vol": 0.2, "rate": 0.0, "dividend_yield": 0.0}
    found = priced(book(*[terms] * len(strikes)).assign(strike=strikes), device, paths=8192)
    steps = np.random.default_rng(0).normal(-0.02 / dates, 0.2 / np.sqrt(dates), (10**6, dates))
    means = 100 * np.exp(steps.cumsum(axis=1)).mean(axis=1)
    paying = means[means > strikes[0], None]
    paid = (np.maximum(paying - some, 0) for some in np.split(strikes, 30))
    sums, squares = np.hstack([[own.sum(axis=0), (own**2).sum(axis=0)] for own in paid])
    plain_error = np.sqrt(squares / len(means) / 8192)
    assert (np.abs(found.price - sums / len(means)) < 4 * plain_error).all()


@pytest.mark.parametrize("precision", ["mixed", "double"])
def test_shared_samples_match_black_scholes(precision, device):
    generator = np.random.default_rng(0)
    spot, strike, years = (generator.uniform(*limits, 64) for limits in ((5, 50), (10, 25), (1, 5)))
    options = book(*[CALL] * 64).assign(
        spot=spot, strike=strike, years=years, vol=0.1, rate=0.06, dividend_yield=0
    )
    found = priced(options, device, method="mc", shared_samples=True, precision=precision)
    upper = (np.log(spot / strike) + 0.065 * years) / (0.1 * np.sqrt(years))
    exact = spot * ndtr(upper) - strike * np.exp(-0.06 * years) * ndtr(upper - 0.1 * np.sqrt(years))
    assert (found.price - exact).abs().sum() / exact.sum() < 1e-6
    assert (found.paths == 262_144).all() and found.std_error.max() > 0


def test_paths_double_to_the_target_and_a_capped_trade_is_flagged(device):
    options = {"rng": "philox", "target_error": 5e-5}
    met, capped = (
        priced(book(BARRIER), device, **options, **cap).iloc[0]
        for cap in ({}, {"max_paths": 16384})
    )
    half = priced(book(BARRIER), device, rng="philox", paths=int(met.paths) // 2).iloc[0]
    assert met.std_error <= 5e-5 * met.spot < half.std_error
    assert met.price == priced(book(BARRIER), device, rng="philox", paths=int(met.paths)).price[0]
    assert capped.paths == 16384 and "cap" in capped.message
