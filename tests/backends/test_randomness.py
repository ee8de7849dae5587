import numpy as np
import pytest
from scipy import stats

from qkfail.backends.randomness import binomial, normal

KEYS = np.arange(200_000, dtype=np.uint64)


@pytest.mark.parametrize(
    ("trials", "p"),
    [(1, 0.3), (8, 0.5), (20, 0.5), (128, 0.07), (128, 0.08), (1024, 0.995), (10**9, 0.4)],
)
def test_draws_are_binomial(trials, p):
    draws = binomial(KEYS, trials, np.full(len(KEYS), p))
    edges = np.unique(stats.binom.ppf([1e-4, *np.linspace(0.01, 0.99, 50), 1], trials, p))
    expected = len(KEYS) * np.diff(stats.binom.cdf(edges, trials, p), prepend=0)
    seen = np.bincount(np.searchsorted(edges, draws), minlength=len(edges))
    assert stats.chisquare(seen, expected).pvalue > 1e-3
    for other in normal(KEYS), np.roll(draws, 1):
        assert abs(np.corrcoef(draws, other)[0, 1]) < 0.01


def test_certain_outcomes_survive_round_off():
    assert binomial(KEYS[:4], 50, np.array([-1e-16, 0, 1, 1 + 1e-15])).tolist() == [0, 0, 50, 50]
