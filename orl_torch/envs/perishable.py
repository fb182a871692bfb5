"""Ordering a product that spoils: an MDP that is too large for a table."""

import torch
from torch import Tensor

from orl_torch.checks import check_choice, check_count, check_range
from orl_torch.envs.environment import Environment
from orl_torch.kernels import FunctionKernel
from orl_torch.mdp import MDP

ORDERING, SHORTAGE, WASTE, HOLDING = 3.0, 5.0, 7.0, 1.0
"""The cost of a unit that is ordered, is lacking, spoils, or stays for another day."""


def perishable_inventory(
    horizon: int | None = 20,
    life: int = 2,
    lead_time: int = 1,
    max_order: int = 10,
    max_demand: int = 100,
    mean_demand: float = 4.0,
    issue: str = "lifo",
    discount: float = 0.99,
) -> Environment:
    """The problem of De Moor, Gijsbrechts and Boute (2022), with a `FunctionKernel`.

    An order of up to `max_order` units arrives after `lead_time` days, and keeps for `life` days.
    A day's demand is gamma distributed, with a standard deviation of half its mean, and rounded.
    It takes the newest units first, or with `issue="fifo"` the oldest. Rewards are minus the costs.

    A state's digits, in base `max_order` + 1, are the orders under way and then the stock by age,
    the newest first. So there are (`max_order` + 1)^(`life` + `lead_time` - 1) states.
    """
    check_choice("issue", issue, ("lifo", "fifo"))
    base, life = check_count("max_order", max_order) + 1, check_count("life", life)
    states, shelves = base ** (life + check_count("lead_time", lead_time) - 1), base**life
    chances = _demand(
        check_range("mean_demand", mean_demand, 1e-6), check_count("max_demand", max_demand)
    )

    def sell(state: Tensor, demand: Tensor) -> tuple[list[Tensor], Tensor]:
        """What is left of each age, the newest first, and the demand that was not met."""
        stock = [(state // base**digit % base).int() for digit in reversed(range(life))]
        demand = demand.int()
        for age in range(life) if issue == "lifo" else reversed(range(life)):
            surplus = stock[age] - demand
            stock[age] = surplus.clamp(min=0)
            demand = stock[age] - surplus
        return stock, demand

    def step(state: Tensor, order: Tensor, demand: Tensor) -> tuple[Tensor, Tensor]:
        kept = torch.zeros_like(state, dtype=torch.int32)
        for left in sell(state, demand)[0][:-1]:  # the oldest spoil
            kept = left.add(kept, alpha=base)
        under_way = order * (states // shelves) + state // shelves
        return under_way * (shelves // base) + kept.long(), chances.to(demand.device)[demand]

    def cost_of(shelf: Tensor) -> Tensor:
        (*kept, spoiled), lacking = sell(shelf.unsqueeze(-1), torch.arange(len(chances)))
        return (SHORTAGE * lacking + WASTE * spoiled + HOLDING * sum(kept)).double() @ chances

    kernel = FunctionKernel(step, states, base, len(chances))
    costs = torch.cat([cost_of(x) for x in kernel.runs(torch.arange(shelves))])
    rewards = -costs.repeat(states // shelves).unsqueeze(-1) - ORDERING * torch.arange(base)
    return Environment(MDP(kernel, rewards, horizon, torch.arange(states) == 0, discount))


def _demand(mean: float, most: int) -> Tensor:
    """The probabilities of 0 to `most` units. The last takes all greater demand."""
    edges = torch.arange(most, dtype=torch.float64) + 0.5
    above = torch.special.gammaincc(edges.new_tensor(4.0), 4 * edges / mean)
    return -torch.diff(above, prepend=edges.new_ones(1), append=edges.new_zeros(1))
