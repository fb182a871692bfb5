"""A shop that restocks: an environment whose states are measurements."""

from typing import Any

import numpy as np

from orl_torch.envs.simulator import Rng, Simulator, softmax

ORDERS, SHELF = np.array([0, 3, 6]), 15
PRICE, DELIVERY, STORAGE = 3.0, 0.8, 0.15


def inventory(horizon: int = 20) -> Simulator:
    """Each day the shop sells what it can, and may order 3 or 6 units for the next.

    It sees its stock, the expected demand, which drifts, the day's cost of a unit, and the
    temperature, which does not matter. The logger orders at random, the less the more it has.
    """

    def start(rng: Rng, n: int) -> Any:
        return np.column_stack([rng.uniform([0, 1, 1], [6, 4, 2], (n, 3)), rng.normal(15, 8, n)])

    def step(rng: Rng, x: Any, action: Any, day: int) -> tuple[Any, Any, Any]:
        (stock, demand, cost, _), following, order = x.T, start(rng, len(x)), ORDERS[action]
        sold = np.minimum(demand * rng.gamma(4, 0.25, len(x)), stock)
        following[:, 0] = np.minimum(stock - sold + order, SHELF)
        following[:, 1] = 0.8 * demand + 0.2 * following[:, 1]
        profit = PRICE * sold - cost * order - DELIVERY * (order > 0) - STORAGE * stock
        return following, profit, np.zeros(len(x), bool)

    return Simulator(
        ("stock", "demand", "cost", "temperature"),
        ("wait", "order 3", "order 6"),
        horizon,
        start,
        step,
        lambda x: softmax(0.25 * x[:, 0] - 0.8, 0.0, -0.3),
    )
