import itertools

import numpy as np
import pytest
import scipy.stats

import orl_torch as orl


@pytest.mark.parametrize(("life", "lead_time"), [(1, 1), (2, 1), (3, 2), (1, 3)])
@pytest.mark.parametrize("issue", ["lifo", "fifo"])
def test_it_matches_a_shelf_of_single_units(life, lead_time, issue):
    mdp = orl.envs.perishable_inventory(3, life, lead_time, 2, 6, 2.0, issue).mdp
    states = list(itertools.product(range(3), repeat=life + lead_time - 1))
    below = scipy.stats.gamma(4, scale=0.5).cdf(np.arange(6) + 0.5)
    table, costs = np.zeros(mdp.kernel.shape), np.zeros((len(states), 3))
    for (s, state), order in itertools.product(enumerate(states), range(3)):
        under_way, stock = state[: lead_time - 1], state[lead_time - 1 :]
        ages = sorted(np.repeat(range(life), stock), reverse=issue == "fifo")
        for demand, chance in enumerate(np.diff(below, prepend=0, append=1)):
            *kept, spoiled = (ages[demand:].count(age) for age in range(life))
            table[s, order, states.index((order, *under_way, *kept))] += chance
            lacking = max(demand - len(ages), 0)
            costs[s, order] += chance * (3 * order + 5 * lacking + 7 * spoiled + sum(kept))
    np.testing.assert_allclose(mdp.kernel.to_dense(), table, atol=1e-12)
    np.testing.assert_allclose(mdp.rewards, -costs, atol=1e-12)
