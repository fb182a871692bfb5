"""Each hand-set factor is needed: on some log, an interval fails or grows wider without it."""

import pytest
from calibrate_constants import CASES

from orl_torch.offline.core import constants

LOST = {
    "RARE_OUTCOME": 1007,
    "FEWEST_EPISODES": 1000,
    "DISAGREEMENT": 1000,
    "SECOND_ORDER": 1001,
    "WINDOW_PRICE": 1004,
    "UNCORRECTED": 1037,
    "SHORTFALL": 1004,
    "UNLIKE": 1000,
    "DEAD_WEIGHTS": 1001,
    "EASING": 1005,
    "POOLED_SHIFT": 1001,
    "CONVINCED": 1007,
    "PLANS_RISK": 1114,
    "CLEAR_GAIN": 1002,
    "ADAPTIVE_WEIGHTS": 1077,
}
"""The first seed on which each one's case fails without it, as its script lists them."""
WIDER = ("MIN_EFFECTIVE_SIZE", "FULL_PRODUCT_PRICE", "OUTLASTS", "LONG_HORIZON")


def test_every_constant_has_a_case_and_a_test():
    assert set(filter(str.isupper, vars(constants))) == set(CASES) == {*LOST, *WIDER}


@pytest.mark.parametrize(("constant", "seed"), LOST.items())
def test_an_interval_fails_without(constant, seed):
    assert CASES[constant].outcome(seed).holds
    assert not CASES[constant].without(constant, seed).holds


@pytest.mark.parametrize("constant", WIDER)
def test_intervals_are_wider_without(constant):
    case, seeds = CASES[constant], range(1000, 1003)
    kept = sum(case.outcome(seed).width for seed in seeds)
    assert sum(case.without(constant, seed).width for seed in seeds) > 1.1 * kept
