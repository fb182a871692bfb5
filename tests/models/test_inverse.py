"""`fit_reward`, against logistic regression and against known weights."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import orl_torch as orl

WEIGHTS = torch.tensor([1.0, -0.5], dtype=torch.float64)


def world(horizon):
    mdp = orl.envs.random_mdp(horizon=4, states=5, actions=3, concentration=0.3).mdp
    features = torch.randn(5, 3, 2, generator=torch.Generator().manual_seed(0)).double()
    mdp = orl.MDP(mdp.kernel, features @ WEIGHTS, horizon, discount=1.0 if horizon else 0.8)
    return mdp, features


def chosen(mdp, episodes, seed=0):
    return orl.sample(mdp, orl.plan(mdp, temperature=1.0).policy, episodes, seed)


def test_one_step_is_logistic_regression_with_its_closed_form():
    action = torch.tensor([1] * 30 + [0] * 10)
    log = orl.Log(torch.arange(40), 0 * action, action, 0 * action)
    mdp = orl.MDP(torch.ones(1, 2, 1), torch.zeros(1, 2), 1)
    fitted = orl.fit_reward(mdp, log, [[[0.0], [2.0]]])
    assert fitted.weights.item() == pytest.approx(torch.tensor(3.0).log().item() / 2)
    assert fitted.standard_errors.item() == pytest.approx((1 / 30 + 1 / 10) ** 0.5 / 2)
    assert fitted.log_likelihood == pytest.approx(-22.4934, abs=1e-4)


@pytest.mark.parametrize("horizon", [4, None])
def test_the_intervals_cover_known_weights(horizon):
    mdp, features = world(horizon)
    fits = [orl.fit_reward(mdp, chosen(mdp, 100, seed), features) for seed in range(200)]
    covered = torch.stack([(x.weights - WEIGHTS).abs() <= 1.96 * x.standard_errors for x in fits])
    assert all(0.9 <= rate <= 0.99 for rate in covered.double().mean(0))


def test_units_and_the_device_change_nothing(device):
    mdp, features = world(4)
    log, units = chosen(mdp, 100), torch.tensor([1e6, 1e-4]).double()
    plain = orl.fit_reward(mdp, log, features)
    scaled = orl.fit_reward(mdp.to(device), log, features * units)
    assert_close(scaled.weights.cpu() * units, plain.weights, atol=1e-6, rtol=0)
    assert_close(scaled.standard_errors.cpu() * units, plain.standard_errors, atol=1e-6, rtol=0)


def test_a_weight_that_changes_no_choice_has_no_standard_error():
    mdp, features = world(4)
    with_constant = torch.cat([features, torch.ones(5, 3, 1)], -1)
    fitted = orl.fit_reward(mdp, chosen(mdp, 100), with_constant)
    assert fitted.standard_errors.isinf().tolist() == [False, False, True]


class OfPairs(nn.Module):
    def __init__(self):
        super().__init__()
        self.form = nn.Bilinear(5, 3, 1)

    def forward(self, state, action):
        return self.form(state, action)


def test_a_module_of_pairs_reaches_the_likelihood_of_a_table():
    mdp, features = world(4)
    log = chosen(mdp, 300)
    table, own, linear = (
        orl.fit_reward(mdp, log, x).log_likelihood
        for x in (orl.TabularReward(5, 3), OfPairs().double(), features)
    )
    assert own == pytest.approx(table, abs=1e-3)
    assert linear < table < linear + 20


def test_bad_input_names_its_cause():
    mdp, features = world(4)
    log = chosen(mdp, 20)
    closed = orl.MDP(mdp.kernel, mdp.rewards, 4, allowed=torch.arange(3).expand(5, 3) > 0)
    for arguments, message in [
        ((log, mdp, features), "in that order"),
        ((world(2)[0], log, features), "4 steps, but the horizon is 2"),
        ((closed, log, features), "action 0 .* does not allow it"),
        ((mdp, log, features[:4]), r"must give \[5, 3\]"),
        ((mdp, log, features * torch.nan), "features"),
    ]:
        with pytest.raises(orl.InputError, match=message):
            orl.fit_reward(*arguments)
