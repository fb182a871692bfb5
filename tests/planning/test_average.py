import numpy as np
import pytest
import scipy.optimize
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

import orl_torch as orl

import cases
from oracles import numpy


def best_gain(mdp):
    """The least g for which some h has g + h >= r + P h, by a linear program."""
    usable = numpy(mdp.allowed)
    drift = (numpy(mdp.kernel.to_dense()) - np.eye(mdp.states)[:, None])[usable]
    rows, costs = np.column_stack([drift, -np.ones(len(drift))]), np.eye(mdp.states + 1)[-1]
    return scipy.optimize.linprog(costs, rows, -numpy(mdp.rewards)[usable], bounds=(None, None)).fun


def assert_optimal(mdp, found):
    assert float(found.gain) == pytest.approx(best_gain(mdp), abs=1e-8)
    q = mdp.masked(mdp.rewards + mdp.kernel.expect(found.bias))
    for value in (q.amax(-1), q.where(found.policy == 1, 0).sum(-1)):
        assert_close(value, found.gain + found.bias, rtol=0, atol=1e-8)


@pytest.mark.parametrize("kind", cases.EVERY_KIND)
@pytest.mark.parametrize("states", [6, 150])
def test_the_gain_matches_a_linear_program(kind, states, device):
    rng = np.random.default_rng(states)
    kernel, allowed = cases.any_kernel(kind, rng, states, 3), cases.mask(rng, states, 3)
    mdp = orl.MDP(kernel, rng.standard_normal((states, 3)), allowed=allowed).to(device)
    assert_optimal(mdp, orl.average_reward(mdp))


@pytest.mark.parametrize("seed", range(20))
def test_deterministic_problems_whose_policies_are_periodic_or_have_several_classes(seed):
    rng = np.random.default_rng(seed)
    targets = np.column_stack([np.roll(np.arange(12), 1), rng.integers(12, size=(12, 2))])
    mdp = orl.MDP(np.eye(12)[targets], rng.random((12, 3)).round(1 + seed % 2 * 8))
    assert_optimal(mdp, orl.average_reward(mdp))


def test_a_cycle_has_its_closed_form_for_each_task():
    mdp = orl.MDP([[[0, 1]], [[1, 0]]], torch.tensor([[1.0, 0], [2, 6]]).view(2, 1, 2, 1))
    found = orl.average_reward(mdp)
    assert found.gain.tolist() == pytest.approx([0.5, 4])
    assert found.bias.flatten().tolist() == pytest.approx([0.25, -0.25, -1, 1])


def test_a_river_with_a_horizon_and_rows_in_float32():
    river = orl.envs.riverswim(states=30).mdp
    assert_optimal(river, orl.average_reward(river))
    assert float(orl.average_reward(river.to(torch.float32)).gain) == pytest.approx(
        best_gain(river), 1e-5
    )


def test_first_and_second_derivatives():
    def solve(logits, rewards):
        return orl.average_reward(orl.MDP(logits.softmax(-1), rewards))[:2]

    rng = np.random.default_rng(0)
    inputs = [torch.from_numpy(rng.random(x)).requires_grad_() for x in ((3, 2, 3), (3, 2))]
    assert gradcheck(solve, inputs)
    assert gradgradcheck(solve, inputs, fast_mode=True)


@pytest.mark.parametrize("gap", [1, 1e-6])
def test_a_gain_that_differs_by_state_is_refused(gap):
    with pytest.raises(orl.InputError, match=r"differs by state: .* from state 0 and .* state 1"):
        orl.average_reward(orl.MDP(np.eye(2)[:, None], [1, 1 + gap]))


def test_episodes_that_end_are_refused():
    with pytest.raises(orl.InputError, match="episodes can end in state 15"):
        orl.average_reward(orl.envs.gridworld().mdp)
