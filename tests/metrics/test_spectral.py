"""The spectral ceiling by itself, at sizes where it is the least. Tiny ones: test_brackets.py."""

import numpy as np
import pytest
import torch

import orl_torch as orl
from orl_torch.metrics import spectra, spectral_ceilings
from orl_torch.metrics.classes import PolicyClass
from orl_torch.metrics.comparison import Comparison


def ceilings(true, fitted, eps_opt=0.3):
    pair = Comparison(true, fitted)
    policies = (spectral_ceilings.policy_ceiling(PolicyClass(pair, x)) for x in (None, eps_opt))
    return np.array([*policies, spectral_ceilings.reward_ceiling(pair)])


def witnesses(true, fitted, eps_opt=0.3):
    found = (
        orl.global_uniform_error(true, fitted, 3e8),
        orl.local_uniform_error(true, fitted, eps_opt, 3e8),
        orl.reward_free_gap(true, fitted, 3e8),
    )
    return np.array([bracket.lower for bracket in found])


def mixing_pair(seed, states=30, actions=3, horizon=6):
    """Rows near the uniform one. Each seed turns some of the proof's special cases on."""
    rng = np.random.default_rng(seed)
    on = iter(rng.random(8) < 0.4)
    lead = (horizon,) if next(on) else ()
    rewards, low_rank, leaky = rng.standard_normal((states, actions)), next(on), next(on)
    shared = {"discount": 0.8 if next(on) else 1.0, "per_step": True}
    shared["allowed"] = (rng.random((states, actions)) < 0.7) | np.eye(actions, dtype=bool)[0]
    weights = rng.dirichlet(np.ones(4), (*lead, states, actions))
    rows = rng.dirichlet(np.full(states, 5), (*lead, 4) if low_rank else weights.shape[:-1])

    def model(terminal, shift):
        own = 0.9 * rows + 0.1 * rng.dirichlet(np.ones(states), rows.shape[:-1])
        own = torch.tensor(own * (1 - 0.05 * leaky * rng.random((*own.shape[:-1], 1))))
        kernel = orl.LowRankKernel(torch.tensor(weights), own) if low_rank else orl.DenseKernel(own)
        ended = np.arange(states) < terminal
        return orl.MDP(kernel, rewards + shift * rewards[::-1], horizon, terminal=ended, **shared)

    terminal = int(next(on))
    return model(terminal, 0), model(terminal + (seed % 7 == 0), 0.02 * next(on))


@pytest.mark.parametrize("seed", range(24))
def test_no_witness_beats_it(seed, device):
    true, fitted = (mdp.to(device) for mdp in mixing_pair(seed))
    assert (witnesses(true, fitted) <= ceilings(true, fitted)).all()


def test_it_is_nearly_attained_where_all_rows_err_alike():
    states, horizon, shift = 40, 6, 0.01
    rows = torch.full((states, 2, states), 1 / states, dtype=torch.float64)
    tilted = rows * (1 + shift * (1 - 2 * (torch.arange(states) % 2)))
    true, fitted = (orl.MDP(x, torch.eye(2)[[0] * states], horizon) for x in (rows, tilted))
    supremum = (horizon - 1) * shift / 2  # earn 1 in the even states, and nothing in the odd ones
    assert ceilings(true, fitted)[0] == pytest.approx(supremum, rel=1e-4)


def test_mass_that_one_model_loses_counts():
    rows, rewards = torch.full((30, 2, 30), 1 / 30).double(), torch.eye(2)[[0] * 30]
    true, fitted = (orl.MDP(orl.DenseKernel(rows * kept), rewards, 10) for kept in (1, 0.9))
    supremum = 10 - sum(0.9**h for h in range(10))
    assert supremum <= ceilings(true, fitted)[0] <= 1.5 * supremum


@pytest.mark.parametrize("seed", range(12))
def test_each_norm_bounds_what_it_names(seed):
    pair = Comparison(*mixing_pair(seed))
    steps, generator = spectra.by_step(pair), torch.Generator().manual_seed(seed)
    choices = torch.rand(50, 6, 30, 3, generator=generator).double() ** 9 * pair.true.allowed
    mass = torch.eye(30).double()[torch.randint(30, (50,), generator=generator)]
    for step, (length, total) in enumerate(spectral_ceilings._occupancies(steps)):
        visits = (mass.unsqueeze(-1) * choices[:, step] / choices[:, step].sum(-1, True))[:, None]
        visits = visits * pair.true.live
        assert visits.flatten(1).norm(dim=1).max() <= length + 1e-12
        assert visits.flatten(1).sum(1).max() <= total + 1e-12
        mass = pair.true.kernel.at(step).push(visits)[:, 0]
    rows = pair.fitted.kernel.at(0).to_dense().reshape(30, 3, 30) * pair.fitted.live[..., None]
    rest = (rows - rows.sum(-1, True) * steps[0].fitted.mean).flatten(0, 1)
    assert steps[0].fitted.norm == pytest.approx(np.linalg.norm(rest, 2))
    assert torch.cdist(rest, rest, p=1).max() / 2 <= steps[0].contraction


def test_brackets_stay_narrow_at_a_hundred_states():
    true = orl.envs.random_mdp(states=100).mdp
    log = orl.sample_pairs(true, torch.cartesian_prod(torch.arange(100), torch.arange(4)), 1000)
    fitted = orl.TabularModel(100, 4).fit(log).mdp(20, true.rewards)
    for bracket in (orl.global_uniform_error, orl.reward_free_gap):
        lower, upper, _ = bracket(true, fitted)
        assert upper < 5 * lower
